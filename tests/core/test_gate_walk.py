"""The gate's walk, step by step. At alpha 1/2 a count is tested as tosses of a coin, which can be worked by hand."""

import math

import numpy as np
import pytest

from llmconf import InputError, LlmconfWarning, core
from llmconf.core.partitions import Partition
from llmconf.core.risk.advice import advice
from llmconf.core.risk.gates import Gate
from llmconf.core.risk.walks import SHUT, first_test, rank_walk

INF = math.inf
quiet = pytest.mark.filterwarnings("ignore:Nothing could be certified")


def passes(wrong, count, delta):
    return sum(math.comb(count, heads) for heads in range(wrong + 1)) <= delta * 2**count


def start_by_counting(n, delta):
    start = max(min(int(5 * math.sqrt(n)), n), math.ceil(-math.log2(delta)))
    allowed = max(wrong for wrong in range(start) if passes(wrong, start, delta))
    return min(count for count in range(start + 1) if passes(allowed, count, delta))


def threshold_by_counting(wrong, delta):
    """For rows whose confidences are 0, -1, -2, ..."""
    start = start_by_counting(len(wrong), delta)
    for count in range(start, len(wrong) + 1):
        if not passes(int(sum(wrong[:count])), count, delta):
            return INF if count <= start + 1 else 1 - count
    return -INF if start <= len(wrong) else INF


def ranked(right, n=100):
    """Rows with the confidences 0, -1, -2, ..., of which the first are right and the others wrong."""
    return -np.arange(n, dtype=float), np.arange(n) >= right


def threshold_of(gate):
    (walk,) = gate.walks
    return walk.threshold


class TestWalk:
    @pytest.mark.parametrize("delta", [0.1, 0.125, 0.01])
    def test_where_it_starts(self, delta):
        sizes = [*range(40), 100, 144, 1000]
        assert [first_test(n, 0.5, delta) for n in sizes] == [start_by_counting(n, delta) for n in sizes]

    @pytest.mark.parametrize("n", [3, 4, 12, 60])
    def test_it_ends_before_the_first_count_that_fails(self, n):
        rng = np.random.default_rng(n)
        for wrong in [*(np.arange(n) >= right for right in range(n + 1)), *(rng.random((30, n)) < 0.35)]:
            order = rng.permutation(n)
            walk = rank_walk(-1.0 * order, wrong[order], rng.random(n), 0.5, 0.1)
            assert walk.threshold == threshold_by_counting(wrong, 0.1)

    def test_a_chance_of_exactly_delta_passes(self):
        assert rank_walk(*ranked(3, 3), np.zeros(3), 0.5, 0.125) == ((-INF, 1), -INF)

    def test_the_cut_is_the_first_row_that_failed_and_a_tie_is_walked_from_the_highest_draw(self):
        """With 40 right rows the walk passes 68 and fails at 69."""
        assert threshold_by_counting(ranked(40)[1], 0.1) == -68
        confidences, draws = np.repeat([2.0, 1.0], [60, 40]), 1 - np.arange(100) / 128
        assert rank_walk(confidences[::-1], ranked(40)[1][::-1], draws[::-1], 0.5, 0.1) == ((1, 1 - 68 / 128), 1)

    def test_a_tie_that_reaches_back_to_the_start_is_not_certified(self):
        start, draws = start_by_counting(100, 0.1), -np.arange(100.0)
        walks = [rank_walk(1.0 * (np.arange(100) < top), ranked(40)[1], draws, 0.5, 0.1) for top in (start, start + 1)]
        assert [walk.threshold for walk in walks] == [INF, 0]


