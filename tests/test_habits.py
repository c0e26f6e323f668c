"""What Python users take for granted."""

import copy
import pickle

import numpy as np
import pandas
import pytest

import llmconf
from llmconf import ClaimFilter, Escalation, FingerprintError, InputError, MultipleChoice, Regression, Router, Sampling
from llmconf.backends import ScriptedBackend
from llmconf.tasks.choice.spec import ChoiceSpec
from tests.support import Adder, classified, rated, recorded_rows, run, sums, write_lines
from tests.test_one_loss import CASES

RNG = np.random.default_rng
INTENTS = ScriptedBackend({"refund": {"refund": 0.9, "cancel": 0.1}, "cancel": {"cancel": 0.9, "refund": 0.1}})
MESSAGES = [{"question": f"I want to {intent} {at}", "answer": intent} for at in range(20) for intent in INTENTS.script]
every_task = pytest.mark.parametrize(("task", "rows_of", "method"), CASES.values(), ids=CASES)


def clones(value):
    return pickle.loads(pickle.dumps(value)), copy.deepcopy(value), copy.copy(value)


@every_task
def test_calibrations_and_their_results_pickle_and_copy(task, rows_of, method):
    calibrated, new = task.calibrate(rows_of(RNG(0), 150), 0.3, holdout=0.2, **method), rows_of(RNG(1), 20)
    predictions = calibrated.predict_many(new)
    for clone in clones(calibrated):
        assert clone.predict_many(new) == predictions and clone.to_dict() == calibrated.to_dict()
        assert clone.holdout.to_dict() == calibrated.holdout.to_dict()
    assert all(clone == predictions for clone in clones(predictions))


@pytest.mark.parametrize(
    "task",
    [
        MultipleChoice(INTENTS, choices=["refund", "cancel"]),
        Sampling(INTENTS, max_samples=5),
        Escalation(MultipleChoice(INTENTS, choices=["refund", "cancel"])),
    ],
)
def test_a_calibration_with_a_model_pickles_after_use_and_takes_a_list_of_texts(task):
    calibrated, texts = task.calibrate(MESSAGES), ["Please refund it", "Please cancel it"]
    expected = calibrated.predict_many([{"question": text} for text in texts])
    assert [each.candidates[0] for each in expected] == ["refund", "cancel"]
    for clone, given in zip(clones(calibrated), (texts, pandas.Series(texts), np.array(texts)), strict=True):
        assert clone.predict_many(given) == expected


def test_bare_texts_are_responses_to_a_filter_of_supplied_ones():
    rows = [{"response": f"It is {at}.", "claims": [{"text": f"It is {at}.", "label": True}]} for at in range(20)]
    (result,) = ClaimFilter(scorers=[lambda claim, row: 1.0]).calibrate(rows).predict_many(["One is. Two is."])
    assert result.kept == ["One is.", "Two is."]


def test_results_become_data_frames():
    rows = [row | {"topic": "ab"[at % 2]} for at, row in enumerate(recorded_rows(*classified(RNG(0), 400)))]
    qa = MultipleChoice().calibrate(rows[:200])
    predictions, figures = qa.predict_many(rows[200:]), qa.evaluate(rows[200:], by="topic")
    assert predictions.to_pandas()["set"].tolist() == [each.set for each in predictions]
    assert figures.to_pandas()["coverage"].to_dict() == {
        "all": figures.coverage,
        **{name: part.coverage for name, part in figures.slices.items()},
    }
    assert MultipleChoice().sweep(rows, [0.1, 0.2]).to_pandas().index.tolist() == [0.1, 0.2]


@pytest.mark.parametrize("labels", [None, list("wxyz")])
def test_probs_may_be_a_map_by_label(labels, tmp_path):
    rows = recorded_rows(*classified(RNG(0), 100))
    mapped = [{"probs": dict(zip("wxyz", row["probs"], strict=True)), "answer": "wxyz"[row["answer"]]} for row in rows]
    pandas.DataFrame(mapped).to_csv(tmp_path / "rows.csv", index=False)
    qa, from_file = (MultipleChoice(choices=labels).calibrate(data) for data in (mapped, tmp_path / "rows.csv"))
    assert qa.rule.table == from_file.rule.table == MultipleChoice().calibrate(rows).rule.table
    assert qa.predict(probs={"z": 0.97, "w": 0.03}).set == ["z"]
    with pytest.raises(InputError, match="the label 'q'"):
        qa.predict(choices=list("wxyz"), probs={"q": 1.0})


