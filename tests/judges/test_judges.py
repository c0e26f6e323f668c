import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llmconf
from llmconf import FingerprintError, InputError, MultipleChoice
from llmconf.backends import ScriptedBackend
from llmconf.core.sets.ranges import UnbrokenRanges
from llmconf.report.gates import plain_promise
from llmconf.tasks.judges import Pairwise, Rating
from tests.support import SMOL, softmax

RNG = np.random.default_rng
MIRRORED = {"A": "B", "B": "A", "tie": "tie"}


def fond_of_the_first(prompt):
    """A judge that sees some of the quality, and favours the response that it reads first."""
    first, second = map(float, re.findall(r"quality (-?[\d.]+)", prompt))
    return dict(zip(MIRRORED, softmax(np.array([first + 2, second, -1])).tolist(), strict=True))


JUDGE = ScriptedBackend(fond_of_the_first)


def pairs(rng, n):
    qualities = rng.normal([1, 0], 2, (n, 2)).round(3)
    winners = (qualities + rng.gumbel(size=(n, 2))).argmax(axis=1)
    return [
        {"response_a": f"quality {a}", "response_b": f"quality {b}", "answer": "AB"[winner]}
        for (a, b), winner in zip(qualities.tolist(), winners.tolist(), strict=True)
    ]


def exchanged(rows):
    return [row | {"response_a": row["response_b"], "response_b": row["response_a"]} for row in rows]


def ratings(rng, n):
    """Recorded probabilities of 1 to 5 that often have two peaks, and ratings that are drawn from them."""
    logits = rng.normal(0, 1.5, (n, 5)) - np.abs(np.arange(5) - rng.integers(5, size=(n, 1))) * rng.uniform(
        0, 3, (n, 1)
    )
    truths = (logits + rng.gumbel(size=(n, 5))).argmax(axis=1) + 1
    return [{"probs": p, "answer": truth} for p, truth in zip(softmax(logits).tolist(), truths.tolist(), strict=True)]


def test_exchanging_the_responses_exchanges_the_verdicts(tmp_path):
    Pairwise(JUDGE, criterion="Be {{ fair }}.").calibrate(pairs(RNG(0), 200)).save(tmp_path / "judge.json")
    judge = llmconf.load(tmp_path / "judge.json", JUDGE)
    rows = pairs(RNG(1), 300)
    for one, other in zip(judge.predict_many(rows), judge.predict_many(exchanged(rows)), strict=True):
        assert sorted(MIRRORED[verdict] for verdict in one.set) == other.set
        assert one.probs[0] == pytest.approx(other.probs[1])
    assert judge.evaluate(rows).coverage == pytest.approx(0.9, abs=0.06)
    assert judge.predict(response_a="quality 0", response_b="quality 9").set == ["B"]
    assert "Be {{ fair }}." in JUDGE.requests[-1].context.messages[0].content


def test_a_pipeline_is_called_in_both_orders_too(tmp_path):
    def own_judge(row):
        if row["response_a"] == "unreadable":
            return "I cannot say."
        return fond_of_the_first(f"{row['response_a']} {row['response_b']}".replace("unreadable", "quality 0"))

    pipeline = llmconf.Pipeline(own_judge, version="1")
    Pairwise(pipeline).calibrate(pairs(RNG(0), 30)).save(tmp_path / "judge.json")
    judge = llmconf.load(tmp_path / "judge.json", pipeline)
    first, second, _ = judge.predict(response_a="quality 1", response_b="quality 1.0").probs
    assert first == pytest.approx(second)
    assert judge.predict(response_a="quality 0", response_b="quality 9").top == "B"
    assert judge.predict(response_a="quality 9", response_b="unreadable").reason == "unreadable"
    with pytest.raises(InputError, match="--criterion"):
        Rating(pipeline, criterion="Is it polite?").calibrate([{"response": "No.", "answer": 1}])
    with pytest.raises(InputError, match="own scores, so --criterion"):
        Rating(criterion="Is it polite?").calibrate([{"probs": [0.2] * 5, "answer": 4}])
    with pytest.raises(InputError, match="no column 'response_b'"):
        Pairwise(pipeline).calibrate([{"response_a": "x", "answer": "A"}])


def test_verdicts_are_read_as_people_and_arenas_write_them():
    rows = pairs(RNG(0), 30)
    spelt = [row | {"answer": {"A": "model_a", "B": "Response B"}[row["answer"]]} for row in rows]
    assert Pairwise(JUDGE).calibrate(spelt).to_dict() == Pairwise(JUDGE).calibrate(rows).to_dict()
    with pytest.raises(InputError, match="'tie' is none of"):
        Pairwise(ScriptedBackend({}), ties=False).calibrate([*rows, rows[0] | {"answer": "tie"}])
    with pytest.raises(InputError, match="no column 'response_b'"):
        Pairwise(JUDGE).calibrate([{"response_a": "x", "answer": "A"}])
    with pytest.raises(InputError, match="must show"):
        Pairwise(JUDGE, template="{{ response_a }} {{ options }}")


def test_recorded_scores_of_the_other_order_are_turned_back():
    both = {"original": [0.7, 0.2, 0.1], "swapped": [0.7, 0.2, 0.1]}
    judge = Pairwise().calibrate([{"probs": both, "answer": "A"}] * 20)
    first, second, _ = judge.predict(probs=both).probs
    assert first == pytest.approx(second)
    assert judge.predict(probs=both | {"swapped": [0.1, 0.8, 0.1]}).top == "A"


