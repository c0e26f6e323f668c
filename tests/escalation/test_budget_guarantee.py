"""The bound of a gate that is labelled from the top, against errors that are worked out here."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import Escalation
from llmconf.core.risk.gates import Gate
from llmconf.core.risk.top_down import wanted_labels
from tests.support import classified, rated, recorded_rows

pytestmark = pytest.mark.filterwarnings("ignore:Nothing could be certified")
ALPHA = 0.2
DELTA = 0.3
RANKS = (np.arange(200) + 0.5) / 200
# The confidence of each of 200 questions, the chance that its answer is wrong, and how often it is asked.
POPULATIONS = {
    "growing error": (1 - RANKS, 0.8 * RANKS, np.ones(200)),
    "just over alpha": (1 - RANKS, np.full(200, 0.201), np.ones(200)),
    "ties": ((1 - RANKS).round(1), 0.15 + 0.3 * RANKS, np.ones(200)),
    "popular and hard": (1 - RANKS, np.where(np.arange(200) % 20 == 3, 0.9, 0.05), 1 + 5 * (np.arange(200) % 20 == 3)),
}


def is_violated(population, threshold, bound):
    confidences, chances, popularity = population
    answered = popularity * (confidences > threshold)
    return answered @ chances > ALPHA * (answered if bound == "automatic" else popularity).sum() + 1e-9


def labelled_from_the_top(gate, budget):
    """Give the gate that asks for at most `budget` of this one's labels."""
    known = np.zeros(len(gate.wrong), dtype=bool)
    while True:
        asking = replace(gate, wrong=gate.wrong | ~known, labelled=known.copy())
        wanted = wanted_labels(asking, budget - int(known.sum()))
        if not len(wanted.rows):
            return asking
        known[wanted.rows[: wanted.at_once]] = True


@given(
    rows=st.lists(st.tuples(st.sampled_from([-math.inf, 0.1, 0.5, 0.6, 0.9, 1]), st.integers(0, 5)), min_size=1),
    copies=st.integers(1, 8),
    budget=st.integers(0, 60),
    bound=st.sampled_from(["automatic", "final"]),
    start=st.none() | st.integers(1, 30),
    top_tie=st.none() | st.just(1.0),
)
def test_it_is_never_laxer_than_with_all_labels_and_the_same_with_enough(rows, copies, budget, bound, start, top_tie):
    confidences, luck = np.array(rows * copies).T
    full = Gate(confidences, luck == 0, 0.3, DELTA, bound=bound, start=start, top_tie=top_tie)
    short = labelled_from_the_top(full, budget)
    assert short.walks[0].threshold >= full.walks[0].threshold and short.labelled.sum() <= budget
    assert labelled_from_the_top(full, len(luck)).automated == full.automated


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize(
    "design", [{"start": 20}, {"start": 6, "top_tie": 0.9}, {"bound": "final"}], ids=["start", "top tie", "final"]
)
def test_few_walks_pass_a_bad_threshold(name, design):
    confidences, chances, popularity = POPULATIONS[name]
    random = np.random.default_rng(0)
    violations = []
    for seed in range(400):
        pool = random.choice(200, 120, p=popularity / popularity.sum())
        gate = Gate(confidences[pool], random.random(120) < chances[pool], ALPHA, DELTA, seed, **design)
        violations.append(is_violated(POPULATIONS[name], gate.walks[0].threshold, gate.bound))
    assert np.mean(violations) <= DELTA + 2.5 * math.sqrt(DELTA * (1 - DELTA) / 400)


def test_few_gates_from_traffic_that_repeats_are_bad():
    population = confidences, chances, popularity = POPULATIONS["popular and hard"]
    random = np.random.default_rng(1)
    is_right = random.random(200) > chances  # a question's answer is the same whenever it is asked
    exact = (confidences, 1.0 - is_right, popularity)
    thresholds = []
    for seed in range(25):
        asked = random.choice(200, 150, p=population[2] / popularity.sum()).tolist()
        traffic = [{"question": str(at), "confidence": confidences[at]} for at in asked]
        task = Escalation()
        gate = task.calibrate_from(traffic, lambda row: is_right[int(row["question"])], 50, ALPHA, DELTA, seed=seed)
        thresholds.append(gate.threshold)
    assert np.mean([is_violated(exact, threshold, "automatic") for threshold in thresholds]) <= DELTA + 0.15
    assert min(thresholds) < math.inf


def two_prompts(rng, n):
    probs, truths = classified(rng, n, 8)
    rows = zip(recorded_rows(probs, truths), classified(rng, n, 8)[0].tolist(), strict=True)
    return [row | {"probs": {"a": row["probs"], "b": other}} for row, other in rows]


@pytest.mark.parametrize(
    ("rows_of", "truth", "other_scores"),
    [(rated, "correct", {"confidence": 0.5}), (two_prompts, "answer", {"probs": {"a": [0.125] * 8, "b": [0.125] * 8}})],
)
def test_neither_the_model_nor_the_design_depends_on_the_pool(rows_of, truth, other_scores):
    rows = [row | {"id": at} for at, row in enumerate(rows_of(np.random.default_rng(0), 900))]

    def gate_of(traffic):
        return Escalation().calibrate_from(traffic, lambda row: rows[row["id"]][truth], 200, 0.3)

    gate = gate_of(rows)
    outside = {row["id"] for row in gate.labelled if row["drawn"] in ("chosen", "spare")}
    other = gate_of([row if row["id"] in outside else row | other_scores for row in rows])
    assert gate.certified and gate.threshold != other.threshold and gate.provenance.tuning_hashes
    assert (gate.n, gate.rule.start, gate.rule.top_tie) == (other.n, other.rule.start, other.rule.top_tie)
    assert gate.to_dict()["tiers"] == other.to_dict()["tiers"]
    assert set(gate.provenance.row_hashes).isdisjoint(gate.provenance.tuning_hashes)


def test_rows_that_are_always_escalated_count_among_the_final_answers():
    rows = [{"confidence": at / 99, "correct": at >= 10} for at in range(100)] + [{"confidence": None}] * 100
    with pytest.warns(match="failed on 100"):
        gate = Escalation().calibrate(rows, 0.1, bound="final")
    assert gate.threshold == -math.inf and gate.predict(confidence=None).escalate
