"""Which rows calibrate, tune or are held out, and when new rows count as the ones that were used."""

from collections import Counter

import pytest

from llmconf import InputError, LlmconfWarning
from llmconf.data.examples import Example
from llmconf.tasks.overlap import count_overlap, data_hash
from llmconf.tasks.splits import Method, split, split_off_tuning


def asking(texts, **columns):
    return [
        Example(f"row {at}", at, None, text, "", (), {name: values[at] for name, values in columns.items()}, {})
        for at, text in enumerate(texts)
    ]


def positions(rows):
    return [row.position for row in rows]


def texts_of(rows):
    return "".join(sorted(row.text for row in rows))


class TestMethod:
    def test_the_labels_needed_count_delta(self):
        assert [Method(alpha=0.1, delta=delta).needed for delta in (None, 0.1)] == [9, 22]

    def test_columns_are_named_as_in_a_table(self):
        method = Method(alpha=0.1, group_by="Topic", unit="User")
        assert (method.group_by, method.unit) == ("topic", "user")

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"group_by": "answer"}, "answer is unknown"),
            ({"unit": "answer"}, "answer is unknown"),
            ({"unit": "user", "merge_repeats": True}, "already says"),
            ({"holdout": 1}, "holdout"),
            ({"seed": -1}, "seed"),
        ],
    )
    def test_what_is_refused(self, arguments, cause):
        with pytest.raises(InputError, match=cause):
            Method(alpha=0.1, **arguments)


def hash_of(rows):
    return data_hash([row.short_hash() for row in rows])


class TestSplit:
    @pytest.mark.parametrize(("holdout", "held"), [(None, 0), (0.1, 1), (0.26, 3), (0.9, 9)])
    def test_each_row_goes_to_one_side(self, holdout, held):
        rows = asking("aaaaabbbcd")
        parts = split(rows, (), Method(alpha=0.1, holdout=holdout))
        assert sorted(positions(parts.kept + parts.held_out)) == list(range(10))
        assert len(parts.held_out) == held and positions(parts.held_out) == sorted(positions(parts.held_out))
        assert parts.repeated == len(parts.kept) - len({row.text for row in parts.kept})
        assert (parts.unit, parts.episodes, parts.merged, parts.data_hash) == (None, False, False, hash_of(rows))

    @pytest.mark.parametrize("holdout", [0.01, 0.99])
    def test_no_side_is_empty(self, holdout):
        with pytest.raises(InputError, match="one side empty"):
            split(asking("abcdefghij"), (), Method(alpha=0.1, holdout=holdout))

    def test_the_seed_alone_decides_the_order(self):
        orders = [positions(split(asking("abcdefghij"), (), Method(alpha=0.1, seed=seed)).kept) for seed in (0, 0, 1)]
        assert orders[0] == orders[1] != orders[2]

    @pytest.mark.parametrize(("column", "unit"), [("user", "user"), ("episode", None), ("user", "User")])
    def test_a_unit_is_held_out_whole_or_gives_one_row(self, column, unit):
        rows = asking("abcdefghijkl", **{column: "wwwxxxyyyzzz", "step": [1, 2, 3] * 4})
        parts = split(rows, (), Method(alpha=0.1, holdout=0.25, unit=unit))
        kept, held = ([row.columns[column] for row in side] for side in (parts.kept, parts.held_out))
        assert len(held) == 3 and sorted(kept + held[:1]) == list("wxyz") and len(set(held)) == 1
        assert (parts.unit, parts.episodes, parts.merged, parts.repeated) == (column, unit is None, False, 6)

    def test_a_named_unit_comes_before_episodes_and_episodes_before_merging(self):
        rows = asking("aaaa", episode="xxyy", step=[1, 2, 1, 2], user="uuuu")
        named, merging = (
            split(rows, (), Method(alpha=0.1, **own)) for own in ({"unit": "user"}, {"merge_repeats": True})
        )
        assert (len(named.kept), named.episodes) == (1, False)
        assert (len(merging.kept), merging.merged) == (2, False)

    @pytest.mark.parametrize(("texts", "kept"), [("aaabbc", 3), ("abc", 3), ([""] * 4, 4)])
    def test_only_rows_that_ask_the_same_are_merged(self, texts, kept):
        parts = split(asking(texts), (), Method(alpha=0.1, merge_repeats=True))
        assert (len(parts.kept), parts.repeated, parts.merged) == (kept, len(texts) - kept, kept < len(texts))

    def test_a_row_without_its_group_is_refused(self):
        with pytest.raises(InputError, match="row 1: there is no value for 'topic'"):
            split(asking("ab", topic=["x", None]), (), Method(alpha=0.1, group_by="topic"))

    @pytest.mark.parametrize(("merge", "left", "taken"), [(None, "abc", 3), (True, "c", 5)])
    def test_few_shot_examples_take_their_own_rows_or_when_merged_every_copy(self, merge, left, taken):
        rows = asking("aaabbc")
        with pytest.warns(LlmconfWarning, match=f"^{taken} labelled rows are few-shot"):
            parts = split(rows, asking("aab"), Method(alpha=0.1, merge_repeats=merge))
        assert texts_of(parts.kept) == left

    def test_examples_from_elsewhere_take_no_row_and_may_not_take_all(self):
        assert texts_of(split(asking("ab"), asking("c"), Method(alpha=0.1)).kept) == "ab"
        with pytest.raises(InputError, match="none is left"):
            split(asking("ab"), asking("ab"), Method(alpha=0.1))