def test_score_records_calibrate_as_their_rows_do_and_only_for_their_task():
    rows = pairs(RNG(0), 40)
    records = Pairwise(JUDGE).score(rows)
    assert Pairwise().calibrate(records).rule.table == Pairwise(JUDGE).calibrate(rows).rule.table
    with pytest.raises(InputError, match="for the task 'pairwise'"):
        MultipleChoice().calibrate(records)
    with pytest.raises(FingerprintError):
        Pairwise(ties=False).calibrate(records)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=8).filter(any), st.floats(0, 1))
def test_a_range_is_the_least_unbroken_set_around_the_likely_ratings(counts, threshold):
    probs = np.array([counts]) / sum(counts)
    likely = np.flatnonzero(1 - probs[0] <= threshold)
    kept = np.flatnonzero(UnbrokenRanges().within(probs, np.array([[threshold]]), np.empty(0))[0]).tolist()
    assert kept == (list(range(likely.min(), likely.max() + 1)) if len(likely) else [])


def test_ranges_cover_and_have_no_gaps_where_plain_sets_have():
    labelled, new = ratings(RNG(0), 2000), ratings(RNG(1), 2000)

    def gaps(calibrated):
        sets = [list(map(int, each.set)) for each in calibrated.predict_many(new) if each.set]
        return sum(kept != list(range(kept[0], kept[-1] + 1)) for kept in sets)

    rater = Rating().calibrate(labelled)
    restored = type(rater).from_dict(rater.to_dict())
    assert restored.predict_many(new) == rater.predict_many(new)
    assert gaps(rater) == 0 < gaps(MultipleChoice(choices=range(1, 6)).calibrate(labelled))
    assert rater.evaluate(new).coverage == pytest.approx(0.9, abs=0.025)


def test_a_rating_is_read_by_its_value():
    rows = [{"probs": [0.1, 0.8, 0.1], "answer": answer} for answer in (2, 2.0, "2", " 2.00")] * 5
    rater = Rating(scale=[1, 2, 3]).calibrate(rows)
    assert rater.predict(probs=[0.1, 0.8, 0.1]).set == ["2"]
    with pytest.raises(InputError, match=r"2\.5 is not on the scale 1, 2, 3"):
        rater.evaluate([rows[0] | {"answer": 2.5}])


@pytest.mark.parametrize("scale", [[3, 2, 1], ["bad", "good"], [1]])
def test_a_scale_is_rising_numbers(scale):
    with pytest.raises(InputError):
        Rating(scale=scale)


@pytest.mark.parametrize("method", [{"score": "aps"}, {"per_class": True}])
def test_what_would_break_a_range_is_refused(method):
    with pytest.raises(InputError, match="one range"):
        Rating().calibrate(ratings(RNG(0), 30), **method)


def test_a_model_rates_a_response_with_or_without_a_request():
    model = ScriptedBackend({"Go away": {"1": 0.9, "2": 0.1}, "With pleasure": {"5": 0.9, "4": 0.1}})
    rows = [{"response": f"Go away {at}", "answer": 1} for at in range(10)]
    rater = Rating(model, criterion="Is it polite?").calibrate(rows)
    assert rater.predict("May I?", response="With pleasure").set == ["5"]
    assert "Request: May I?" in model.requests[-1].context.messages[-1].content


def test_a_gate_with_a_tolerance_keeps_its_bound_and_automates_more(tmp_path):
    rng, rates = RNG(0), []
    new = ratings(rng, 800)
    for _ in range(8):
        gate = llmconf.Escalation(Rating()).calibrate(ratings(rng, 400), 0.15, tolerance=1)
        pairs = zip(gate.predict_many(new), new, strict=True)
        wrong = [abs(int(given.answer) - row["answer"]) > 1 for given, row in pairs if not given.escalate]
        rates.append(np.mean(wrong))
    assert sum(rate > 0.15 for rate in rates) <= 2 and np.mean(rates) > 0.1

    gate.save(tmp_path / "gate.json")
    report = llmconf.Report(llmconf.load(tmp_path / "gate.json"), new)
    assert report.evaluation.error_among_automated == pytest.approx(rates[-1])
    assert "more than 1 away" in gate.guarantee and "more than 1 away" in plain_promise(gate)
    strict = llmconf.Escalation(Rating()).calibrate(ratings(rng, 800), 0.15)
    assert report.evaluation.automated > strict.evaluate(new).automated + 0.2

    numbered = [row | {"id": at} for at, row in enumerate(new)]
    log = [given.to_dict() for given in gate.predict_many(numbered)]
    assert llmconf.monitor(gate, log, numbered).coverage == pytest.approx(1 - rates[-1])


def test_a_tolerance_is_for_ratings():
    with pytest.raises(InputError, match="is for ratings"):
        llmconf.Escalation(Pairwise(JUDGE)).calibrate(pairs(RNG(0), 30), tolerance=1)


@pytest.mark.model
def test_both_judges_on_a_real_model():
    rows = [{"response_a": f"It is {at}.", "response_b": "No idea.", "answer": "A"} for at in range(4)]
    judge = Pairwise(model := llmconf.backend(SMOL), criterion="Which helps more?").calibrate(rows, 0.3)
    one, other = judge.predict_many([rows[0], *exchanged(rows[:1])])
    assert one.probs == pytest.approx([other.probs[1], other.probs[0], other.probs[2]], abs=1e-4)
    rated = [{"response": f"It is {at}.", "answer": at + 1} for at in range(4)]
    kept = list(map(int, Rating(model).calibrate(rated, 0.3).predict(response="Go away.").set))
    assert kept == list(range(kept[0], kept[-1] + 1))
