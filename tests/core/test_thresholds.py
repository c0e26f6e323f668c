"""Thresholds, p-values and bounds on rows so few that each value can be worked by hand."""

import math

import numpy as np
import pytest

from llmconf import InputError, LlmconfWarning, UnreachableLevelError, core
from llmconf.core.partitions import Partition
from llmconf.core.ranks import unreachable
from llmconf.core.strata import certified_stratum, least_share
from llmconf.core.thresholds import Thresholds, available_share
from llmconf.core.weighting import WeightedThresholds
from llmconf.errors import OutOfReachWarning

INF = math.inf


def scores(finite, unavailable=0):
    """The scores 1, 2, ..., so that a threshold is its own rank."""
    return np.array([INF] * unavailable + list(range(finite, 0, -1)), dtype=float)


def parts(**sizes):
    return Partition(tuple(sizes), np.repeat(np.arange(len(sizes)), list(sizes.values())))


def crossed():
    """Two groups by three classes. Cell c has 3 + c rows, which score 10c + 1, 10c + 2, ..."""
    cells, values = np.array([(cell, 10 * cell + at) for at in range(1, 9) for cell in range(6) if at <= 3 + cell]).T
    sides = Partition(("a", "b"), cells // 3), Partition(("x", "y", "z"), cells % 3)
    return Thresholds(values.astype(float), 0.5, None, *sides)


class TestRanks:
    @pytest.mark.parametrize("n", [-1, 2.5])
    def test_n_is_a_count(self, n):
        with pytest.raises(InputError, match="whole number"):
            core.rank(n, 0.1)

    def test_no_score_will_do_where_there_are_none(self):
        assert core.rank(0, 0.1) == core.rank(0, 0.1, 0.1) == 1

    def test_a_chance_of_exactly_delta_is_allowed(self):
        """Three scores all fall below the median with probability 1/8."""
        assert core.rank(3, 0.5, 0.125) == core.labels_needed(0.5, 0.125) == 3

    @pytest.mark.parametrize(("alpha", "rank"), [(1e-12, 10), (1 - 1e-12, 1)])
    def test_an_extreme_alpha_is_not_rounded_to_0_or_1(self, alpha, rank):
        assert core.rank(9, alpha) == rank and core.labels_needed(alpha) >= 1

    def test_every_rank_of_shuffled_scores(self):
        shuffled = np.random.default_rng(0).permutation(scores(999))
        assert [core.threshold(shuffled, 1 - rank / 1000) for rank in range(1, 1000)] == list(range(1, 1000))

    def test_delta_reaches_the_threshold_and_the_warning(self):
        assert core.threshold(scores(1000), delta=0.1) == 913
        assert core.threshold(scores(22), delta=0.1) == 22
        with pytest.warns(LlmconfWarning, match=r"alpha 0\.1 and delta 0\.1: 22 are needed"):
            assert core.threshold(scores(21), delta=0.1) == INF

    @pytest.mark.parametrize(
        ("delta", "hopeless", "n", "best"),
        [(None, 4, 19, 0.25), (None, 1, 5, 0.334), (None, 9, 9, None), (0.1, 9, 9, None), (0.1, 1, 2, 0.949)],
    )
    def test_the_best_level_in_reach(self, delta, hopeless, n, best):
        """Without delta it is (hopeless + 1) / (n + 1). With one of two rows, it solves 1 - alpha ** 2 = delta."""
        assert unreachable(0.01, delta, hopeless, n).best_alpha == best


class TestStrata:
    def test_each_cell_has_the_rank_of_its_own_size(self):
        thresholds = crossed().checked()
        assert thresholds.table.tolist() == [[2, 13, 23], [34, 44, 55]]
        assert [(each.group, each.truth, each.size, each.law.rank) for each in thresholds.strata] == [
            ("a", 0, 3, 2),
            ("a", 1, 4, 3),
            ("a", 2, 5, 3),
            ("b", 0, 6, 4),
            ("b", 1, 7, 4),
            ("b", 2, 8, 5),
        ]
        assert thresholds.strata[5].name == "group 'b' class 'z'"
        assert "within each group and true class" in thresholds.guarantee("it holds")

    def test_one_stratum_names_no_part_and_its_sentence_counts_every_row(self):
        thresholds = Thresholds(scores(99, 1), 0.1, 0.2)
        assert thresholds.strata[0][:4] == ("", None, None, 100) and not thresholds.divided
        assert thresholds.guarantee("it holds") == (
            "In the long run, it holds for at least 90% of new rows. The chance that an unlucky sample of labels "
            "breaks this promise is at most 20% (delta). This assumes that the 100 rows used to calibrate are a random "
            "sample of the same traffic as the new ones, each picked independently."
        )
        with pytest.warns(LlmconfWarning, match=r"^21 labelled rows are too few for alpha 0\.1 and delta 0\.1: 22 are"):
            Thresholds(scores(21), 0.1, 0.1).checked()

    def test_a_row_gets_its_groups_thresholds_and_an_unseen_group_gets_none(self):
        with pytest.warns(LlmconfWarning, match="'c'"):
            assert crossed().for_rows(["b", "c", "a"], 3).tolist() == [[34, 44, 55], [INF] * 3, [2, 13, 23]]

    def test_the_labels_that_an_unseen_group_needs_count_delta(self):
        with pytest.warns(LlmconfWarning, match="needs 22 labelled"):
            Thresholds(scores(30), 0.1, 0.1, parts(a=30)).for_rows(["b"], 1)

    def test_groups_and_weights_must_be_as_in_calibration(self):
        plain = Thresholds(scores(9), 0.1)
        for rule, groups, weights in ((plain, ["a"], None), (crossed(), None, None), (plain, None, [1.0])):
            with pytest.raises(InputError, match=r"groups|weights"):
                rule.for_rows(groups, 1, weights)
            with pytest.raises(InputError, match=r"groups|weights"):
                rule.p_values(np.ones((1, 3)), groups, weights, None)

    def test_stored_thresholds_keep_their_strata_and_take_delta(self):
        original = crossed()
        assert Thresholds.from_dict(original.to_dict(), 0.5, None).table.tolist() == original.table.tolist()
        assert Thresholds.from_dict(Thresholds(scores(1000), 0.1).to_dict(), 0.1, 0.1).table == 913

    def test_scores_and_thresholds_are_read_only(self):
        assert not crossed().table.flags.writeable and not crossed().scores.flags.writeable

    def test_only_the_strata_with_too_few_rows_are_named(self):
        with pytest.warns(LlmconfWarning, match=r"22 labelled rows each .* but group 'b' has 21\. "):
            table = Thresholds(scores(43), 0.1, 0.1, parts(a=22, b=21)).checked().table
        assert table.tolist() == [[43], [INF]]


class TestPValues:
    def tied(self):
        return Thresholds(np.array([3.0, 1, 2, 2]), 0.5)

    def test_the_share_that_scores_as_badly_counts_the_row_itself(self):
        p_values = self.tied().p_values(np.array([[0, 1, 2, 3, 4]]), None, None, None)
        assert p_values.tolist() == [[1, 1, 0.8, 0.4, 0.2]]

    def test_a_draw_takes_its_share_of_the_ties(self):
        p_values = self.tied().p_values(np.array([[2, 4], [2, 4]]), None, None, np.array([0.25, 0.5]))
        assert p_values == pytest.approx(np.array([[1.75, 0.25], [2.5, 0.5]]) / 5)

    def test_weights_count_by_their_share_however_small(self):
        weighted = WeightedThresholds(scores(2), 0.5, weights=np.array([0.01, 0.02]), by_age=False)
        assert weighted.p_values(np.array([[2, 3]]), None, [0.01], None) == pytest.approx(np.array([[0.5, 0.25]]))

    def test_each_cell_is_ranked_in_its_own_stratum(self):
        with pytest.warns(LlmconfWarning, match="'c'"):
            p_values = crossed().p_values(np.array([[36, 46, 56], [3, 13, 23], [99] * 3]), ["b", "a", "c"], None, None)
        assert p_values == pytest.approx(np.array([[2 / 7, 3 / 8, 4 / 9], [2 / 4, 3 / 5, 4 / 6], [1, 1, 1]]))


class TestUnavailableTruths:
    def test_a_level_is_refused_as_soon_as_its_rank_falls_on_one(self):
        assert Thresholds(scores(18, 1), 0.1).checked().table == 18
        for rows, delta, best in ((scores(17, 2), None, 0.15), (scores(8, 1), None, 0.2), (scores(21, 1), 0.1, 0.166)):
            with pytest.raises(UnreachableLevelError) as refusal:
                Thresholds(rows, 0.1, delta).checked()
            assert refusal.type is UnreachableLevelError and refusal.value.best_alpha == best

    @pytest.mark.parametrize(("unavailable", "best"), [(4, 0.5), (9, None)])
    def test_the_refusal_is_that_of_the_worst_stratum(self, unavailable, best):
        rows = np.concatenate([scores(8, 1), scores(9 - unavailable, unavailable), scores(7, 2)])
        with pytest.raises(UnreachableLevelError, match=f"group 'b': in {unavailable} of 9") as refusal:
            Thresholds(rows, 0.1, groups=parts(a=9, b=9, c=9)).checked()
        assert refusal.value.best_alpha == best

    @pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
    @pytest.mark.parametrize(
        ("finite", "delta", "rank"), [(95, None, 90), (60, None, 60), (9, None, 9), (8, None, 9), (21, 0.1, 22)]
    )
    def test_among_the_available_the_rank_stops_at_the_last_of_them(self, finite, delta, rank):
        thresholds = Thresholds(scores(finite, 99 - finite), 0.1, delta, among_available=True).checked()
        (stratum,) = thresholds.strata
        assert (stratum.size, stratum.law.rank) == (finite, rank)
        assert thresholds.table == (rank if rank <= finite else INF)
        assert f"the {finite} rows used" in thresholds.guarantee("it holds")

    def test_among_the_available_a_level_is_refused_only_where_there_are_none(self):
        with pytest.warns(OutOfReachWarning) as caught:
            Thresholds(scores(15, 4), 0.1, among_available=True).checked()
        assert caught[0].message.best_alpha == 0.25
        with pytest.raises(UnreachableLevelError, match="No level is in reach") as refusal:
            Thresholds(scores(0, 19), 0.1, among_available=True).checked()
        assert refusal.type is UnreachableLevelError  # and not the warning, which these tests turn into an error


class TestBounds:
    """The largest of n uniform scores has the quantile `error ** (1 / n)`, which is also the least share that n hits
    in n rows allow."""

    def test_the_miss_bound_is_the_laws_quantile_and_never_below_alpha(self):
        small, large = Thresholds(scores(21), 0.1, groups=parts(a=9, b=12)).strata
        assert small.miss_bound(0.05) == pytest.approx((1 - 0.05 ** (1 / 9), 0.05))
        assert large.miss_bound(0.05) == pytest.approx((1 - 0.05 ** (1 / 12), 0.05))
        assert small.miss_bound(0.9) == (0.1, 0.9)

    def test_among_the_available_half_of_the_error_goes_to_their_share(self):
        (whole,) = Thresholds(scores(9), 0.1, among_available=True).strata
        assert whole.miss_bound(0.1) == pytest.approx((1 - 0.05 ** (2 / 9), 0.1))
        (half,) = Thresholds(scores(1, 1), 0.5, among_available=True).strata
        assert half.miss_bound(0.38).rate == pytest.approx(1 - 0.1 * 0.19)
        (lucky,) = Thresholds(scores(1000), 0.1, 1e-6, among_available=True).strata
        assert lucky.miss_bound(0.5).rate == 0.1

    def test_the_least_share(self):
        assert least_share(0, 9, 0.05) == 0
        assert least_share(9, 9, 0.05) == pytest.approx(0.05 ** (1 / 9))
        assert least_share(1, 9, 0.05) == pytest.approx(1 - 0.95 ** (1 / 9))

    @pytest.mark.parametrize(("delta", "confidence", "least"), [(None, "95%", "71.6%"), (0.1, "90%", "77.4%")])
    def test_the_available_share_is_rounded_down(self, delta, confidence, least):
        told = available_share(9, 9, delta)
        share = f"With {confidence} confidence, such cases are at least {least} of all (9 of 9 here)."
        assert told == f"{share} Nothing is promised for the others."

    def test_a_certified_stratum_has_one_bound(self):
        stratum = certified_stratum("a", 50, 0.2, 0.1)
        assert stratum[:5] == ("group 'a'", "a", None, 50, None) and stratum.miss_bound(0.01) == (0.2, 0.1)
