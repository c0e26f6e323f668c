import asyncio
import json
import math
import warnings

import numpy as np
import pytest

import llmconf
from llmconf import FingerprintError, InputError, LlmconfWarning, MultipleChoice, UnreachableLevelError, core
from llmconf.data.splitting import one_of_each_shuffled
from tests.support import Adder, classified, recorded_rows, softmax, sums, write_lines


def calibrated(model=None, rows=200, **settings):
    return MultipleChoice(model or Adder(cache=False), **settings).calibrate(sums(rows))


def test_a_prediction_has_the_promised_fields():
    qa, (row,) = calibrated(), sums(1, 999)
    result = qa.predict(row["question"], row["choices"], id="q1")
    assert result == asyncio.run(qa.apredict(row["question"], row["choices"], id="q1"))
    assert (result.id, result.calibration_id, result.escalate) == ("q1", qa.calibration_id, len(result.set) != 1)
    assert result.top == row["choices"][np.argmax(result.probs)]
    assert sum(result.probs) == pytest.approx(1)
    assert result.set == [text for text, p in zip(row["choices"], result.probs, strict=True) if 1 - p <= qa.rule.table]


@pytest.mark.parametrize("readouts", [["letter"], None])
def test_every_answer_at_a_in_calibration_still_covers_shuffled_questions(readouts):
    task = MultipleChoice(Adder(letter_skill=1, text_skill=0.5, cache=False), readouts=readouts)
    sheets = [sums(400, 1000 * seed, shuffle=False) for seed in range(10)]
    calibrations = [task.calibrate(sheet, seed=seed) for seed, sheet in enumerate(sheets)]
    coverages = [qa.evaluate(sums(400, 50_000 + 1000 * qa.seed)).coverage for qa in calibrations]
    assert 0.88 <= np.mean(coverages) <= 0.93
    assert calibrations[0].rule.scores == pytest.approx(task.calibrate(sums(400)).rule.scores, abs=1e-4)


@pytest.mark.parametrize(("skills", "kept"), [((0, 2), ["text"]), ((8, 0), ["letter"]), ((1, 0), ["rotated"])])
def test_read_outs_that_do_not_help_are_not_paid_for(skills, kept):
    model = Adder(*skills, cache=False)
    qa = calibrated(model, 500)
    assert (qa.readouts, qa.n) == (kept, 350)
    per_row = {"text": 2, "letter": 1, "rotated": 4}[kept[0]]
    assert len(model.seen) == 150 * 6 + 350 * per_row
    qa.predict_many(sums(10, 900))
    assert len(model.seen) == 150 * 6 + 360 * per_row


def test_nothing_is_learnt_from_the_rows_that_set_the_threshold():
    probs, truths = classified(np.random.default_rng(0), 400)
    rows = recorded_rows(probs, truths, id=range(400))
    first = MultipleChoice().calibrate(rows, score="raps")
    assert not set(first.provenance.row_hashes) & set(first.provenance.tuning_hashes)
    hashes = MultipleChoice().calibrate(rows, tune=False).provenance.row_hashes
    assert sorted(hashes) == sorted(first.provenance.row_hashes + first.provenance.tuning_hashes)
    for row in one_of_each_shuffled(np.arange(400), 0)[120:]:
        rows[row]["answer"] = (rows[row]["answer"] + 1) % 4
    second = MultipleChoice().calibrate(rows, score="raps")
    assert (second.combiner, second.score) == (first.combiner, first.score)
    assert second.rule.table > first.rule.table


def test_few_rows_all_set_the_threshold_of_the_plain_score():
    probs, truths = classified(np.random.default_rng(0), 99)
    qa = MultipleChoice().calibrate(recorded_rows(probs, truths))
    assert qa.n == 99
    assert qa.rule.table[0, 0] == pytest.approx(np.sort(1 - probs[np.arange(99), truths])[89])
    assert qa.predict(probs=[0.7, 0.2, 0.1, 0]).probs == [0.7, 0.2, 0.1, 0]