class TestGate:
    @pytest.mark.parametrize(("delta", "tries"), [(0.1, 1), (0.2, 1), (0.1, 4)])
    def test_each_try_spends_its_share_of_delta(self, delta, tries):
        confidences, wrong = ranked(40)
        expected = threshold_by_counting(wrong, delta / tries)
        assert threshold_of(Gate(confidences, wrong, 0.5, delta, tries=tries)) == expected
        assert core.confidence_threshold(confidences, ~wrong, 0.5, delta, tries=tries) == expected

    @quiet
    @pytest.mark.parametrize(("n", "threshold"), [(44, INF), (45, -INF)])
    def test_the_default_level(self, n, threshold):
        assert 0.95**45 < 0.1 < 0.95**44
        assert core.confidence_threshold(range(n), [True] * n) == threshold

    @pytest.mark.parametrize("tries", [0, 1.0, True])
    def test_tries_is_a_count(self, tries):
        with pytest.raises(InputError, match="tries must be"):
            core.confidence_threshold([1], [1], tries=tries)

    def test_correct_is_true_or_false(self):
        with pytest.raises(InputError, match="true or false"):
            core.confidence_threshold([1, 2], [1, 2])

    @quiet
    def test_the_seed_orders_the_ties(self):
        """All the rows pass together. Whether the walk gets that far depends on the order of the tied ones."""
        confidences, correct = np.zeros(200), np.arange(200) < 116
        thresholds = [core.confidence_threshold(confidences, correct, 0.5, seed=seed) for seed in range(20)]
        assert thresholds == [threshold_of(Gate(confidences, ~correct, 0.5, 0.1, seed)) for seed in range(20)]
        assert len(set(thresholds)) > 1

    def test_groups_are_walked_apart_without_the_rows_on_which_the_model_failed(self):
        failed = np.full(150, -INF), np.ones(150, dtype=bool)
        rows = np.concatenate([ranked(40), ranked(100), failed], axis=1)
        gate = Gate(rows[0], rows[1] > 0, 0.5, 0.1, groups=Partition(("a", "b"), np.repeat([0, 1], [100, 250])))
        assert [walk.threshold for walk in gate.walks] == [-68, -INF]
        assert gate.automated == (68 + 100) / 350
        with pytest.warns(LlmconfWarning, match="needs 4 labelled"):
            assert gate.strata_of(["b", "c", "a"], 3).tolist() == [1, -1, 0]

    @pytest.mark.parametrize(
        ("resample", "expected"),
        [
            (np.arange(100), -68),
            (np.arange(30), -68),
            (np.arange(4, 100), threshold_by_counting(ranked(36, 96)[1], 0.1) - 4),
            (np.arange(40, 100), INF),
            (np.arange(0), INF),
        ],
    )
    def test_a_resample_can_only_make_it_stricter(self, resample, expected):
        assert threshold_of(Gate(*ranked(40), 0.5, 0.1, resample=resample)) == expected

    def test_a_stricter_threshold_must_lie_past_the_start_of_the_other_walk(self):
        confidences, wrong = ranked(40)
        start = start_by_counting(20, 0.1)
        # The resample's rows are all right, and those past the given number are below the whole sample's threshold.
        wrong[80:] = False
        gates = [
            Gate(confidences, wrong, 0.5, 0.1, resample=np.r_[:above, 80 + above : 100]) for above in (start, start + 1)
        ]
        assert gates[0].walks == [SHUT] and threshold_of(gates[1]) == -68

    def test_a_row_at_the_stricter_threshold_does_not_count_as_past_it(self):
        resample = np.r_[: start_by_counting(20, 0.1), 68:100][:20]
        assert Gate(*ranked(40), 0.5, 0.1, resample=resample).walks == [SHUT]

    def test_a_shut_gate_says_when_it_had_to_hold_for_a_resample(self):
        with pytest.warns(LlmconfWarning, match="certified for group 'a' that also holds for shuffled options, at"):
            Gate(*ranked(40), 0.5, 0.1, groups=Partition.of(["a"] * 100, 100), resample=np.arange(0)).checked()

    def test_a_stored_gate_keeps_its_threshold_and_all_that_another_level_needs(self):
        gate = Gate(*ranked(40), 0.5, 0.1, 7, Partition.of(["a"] * 100, 100), 2, np.arange(2, 100))
        stored = gate.to_dict() | {"alpha": 0.5, "delta": 0.1, "seed": 7}
        loaded = Gate.from_dict(stored)
        assert loaded.to_dict() == gate.to_dict() and loaded.at(0.55).walks == gate.at(0.55).walks
        stored["rule"]["thresholds"] = [[-3, 0.5, -3]]
        assert Gate.from_dict(stored).walks == [((-3, 0.5), -3)]

    def test_a_plain_gate_stores_neither_tries_nor_a_resample(self):
        stored = Gate(*ranked(40), 0.5, 0.1).to_dict()
        assert stored.keys() == {"rule", "scores", "wrong", "groups"}
        loaded = Gate.from_dict(stored | {"alpha": 0.5, "delta": 0.1, "seed": 0})
        assert loaded.tries == 1 and loaded.resample is None


class TestAdvice:
    def test_the_labels_needed_count_the_tries(self):
        assert "6 are needed, so at least 1 more" in advice(*ranked(5, 5), 0.5, 0.1, 4)
        assert "too few" not in advice(*ranked(0, 6), 0.5, 0.1, 4)

    @pytest.mark.parametrize(("tries", "way"), [(1, "Label a new sample"), (2, "up to 2 times in all")])
    def test_only_with_tries_may_the_rows_be_used_again(self, tries, way):
        assert way in advice(-np.arange(100.0), np.arange(100) % 14 == 13, 0.1, 0.1, tries)

    def test_the_rows_that_it_would_take_count_the_tries(self):
        rows = -np.arange(100.0), np.arange(100) % 14 == 13
        shared, half, whole = (advice(*rows, 0.1, *level).split(".")[0] for level in ((0.1, 2), (0.05, 1), (0.1, 1)))
        assert shared == half != whole


class TestBatches:
    """Of the labelled confidences 0 to 14, those below 7 are wrong. So a new 7 has p = 1/16, and a 6 has 2/16."""

    CONFIDENCES, CORRECT = np.arange(15.0), np.arange(15) >= 7

    @pytest.mark.parametrize(
        ("new", "selected"),
        [
            ([4], [1]),
            ([3], [0]),
            ([6, 0], [1, 0]),
            ([5, 0], [0, 0]),
            ([4, 5], [1, 1]),
            ([0, 7, 0, 0], [0, 1, 0, 0]),
            ([], []),
        ],
    )
    def test_the_kth_p_value_of_m_is_held_to_alpha_k_over_m(self, new, selected):
        assert core.select_batch(self.CONFIDENCES, self.CORRECT, new, 0.25).tolist() == selected

    @pytest.mark.parametrize(("n", "selected"), [(18, False), (19, True)])
    def test_the_default_level(self, n, selected):
        assert core.select_batch(range(n), [True] * n, [0]).tolist() == [selected]

    def test_each_group_is_a_batch_of_its_own_without_failures_or_unseen_groups(self):
        wrong = np.concatenate([~self.CORRECT, np.ones(15, dtype=bool)])
        gate = Gate(np.tile(self.CONFIDENCES, 2), wrong, 0.25, 0.1, groups=Partition.of(np.arange(30) // 15, 30))
        selected = gate.select(np.array([4, -INF, 4, 99, 99]), np.array([0, 0, 1, 1, -1]))
        assert selected.tolist() == [True, False, False, True, False]

    def test_labelled_rows_on_which_the_model_failed_lower_no_p_value(self):
        gate = Gate(np.r_[self.CONFIDENCES, [-INF] * 9], np.r_[~self.CORRECT, [True] * 9], 0.25, 0.1)
        assert gate.select(np.array([3.0]), np.array([0])).tolist() == [False]