class TestTuning:
    @pytest.mark.parametrize(("n", "tuning"), [(148, 0), (149, 45), (1000, 300), (6000, 1500)])
    def test_it_takes_the_first_three_tenths_within_limits(self, n, tuning):
        rows = list(range(n))
        assert split_off_tuning(rows, [""] * n, 9) == (rows[:tuning], rows[tuning:])

    def test_it_leaves_a_stratum_the_rows_that_it_needs(self):
        """Of the three needed, a has two to spare, b has none, and c has too few in any case."""
        strata = "abcaaabcba"
        tuning, others = split_off_tuning(range(10), strata, 3, share=0.7, fewest=1)
        assert (tuning, others) == ([0, 2, 3], [1, 4, 5, 6, 7, 8, 9])


class TestOverlap:
    def test_the_hash_is_of_the_rows_in_any_order(self):
        assert hash_of(asking("aabcde")) == hash_of(asking("edcbaa")) != hash_of(asking("abbcde"))

    @pytest.mark.parametrize(("texts", "hashed"), [("abcd", True), ("aabcd", False), ("aabcde", True)])
    def test_rows_that_are_much_alike_have_none(self, texts, hashed):
        assert (hash_of(asking(texts)) is not None) == hashed

    @pytest.mark.parametrize(
        ("used", "new", "overlap"),
        [
            ("abcdef", "uvwxyz", 0),
            ("abcdef", "abcxyz", 0),
            ("abcdef", "abcdyz", 4),
            ("abcdee", "abcdyz", 0),
            ("abcdef", "abcdzz", 0),
        ],
    )
    def test_where_nothing_repeats_four_shared_questions_are_enough(self, used, new, overlap):
        assert count_overlap(Counter(used), Counter(new)) == overlap

    @pytest.mark.parametrize(
        ("shared", "used", "new", "overlap"),
        [
            # 13 rows a side: (13/25) ** 10 = 0.0014. 14 a side: (14/27) ** 11 = 0.0007.
            (10, "zzz", "zzz", 0),
            (11, "zzz", "zzz", 14),
            # 24 rows and 6: (288/870) ** 6 = 0.0013. 27 and 6: (324/1056) ** 6 = 0.0008.
            (6, "z" * 18, "", 0),
            (6, "z" * 21, "", 6),
            # A pair on one side: 14 or more of 15 have the chance 0.0007, and 13 or more of 14 have 0.0014.
            (13, "zz", "", 0),
            (14, "zz", "", 14),
        ],
    )
    def test_otherwise_chance_must_explain_them_less_than_once_in_a_thousand(self, shared, used, new, overlap):
        both = Counter(map(str, range(shared)))
        assert count_overlap(both + Counter(used), both + Counter(new)) == overlap