def test_tuning_never_takes_rows_that_the_level_needs():
    rows = recorded_rows(*classified(np.random.default_rng(0), 260))
    assert MultipleChoice().calibrate(rows, 0.005).n == 199
    assert MultipleChoice().calibrate(rows[:210], 0.005).n == 210


def biased(rng, n, shares):
    """Recorded scores of a model without position bias, on a sheet whose keys sit as `shares` says."""
    truths = rng.choice(len(shares), size=n, p=shares)
    return recorded_rows(softmax(rng.normal(size=(n, len(shares))) + np.eye(len(shares))[truths]), truths)


@pytest.mark.parametrize(
    "shares", [[1, 0, 0, 0], [0.55, 0.15, 0.15, 0.15], [0.4, 0.2, 0.2, 0.2], [0.34, 0.33, 0.33, 0]]
)
def test_lopsided_recorded_keys_are_not_learnt(shares):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        qa = MultipleChoice().calibrate(biased(rng, 4000, shares))
    assert bool(warned) == (min(shares) == 0)
    assert not qa.combiner.offsets
    assert qa.evaluate(biased(rng, 4000, [0.25] * 4)).coverage == pytest.approx(0.9, abs=0.02)


def test_fixed_labels_learn_how_common_each_is():
    rows = biased(np.random.default_rng(0), 1000, [0.85, 0.05, 0.05, 0.05])
    assert np.argmax(MultipleChoice(choices=list("wxyz")).calibrate(rows).combiner.offsets) == 0


def test_a_useless_recorded_prompt_is_no_longer_required():
    rng = np.random.default_rng(0)
    rows = biased(rng, 800, [0.25] * 4)
    qa = MultipleChoice().calibrate(
        [row | {"probs": {"good": row["probs"], "bad": rng.dirichlet([1] * 4)}} for row in rows]
    )
    assert qa.predict(probs={"good": [0.97, 0.01, 0.01, 0.01]}).set == [0]
    with pytest.raises(InputError, match="'good' are needed"):
        qa.predict(probs={"bad": [0.25] * 4})


def pooled(count, start, outside):
    rows = [sums(1, start + n, options=2 + n % 30)[0] for n in range(count)]
    for row in rows[:: round(1 / outside)]:
        row["choices"].remove(row["answer"])
    return rows


def test_ragged_pools_count_a_truth_outside_as_a_miss():
    task = MultipleChoice(Adder(), pools=True, readouts=["text"])
    qa, new = (
        task.calibrate([*pooled(1000, 0, 0.05), {"question": "?", "choices": [], "answer": "x"}]),
        pooled(1000, 2000, 0.05),
    )
    covered = np.mean([row["answer"] in result.set for row, result in zip(new, qa.predict_many(new), strict=True)])
    assert qa.evaluate(new).coverage == covered == pytest.approx(0.9, abs=0.03)
    empty = qa.predict("Anything?", [])
    assert (empty.set, empty.top, empty.probs, empty.escalate) == ([], None, [], True)


@pytest.mark.parametrize("delta", [None, 0.1])
def test_a_level_beyond_the_pools_holds_among_the_rows_whose_truth_is_retrieved(delta):
    task, rows = MultipleChoice(Adder(), pools=True), pooled(100, 0, 0.2)
    with pytest.warns(llmconf.OutOfReachWarning, match=r"best level in reach is alpha 0\.2") as warned:
        qa = task.calibrate(rows, 0.1, delta=delta)
    assert "whose right answer is among the options" in qa.guarantee and "% of all (" in qa.guarantee
    figures = qa.evaluate(pooled(300, 500, 0.2))
    assert figures.coverage < 0.88 and figures.coverage_where_available > 0.9
    assert figures.coverage == pytest.approx(figures.available_rate * figures.coverage_where_available)
    best = warned[0].message.best_alpha
    with pytest.raises(UnreachableLevelError):  # which the warning is, since the tests make warnings errors
        qa.at(best).at(best - 0.002)


def test_equal_options_are_one_member_of_a_set():
    qa = MultipleChoice().calibrate(recorded_rows(*classified(np.random.default_rng(0), 99)))
    result = qa.predict(choices=["x", "y", "x"], probs=[0.49, 0.02, 0.49])
    assert (result.set, result.probs, result.escalate) == (["x"], [0.98, 0.02, 0], False)


