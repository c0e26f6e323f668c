"""A gate over sampling stops drawing by a rule that calibration replays."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llmconf
from llmconf import Escalation, InputError, Pipeline, Reply, Sampling
from llmconf.core.risk.gates import Gate
from llmconf.core.sets.clear_votes import ClearVote
from tests.pipelines.support import Guesser, number_in, questions
from tests.support import sampled


def stop_by_the_words(rule, answers):
    for drawn in range(1, rule.most_draws + 1):
        top, second, *_ = [*sorted(Counter(a for a in answers[:drawn] if a >= 0).values(), reverse=True), 0, 0]
        if top - second >= rule.lead or drawn - rule.draws_per_vote * top >= rule.patience:
            break
    return drawn


@given(st.lists(st.sampled_from([0, 0, 0, 1, 2, 3, -1]), min_size=1, max_size=30), st.sampled_from([0.05, 0.2, 0.3]))
def test_drawing_in_rounds_stops_where_the_rule_says_and_wastes_no_draw(answers, alpha):
    rule, drawn = ClearVote.for_level(len(answers), alpha), 0
    while (needed := rule.draws_needed(answers[:drawn])) > drawn:
        drawn = needed
    assert drawn == needed == rule.draws_needed(answers) == stop_by_the_words(rule, answers)


def test_it_takes_half_the_draws_for_as_many_answers(tmp_path):
    gates, calls = {}, {}
    for stop_early in (True, False):
        model = Pipeline(Guesser(), cache=False, concurrency=1)
        gates[stop_early] = Escalation(Sampling(model, stop_early=stop_early)).calibrate(questions(300), 0.05)
        calls[stop_early] = model.usage.calls
    assert calls[True] <= calls[False] / 2 == 3000
    assert gates[True].expected_automation >= gates[False].expected_automation - 0.05 > 0.7
    gates[True].save(tmp_path / "gate.json")
    model = Pipeline(Guesser())
    result = llmconf.load(tmp_path / "gate.json", model).predict("Number 1001?")
    assert (result.answer, result.confidence, model.usage.calls) == ("is 1001", gates[True].tiers[0].top_tie, 8)


def test_the_answer_and_its_confidence_are_those_at_the_stop():
    rows = sampled(np.random.default_rng(0), 400)
    gate = Escalation(Sampling()).calibrate(rows, 0.3)
    overturned = gate.predict(samples=["first"] * 4 + ["later"] * 16)
    assert (overturned.candidates, overturned.confidence) == (["first"], gate.predict(samples=["first"] * 4).confidence)
    in_use = [each.confidence for each in gate.predict_many(rows) if each.reason != "ambiguous"]
    assert sorted(in_use) == sorted(gate.usual_confidences)
    with pytest.raises(InputError, match="3 samples, and 4 are needed"):
        gate.predict(samples=["first"] * 3)


def test_a_gate_that_was_stored_without_a_stop_takes_every_draw():
    document = Escalation(Sampling()).calibrate(sampled(np.random.default_rng(0), 400), 0.3).to_dict()
    stored = llmconf.CalibratedEscalation.from_dict(json.loads(json.dumps(document)) | {"tiers": [{}]})
    result = stored.predict(samples=["first"] * 4 + ["later"] * 16, logprobs=[-1.0] * 20)
    assert (result.candidates, result.confidence) == (["later", "first"], pytest.approx((16 - 4 / 21) / 20))


def test_own_scores_tell_apart_what_the_votes_cannot():
    def stubborn(row):
        doubt = random.Random(row["question"]).random()
        return Reply(f"is {number_in(row)}" if doubt < 0.6 else "wrong", -10 * doubt)

    gate = Escalation(Sampling(Pipeline(stubborn, concurrency=1), max_samples=5)).calibrate(questions(200), 0.1)
    assert 0.55 < gate.expected_automation < 0.7


def test_scores_that_the_calibration_rows_lacked_lift_no_new_row():
    rows = [{"samples": row["samples"], "correct": row["correct"]} for row in sampled(np.random.default_rng(0), 400)]
    gate, samples = Escalation(Sampling()).calibrate(rows, 0.3), ["a", "b"] * 2 + ["a"] * 16
    assert gate.predict(samples=samples, logprobs=[0.0] * 20, confidences=[9] * 20) == gate.predict(samples=samples)


def test_a_sweep_takes_every_draw_since_it_serves_every_level():
    model = Pipeline(Guesser(), cache=False, concurrency=1)
    Escalation(Sampling(model, max_samples=10)).sweep(questions(200), [0.1, 0.3])
    assert model.usage.calls == 2000


@pytest.mark.parametrize("errors", [[0.101, 0.101, 0.101], [0.09, 0.14, 0.2], [0.101, 0.05, 0.3]])
def test_a_walk_from_the_end_of_the_top_tie_fails_as_seldom_as_delta_allows(errors):
    rng, shares, errors = np.random.default_rng(0), np.array([0.6, 0.2, 0.2]), np.array(errors)
    confidences = np.array([1.0, 0.8, 0.5])
    failures = []
    for _ in range(600):
        kinds = rng.choice(3, 300, p=shares)
        gate = Gate(confidences[kinds], rng.random(300) < errors[kinds], 0.1, 0.1, top_tie=1.0)
        passing = shares * (confidences > gate.walks[0].threshold)
        failures.append(passing @ errors > 0.1 * passing.sum())
    assert np.mean(failures) <= 0.1


def test_errors_early_in_the_top_tie_do_not_shut_the_gate():
    rng = np.random.default_rng(0)
    wrong = [rng.random(1000) < 0.03 for _ in range(40)]
    shut = [sum(Gate(np.ones(1000), each, 0.05, 0.1, top_tie=top).walks[0].shut for each in wrong) for top in (1, None)]
    assert shut[0] <= 3 and shut[1] >= 12


def test_sets_can_take_every_draw_too():
    rows = sampled(np.random.default_rng(0), 100)
    assert {each.draws for each in Sampling(stop_early=False).calibrate(rows, 0.3).predict_many(rows)} == {20}
    with pytest.raises(InputError, match="calibrates when to stop"):
        Sampling(stop_early=False).calibrate(rows, 0.3, prefer="few_draws")


def test_a_recorded_answer_can_be_held_against_the_right_one():
    rng = np.random.default_rng(0)
    columns = zip(rng.random(300).tolist(), rng.random(300).tolist(), strict=True)
    verdicts = [{"confidence": sure, "correct": luck < 0.5 + sure} for sure, luck in columns]
    expected = Escalation().calibrate(verdicts).threshold
    for right, wrong, answer, others in [
        ("Paris", "Rome", "Paris", {}),
        (42, 41, "42", {}),
        ("B", "A", ["B", "C"], {}),
        ("green", "red", "B", {"choices": ["red", "green"]}),
        ("Paris", None, "Paris", {}),
    ]:
        rows = [
            {"confidence": row["confidence"], "prediction": right if row["correct"] else wrong, "answer": answer}
            | others
            for row in verdicts
        ]
        assert Escalation().calibrate(rows).threshold == expected
    with pytest.raises(InputError, match="prediction and answer"):
        Escalation().calibrate([{"confidence": 0.5, "answer": "Paris"}])
