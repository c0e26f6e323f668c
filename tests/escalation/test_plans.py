"""A gate's forecast, and the labels that it gives up to tuning."""

import numpy as np
import pytest

from llmconf import Escalation, InputError, MultipleChoice, core
from llmconf.backends import ScriptedBackend
from llmconf.data.tables import read_table
from tests.support import classified, rated, recorded_rows, run, softmax, strict_json, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:Nothing could be certified")
RNG = np.random.default_rng


def too_sure(rng, n):
    """Confidences whose doubt is a tenth of the chance of an error."""
    return [row | {"confidence": 1 - (1 - row["confidence"]) / 10} for row in rated(rng, n)]


@pytest.mark.parametrize("rows_of", [rated, too_sure])
def test_a_forecast_is_near_what_random_samples_give(rows_of):
    population = rows_of(RNG(0), 5000)
    confidences, correct = (np.array([row[name] for row in population]) for name in ("confidence", "correct"))
    samples = RNG(1).integers(5000, size=(300, 150))
    thresholds = [core.confidence_threshold(confidences[rows], correct[rows], 0.15) for rows in samples]
    shares = (confidences > np.array(thresholds)[:, None]).mean(axis=1)
    (plan,) = Escalation().plan(population[:1000], 150, 0.15).budgets
    assert plan.random_sample.automation == pytest.approx(shares.mean(), abs=0.1)
    assert plan.random_sample.chance_of_none == pytest.approx((shares == 0).mean(), abs=0.15)
    assert plan.from_the_top.automation > plan.random_sample.automation and plan.from_the_top.labels < 150


def test_a_pilot_shows_a_hopeless_model():
    traffic = [{"confidence": row["confidence"]} for row in too_sure(RNG(0), 300)]
    pilot = [row | {"correct": at % 2} for at, row in enumerate(traffic[:150])]
    guess, plan = Escalation().plan(traffic, 300), Escalation().plan(traffic, 300, pilot=pilot)
    assert guess.budgets[0].from_the_top.automation > 0.5 and "no label, so it is a guess" in str(guess)
    assert plan.budgets[0].from_the_top.chance_of_none > 0.95 and "pilot of 150 labels" in str(plan)


def test_the_command(tmp_path):
    rows = [row if at < 80 else {"confidence": row["confidence"]} for at, row in enumerate(rated(RNG(0), 400))]
    path = write_lines(tmp_path / "traffic.jsonl", rows)
    plan = strict_json(run(f"plan escalation {path} --budget 300,10 --alpha 0.15 --json").stdout)
    assert plan == Escalation().plan(rows, [10, 300], 0.15).to_dict() and plan["pilot"] == 80
    assert plan["budgets"][0]["from_the_top"]["chance_of_none"] == 1
    assert "whole numbers" in run(f"plan escalation {path} --budget 1,000", 2).stderr
    assert "come after" in run(f"plan --alpha 0.2 escalation {path}", 2).stderr
    assert "score number 901 of" in run("plan --n 1000").stdout


@pytest.mark.parametrize("budget", [0, 2.5, True, [], "500"])
def test_a_budget_is_a_count(budget):
    with pytest.raises(InputError, match="whole number"):
        Escalation().plan([{"confidence": 0.5}], budget)


def prompts(n, noise):
    """Two recorded prompts, of which the second is the first with noise."""
    rng = RNG(0)
    probs, truths = classified(rng, n)
    others = softmax(np.log(probs) + noise * rng.normal(size=probs.shape)).tolist()
    rows = zip(recorded_rows(probs, truths), others, strict=True)
    return [row | {"probs": {"a": row["probs"], "b": other}} for row, other in rows]


@pytest.mark.parametrize(("labels", "noise", "tuned"), [(500, 0.3, 10), (500, 30, 150), (1500, 0.3, 450), (100, 30, 0)])
def test_prompts_are_tuned_only_if_they_disagree_or_labels_abound(labels, noise, tuned):
    gate = Escalation().calibrate(prompts(labels, noise), 0.4)
    assert (gate.n, gate.labels_used) == (labels - tuned, labels)
    assert (gate.tiers[0].combiner.weights == {"a": {"logprob": 0.5}, "b": {"logprob": 0.5}}) == (tuned <= 10)


def test_whether_to_tune_does_not_depend_on_the_rows_that_certify():
    alike, unlike = ([row | {"question": str(at)} for at, row in enumerate(prompts(500, noise))] for noise in (0.3, 30))
    gate = Escalation().calibrate(alike, 0.4)
    looked_at = set(gate.provenance.tuning_hashes)
    cases = gate.adapter.read(read_table(alike), True)
    mixed = [a if case.short_hash() in looked_at else b for a, b, case in zip(alike, unlike, cases, strict=True)]
    assert Escalation().calibrate(mixed, 0.4).n == gate.n == 490


@pytest.mark.parametrize(("labels", "tuned"), [(3, 60), (20, 0)])
def test_a_taste_for_labels_is_learnt_only_with_enough_rows_for_each(labels, tuned):
    names = [f"label{at}" for at in range(labels)]
    task = MultipleChoice(ScriptedBackend(lambda prompt: {"label0": 1.0}), choices=names, readouts=["letter"])
    gate = Escalation(task).calibrate([{"question": f"Row {at}", "answer": "label0"} for at in range(200)])
    assert len(gate.provenance.tuning_hashes) == tuned