def test_merged_repeats_count_once_and_stay_on_one_side_of_the_holdout():
    rows = sums(60) + sums(30, shuffle=False)
    qa = MultipleChoice(Adder()).calibrate(rows, holdout=0.5, merge_repeats=True)
    assert "distinct questions used to calibrate are a random sample" in qa.guarantee
    assert qa.n == len(set(qa.provenance.row_hashes)) == 30
    assert qa.n + qa.provenance.repeated_rows + qa.holdout.n == 90


def test_a_unit_column_and_bare_scores():
    rows = [{"probs": [0.9, 0.1], "answer": "AB"[n % 2], "Doc": n // 4} for n in range(80)]
    assert MultipleChoice().calibrate(rows).n == 80
    assert MultipleChoice().calibrate(rows, unit="Doc").n == 20


def test_few_shot_examples_do_not_set_the_threshold():
    with pytest.warns(LlmconfWarning, match="3 labelled rows are few-shot"):
        assert calibrated(rows=50, few_shot=sums(3)).n == 47


def test_groups_by_any_column():
    rows = [row | {"Subject": "ab"[n % 2]} for n, row in enumerate(sums(100))]
    qa, (row,) = MultipleChoice(Adder()).calibrate(rows, group_by="Subject"), sums(1, 500)
    assert qa.predict(**row, group="a") == qa.predict(**row, subject="a")
    with pytest.warns(LlmconfWarning, match="no rows of group 'c'"):
        assert qa.predict(**row, group="c").set == row["choices"]
    with pytest.raises(InputError, match="no value for 'subject'"):
        qa.predict(**row)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1.5}, "alpha must be"),
        ({"score": "best"}, "score must be"),
        ({"per_class": True}, "--choices"),
        ({"group_by": "topic"}, "no value for 'topic'"),
        ({"group_by": "answer"}, "neither a group nor a unit"),
        ({"holdout": 0.999}, "one side empty"),
        ({"columns": {"question": "text"}}, "no column 'text'"),
        ({"grouped_by": "x"}, "no argument named 'grouped_by'"),
        ({}, "row 51: the answer 'nothing'"),
    ],
)
def test_mistakes_cost_no_model_time(options, message):
    model, rows = Adder(), sums(50) + ([] if options else [sums(1, 50)[0] | {"answer": "nothing"}])
    with pytest.raises(InputError, match=message):
        MultipleChoice(model).calibrate(rows, **options)
    assert not model.seen


def test_evaluating_on_calibration_rows_is_flagged():
    with pytest.warns(LlmconfWarning, match="20 of these 40 rows were used"):
        calibrated().evaluate(sums(40, 180))


def test_another_level_needs_no_model_and_changes_nothing():
    model = Adder(cache=False)
    qa = calibrated(model, 100)
    calls, stricter = len(model.seen), qa.at(alpha=0.05)
    assert (len(model.seen), qa.alpha) == (calls, 0.1)
    assert stricter.to_dict() == MultipleChoice(model).calibrate(sums(100), 0.05).to_dict()


def test_sweep_trades_size_for_alpha_and_marks_what_is_out_of_reach():
    sweep = MultipleChoice(Adder(), pools=True, readouts=["text"]).sweep(pooled(400, 0, 0.05), [0.3, 0.02, 0.1])
    assert sweep.levels[0.02] is None and "out of reach" in str(sweep)
    assert sweep.levels[0.1].mean_size > sweep.levels[0.3].mean_size


def test_the_file_lets_an_assessor_recompute_and_holds_no_question(tmp_path):
    calibrated().save(tmp_path / "qa.json")
    text = (tmp_path / "qa.json").read_text()
    document = json.loads(text)
    k = math.ceil((document["n"] + 1) * 0.9)
    assert document["rule"]["thresholds"] == [[sorted(document["scores"])[k - 1]]]
    assert len(document["row_hashes"]) == document["n"] and "What is" not in text


