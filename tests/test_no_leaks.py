"""A small leak between the parts of the labelled rows is too faint for a simulation. So these tests change the labels
of one part, and see that nothing moves which must not depend on them."""

import numpy as np
import pytest

from llmconf import ClaimFilter, Escalation, MultipleChoice, Regression, Sampling, core
from llmconf.core.risk.cascades import Cascade, TierOutcomes
from llmconf.core.risk.claims import Promise
from llmconf.core.risk.control import ParetoTest, binomial_p, hoeffding_bentkus_p
from llmconf.data.examples import Example
from llmconf.tasks.evaluating import labelled_rows
from tests.support import claimed, classified, rated, recorded_rows, sampled

RNG = np.random.default_rng
pytestmark = pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")


def two_prompts(rng, n):
    probs, truths = classified(rng, n, 8)
    other = classified(rng, n, 8)[0].tolist()
    return [
        row | {"probs": {"a": row["probs"], "b": b}} for row, b in zip(recorded_rows(probs, truths), other, strict=True)
    ]


def two_tiers(rng, n):
    return [
        {name: {"a": a[name], "b": b[name]} for name in ("confidence", "correct")}
        for a, b in zip(rated(rng, n), rated(rng, n), strict=True)
    ]


def other_option(row):
    return row | {"answer": (row["answer"] + 1) % 8}


def other_verdicts(row):
    wrong = [sample == "wrong no1" for sample in row["samples"]]
    return row | {"correct": wrong}


def other_claims(row):
    return row | {"claims": [claim | {"label": not claim["label"]} for claim in row["claims"]]}


# For each: how to calibrate, its rows, how to change a row's label, and what it learns.
CASES = {
    "choice": (
        lambda rows, **more: MultipleChoice().calibrate(rows, score="raps", **more),
        two_prompts,
        other_option,
        lambda stored: (stored["rule"]["combiner"], stored["rule"]["score"]),
    ),
    "gate over choice": (
        Escalation().calibrate,
        two_prompts,
        other_option,
        lambda stored: stored["tiers"][0]["combiner"],
    ),
    "cascade": (
        lambda rows, **more: Escalation(["a", "b"], costs=[1, 2]).calibrate(rows, 0.3, **more),
        two_tiers,
        lambda row: row | {"correct": {name: not right for name, right in row["correct"].items()}},
        lambda stored: stored["tuning"],
    ),
    "claims": (ClaimFilter().calibrate, claimed, other_claims, lambda stored: stored["rule"]["weights"]),
    "clm": (
        lambda rows, **more: Sampling().calibrate(rows, 0.4, method="clm", **more),
        lambda rng, n: sampled(rng, n, 5),
        other_verdicts,
        lambda stored: (stored["rule"]["settings"], stored["rule"]["tuning"]),
    ),
    "abstaining": (
        lambda rows, **more: Sampling().calibrate(rows, abstain=True, **more),
        lambda rng, n: sampled(rng, n, 5),
        other_verdicts,
        lambda stored: (stored["rule"]["settings"], stored["rule"]["tuning"]),
    ),
    "regression": (
        Regression().calibrate,
        lambda rng, n: [{"prediction": 0.0, "y": y} for y in rng.normal(size=n).tolist()],
        lambda row: row | {"y": 50.0},
        None,
    ),
}


def labelled(rows_of):
    return [row | {"question": f"Question {at}?"} for at, row in enumerate(rows_of(RNG(0), 300))]


def relabelled(calibrated, rows, hashes, relabel):
    read: list[Example] = labelled_rows(calibrated, rows, {})
    return [relabel(row) if own.short_hash() in hashes else row for row, own in zip(rows, read, strict=True)]


@pytest.mark.parametrize("name", CASES)
def test_held_out_rows_change_nothing(name):
    calibrate, rows_of, relabel, _ = CASES[name]
    rows = labelled(rows_of)
    before = calibrate(rows, holdout=0.2)
    used = {*before.provenance.row_hashes, *before.provenance.tuning_hashes}
    held = {row.short_hash() for row in labelled_rows(before, rows, {})} - used
    after = calibrate(relabelled(before, rows, held, relabel), holdout=0.2)
    assert len(held) == before.holdout.n == 60
    assert after.to_dict() == before.to_dict() and after.holdout.outcomes != before.holdout.outcomes


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[3]])
def test_nothing_is_learnt_from_the_rows_that_set_the_threshold(name):
    calibrate, rows_of, relabel, learnt = CASES[name]
    rows = labelled(rows_of)
    before = calibrate(rows)
    setting, tuning = set(before.provenance.row_hashes), set(before.provenance.tuning_hashes)
    assert (len(setting), len(tuning), setting & tuning) == (210, 90, set())
    same, moved = (calibrate(relabelled(before, rows, part, relabel)).to_dict() for part in (setting, tuning))
    assert learnt(same) == learnt(before.to_dict()) != learnt(moved)
    assert same["calibration_id"] != before.calibration_id


def test_a_cascade_is_ordered_on_one_part_and_tested_on_the_other():
    rng = RNG(0)
    confidences = rng.random((2, 400))
    flawless, hopeless = (TierOutcomes(confidences, np.full((2, 400), wrong)) for wrong in (False, True))
    # The second tier alone is right. Tuning rows that show the opposite lead to policies that fail their test.
    second, first = (
        TierOutcomes(confidences, np.array([[wrong], [not wrong]]).repeat(400, axis=1)) for wrong in (True, False)
    )
    shares = [
        Cascade(*parts, [1, 1, 9], 0.1, 0.1).automated
        for parts in ((second, second), (first, second), (flawless, hopeless))
    ]
    assert shares == [1, 0, 0]


@pytest.mark.parametrize(("wrong", "certified"), [(5, True), (6, False)])
def test_a_tested_rule_spends_delta_and_no_more(wrong, certified):
    """Of 100 rows, five wrong ones pass at delta 0.1, and six only at its double."""
    assert binomial_p(5, 100, 0.1) < 0.1 < binomial_p(6, 100, 0.1) < 0.2
    tuning, testing = (TierOutcomes(np.ones((2, 100)), np.tile(np.arange(100) < count, (2, 1))) for count in (0, wrong))
    assert Cascade(tuning, testing, [1, 1, 9], 0.1, 0.1).automated == certified
    assert Cascade(tuning, testing, [1, 1, 9], 0.1, 0.2, tries=2).automated == certified
    counts = np.array([[0, 100]]), np.zeros(1), np.array([[wrong, 100]])
    assert (ParetoTest(*counts, 0.1, 0.1).chosen == 0) == certified
    losses = np.arange(100)[:, None] < [wrong]
    assert (core.learn_then_test(losses, 0.1, 0.1).chosen == 0) == certified


def test_a_budget_for_the_false_share_is_the_largest_that_delta_allows():
    budget = Promise("false_share").budget(200, 0.2, 0.1)
    assert hoeffding_bentkus_p(budget, 200, 0.2) <= 0.1 < hoeffding_bentkus_p(budget + 0.01, 200, 0.2)