@every_task
def test_every_task_takes_tune(task, rows_of, method):
    if len(getattr(task, "_sources", ())) > 1:
        with pytest.raises(InputError, match="must tune"):
            task.calibrate(rows_of(RNG(0), 200), 0.3, tune=False)
    else:
        assert task.calibrate(rows_of(RNG(0), 200), 0.3, tune=False, **method).n == 200


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("choice", "options"),
        ("sampling", "answers"),
        ("claims", "claims"),
        ("regression", "intervals"),
        ("escalation", "gate"),
    ],
)
def test_every_command_takes_depends_on_and_tune(name, case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", CASES[case][1](RNG(0), 200))
    run(f"calibrate {name} rows.jsonl --alpha 0.3 --depends-on corpus=v7 --no-tune -o saved.json")
    assert llmconf.load("saved.json", depends_on={"corpus": "v7"}).n == 200
    assert "depends_on" in run("predict saved.json rows.jsonl --depends-on corpus=v8", exit_code=1).stderr


def test_many_rows_resume_whatever_holds_them_and_a_few_are_not_kept():
    model = Adder()
    qa = MultipleChoice(model, readouts=["letter"]).calibrate(sums(20))
    for data, calls in ((pandas.DataFrame(sums(40, 100)), 40), (sums(40, 200), 40), (sums(3, 300), 6)):
        model.seen.clear()
        assert qa.predict_many(data) == qa.predict_many(data) and len(model.seen) == calls


class TestNothingIsIgnored:
    QA = MultipleChoice(ScriptedBackend({})).calibrate([row | {"model": "v1", "contexts": 2} for row in sums(20)])

    @pytest.mark.parametrize(
        ("keyword", "advice"),
        [
            ("contxt", "Did you mean 'context'"),
            ("mesages", "'messages'"),
            ("alpha", r"\.at\(alpha"),
            ("temperature", "the task"),
        ],
    )
    def test_a_slip_in_predict_is_an_error(self, keyword, advice):
        for predict in (self.QA.predict, Router(self.QA, print).route):
            with pytest.raises(InputError, match=advice):
                predict("Why?", ["a", "b"], **{keyword: 0.05})

    def test_a_rows_own_columns_can_be_passed(self):
        more = {"model": "v2", "contexts": 3, "customer": 7, "question_id": 1, "answer": "a"}
        assert self.QA.predict("Why?", ["a", "b"], **more) == self.QA.predict("Why?", ["a", "b"])

    def test_a_guard_does_not_pretend_to_check_arguments(self):
        with pytest.raises(InputError, match="would not look at its arguments"):
            Router(self.QA, print).guard("a", "Why?", ["a", "b"], arguments={"order": 7})

    @pytest.mark.parametrize("settings", [{"model": Adder()}, {"system": "Hi."}, {"votes": 3}, {"dtype": "float32"}])
    def test_recorded_scores_take_no_model_settings(self, settings):
        with pytest.raises(InputError, match=r"would not be used|made without one"):
            MultipleChoice(**settings).calibrate(recorded_rows(*classified(RNG(0), 20)))

    def test_load_refuses_another_kind_and_another_tasks_arguments(self, tmp_path):
        Escalation().calibrate(rated(RNG(0), 300), 0.3).save(path := tmp_path / "gate.json")
        assert llmconf.load(path, kind=llmconf.CalibratedEscalation).certified
        for wrong in ({"kind": llmconf.CalibratedChoice}, {"admit": "match"}, {"retriever": print}, {"base_url": "x"}):
            with pytest.raises(InputError):
                llmconf.load(path, **wrong)


class TestSpecs:
    RECORDS = MultipleChoice(ScriptedBackend({})).score(sums(20))

    def test_a_record_that_lacks_a_newer_field_means_its_default(self):
        older = [row | {"fingerprint": row["fingerprint"].copy()} for row in self.RECORDS]
        for row in older:
            del row["fingerprint"]["pools"]
        assert MultipleChoice().calibrate(self.RECORDS).predict_many(older)
        assert "pools" not in MultipleChoice().calibrate(older).fingerprint
        with pytest.raises(FingerprintError, match="'pools'"):
            MultipleChoice(pools=True).calibrate(older)

    def test_a_spec_is_frozen_and_its_dump_is_the_fingerprint(self):
        spec = ChoiceSpec.read(fingerprint := self.RECORDS[0]["fingerprint"], "a record")
        assert spec.dump() == fingerprint and spec.scoring.way == "logprobs"
        with pytest.raises(ValueError, match="frozen"):
            spec.pools = True

    @pytest.mark.parametrize("damage", [{"template": {}}, {"readouts": ["colour"]}, {"labels": 3}])
    def test_a_damaged_one_is_refused(self, damage):
        with pytest.raises(InputError, match="no valid"):
            MultipleChoice().calibrate([row | {"fingerprint": row["fingerprint"] | damage} for row in self.RECORDS])


def test_regression_is_no_model_task():
    assert not hasattr(Regression(), "score") and "regression" not in run("score --help").stdout