class TestRecordsAndFingerprints:
    def test_records_calibrate_like_the_model_and_predict_live(self, tmp_path):
        rows = [row | {"topic": "sums", "messages": [{"role": "user", "content": "Hi"}]} for row in sums(200)]
        settings = {"system": "Add.", "few_shot": [sums(1, 900)[0] | {"topic": "x"}], "depends_on": {"heat": 0.1}}
        settings["template"] = (
            "{{ topic }} {{ question }}\n{% for o in options %}{{ o.letter }}: {{ o.text }}\n{% endfor %}"
        )
        MultipleChoice(Adder(), readouts=["text"], **settings).score(rows, tmp_path / "scores.jsonl")
        direct = MultipleChoice(Adder(), readouts=["text"], **settings).calibrate(rows, score="aps")
        MultipleChoice().calibrate(tmp_path / "scores.jsonl", score="aps").save(tmp_path / "qa.json")
        loaded = llmconf.load(tmp_path / "qa.json", Adder(), depends_on={"heat": 0.1})
        assert loaded.to_dict() == direct.to_dict()
        assert llmconf.load(tmp_path / "qa.json").predict_many(tmp_path / "scores.jsonl") == loaded.predict_many(rows)

    def test_rows_with_scores_skip_the_model(self):
        records, model = MultipleChoice(Adder(), readouts=["letter"]).score(sums(30)), Adder(cache=False)
        assert MultipleChoice(model).calibrate(records + sums(5, 30)).n == 35
        assert len(model.seen) == 5

    @pytest.mark.parametrize(
        ("field", "settings"),
        [
            ("model", {"model": Adder(name="other", cache=False)}),
            ("template", {"template": "Q: {{ question }}"}),
            ("system", {"system": "Be brief."}),
            ("few_shot", {"few_shot": sums(1, 900)}),
            ("depends_on", {"depends_on": {"corpus": "v7"}}),
        ],
    )
    def test_another_fingerprint_is_refused_by_name(self, field, settings):
        usual = MultipleChoice(Adder()).score(sums(20))
        changed = MultipleChoice(**{"model": Adder()} | settings).score(sums(20, 20))
        for attempt in (
            lambda: MultipleChoice().calibrate(usual + changed),
            lambda: MultipleChoice().calibrate(usual).predict_many(changed),
            lambda: MultipleChoice(**settings).calibrate(usual),
        ):
            with pytest.raises(FingerprintError, match=f"field '{field}'"):
                attempt()

    def test_load_holds_a_model_and_dependencies_to_the_fingerprint(self, tmp_path):
        calibrated(rows=20, depends_on={"corpus": "v7"}).save(path := tmp_path / "qa.json")
        with pytest.raises(FingerprintError, match="'revision'"):
            llmconf.load(path, Adder(text_skill=1))
        with pytest.raises(FingerprintError, match=r"'depends_on'.*v8"):
            llmconf.load(path, depends_on={"corpus": "v8"})
        with pytest.raises(InputError, match="Pass that model again"):
            llmconf.load(path).predict("Why?", ["x", "y"])

    def test_scores_from_elsewhere_never_meet_a_model(self, tmp_path):
        foreign = recorded_rows(*classified(np.random.default_rng(0), 30))
        with pytest.raises(FingerprintError, match="without a fingerprint"):
            calibrated(rows=20).predict_many(write_lines(tmp_path / "foreign.jsonl", foreign))
        with pytest.raises(FingerprintError, match="without a fingerprint"):
            MultipleChoice().calibrate(foreign + MultipleChoice(Adder()).score(sums(3)))
        with pytest.raises(InputError, match="no probs or logits"):
            MultipleChoice().calibrate(foreign).predict("Why?", ["x", "y"])


def test_without_tuning_the_task_is_the_core():
    probs, truths = classified(np.random.default_rng(0), 500)
    qa = MultipleChoice().calibrate(recorded_rows(probs, truths), tune=False)
    new, _ = classified(np.random.default_rng(1), 5000)
    expected = [np.flatnonzero(row).tolist() for row in core.calibrate_classifier(probs, truths).predict(new)]
    assert [result.set for result in qa.predict_many([{"logits": row} for row in np.log(new)])] == expected
