"""`Extraction` as it is used: on recorded objects, a pipeline and a model, and from the command line."""

import json
import pickle
import random
from datetime import date
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field, field_validator

import llmconf
from llmconf import BackendError, Escalation, Extraction, FingerprintError, InputError, LlmconfWarning, Pipeline, Reply
from llmconf.tasks.evaluating import labelled_rows
from tests.extraction.simulated import documents, vouched_and_wrong
from tests.servers.fake import FakeServer, answer, completion, said, token
from tests.support import run, strict_json, write_lines

RNG = np.random.default_rng


class Bill(BaseModel):
    total: float
    day: date = Field(alias="Day")
    tax: float | None = None


def bills(count):
    return [
        {"context": f"On 3 March 2026 you paid ${total}.", "answer": {"total": total, "Day": "2026-03-03"}}
        for total in range(100, 100 + count)
    ]


def read_bill(row):
    """Invents a total, a new one each time, for every seventh bill."""
    assert "answer" not in row
    total = int(row["context"].split("$")[1].rstrip("."))
    return Bill(total=random.random() if total % 7 == 0 else total, Day=date(2026, 3, 3))


@pytest.fixture(scope="module")
def recorded():
    return Extraction().calibrate(documents(RNG(0), 400), 0.1)


def test_a_pipelines_object_comes_back_typed_with_the_invented_field_in_doubt(tmp_path):
    extractor = Extraction(Pipeline(read_bill), schema=Bill, max_samples=3).calibrate(bills(60), 0.05)
    assert "at least 95%" in extractor.guarantee and "have no wrong field outside `doubtful`" in extractor.guarantee
    sure, unsure = (extractor.predict(context=f"On 3 March 2026 you paid ${total}.") for total in (701, 700))
    assert (sure.value, sure.doubtful, sure.escalate) == (Bill(total=701, Day="2026-03-03"), [], False)
    assert sure.to_dict()["value"] == {"total": 701, "Day": "2026-03-03", "tax": None}
    assert unsure.confidences["total"] < 0.5 < unsure.confidences["Day"] and "Day" not in unsure.doubtful

    extractor.save(tmp_path / "bills.json")
    text = "On 3 March 2026 you paid $701."
    assert llmconf.load(tmp_path / "bills.json", Pipeline(read_bill)).predict(text).value == sure.to_dict()["value"]
    assert llmconf.load(tmp_path / "bills.json", Pipeline(read_bill), schema=Bill).predict(text) == sure
    with pytest.raises(FingerprintError, match="schema"):
        llmconf.load(tmp_path / "bills.json", Pipeline(read_bill), schema={"type": "object"})


def test_a_reply_that_is_no_json_or_breaks_the_schema_is_a_failed_draw_and_never_a_value():
    good = {"total": 5, "Day": "2026-03-03"}
    bad = [
        "I cannot read it.",
        '{"total": 5',
        {"total": "five", "Day": "2026-03-03"},
        good | {"Day": "2026-02-30"},
        None,
    ]
    extractor = Extraction(schema=Bill).calibrate([{"samples": [good] * 6, "answer": good}] * 20)
    failed, lone, whole = extractor.predict_many([{"samples": each} for each in (bad, [*bad, good], [good] * 6)])
    assert (failed.value, failed.reason, failed.doubtful) == (None, "unreadable", ["total", "Day", "tax"])
    assert lone.value == whole.value and lone.confidences["total"] < whole.confidences["total"]


@pytest.mark.parametrize(
    ("schema", "reply", "cause"),
    [
        (Bill, "I cannot read it.", "'I cannot read it.' is no JSON object"),
        (Bill, {"total": "five", "Day": "2026-03-03"}, "at total, Input should be a valid number"),
        (Bill.model_json_schema(), {"total": 5, "Day": "3 March"}, "at Day, '3 March' is not a 'date'"),
        (None, [1, 2], "no list of objects"),
    ],
)
def test_if_no_row_gets_an_object_the_error_shows_why(schema, reply, cause):
    with pytest.raises(BackendError, match=f"No row got an object.*row \\d+: .*{cause}"):
        Extraction(schema=schema).calibrate([{"samples": [reply], "answer": {"total": 5}}] * 20)


def test_failed_rows_stay_in_the_calibration_and_are_counted():
    rows = [{"samples": ["no" if at < 5 else {"a": 1}], "answer": {"a": 1}} for at in range(30)]
    with pytest.warns(LlmconfWarning, match="5 of 30 rows got no object"):
        extractor = Extraction().calibrate(rows)
    figures = extractor.evaluate([row | {"context": "new"} for row in rows])
    assert (extractor.n, figures.failed, figures.coverage, figures.accuracy) == (30, 5, 1, 25 / 30)


def test_each_field_takes_the_value_that_most_draws_have(recorded):
    draws = [{"a": 0, "b": 2, "c": 3}, {"a": 1, "b": 0, "c": 3}, {"a": 1, "b": 2, "c": 0}]
    assert recorded.predict(samples=draws).value == {"a": 1, "b": 2, "c": 3}


def test_an_object_with_a_name_and_an_input_is_no_tool_call():
    job = {"name": "resize", "input": {"width": 3}}
    assert Extraction().calibrate([{"samples": [job], "answer": job}] * 20).predict(samples=[job]).value == job


def test_a_rows_own_prediction_is_vouched_for_and_never_replaced():
    rows = [row | {"prediction": row["samples"].pop()} for row in documents(RNG(0), 100)]
    result = Extraction().calibrate(rows, 0.05).predict(prediction={"total": 1}, samples=[{"total": 2, "tax": 7}] * 2)
    assert result.value == {"total": 1} and {"total", "tax"} <= set(result.doubtful)


@pytest.mark.parametrize(
    ("surer", "less_sure"),
    [
        ({"context": "It comes to 1.234,50 EUR."}, {"context": "It comes to 1.234,55 EUR."}),
        ({"logprobs": [{"total": -0.1}] * 3}, {"logprobs": [{"total": -3.0}] * 3}),
        ({"logprobs": [-0.1] * 3}, {"logprobs": [-3.0] * 3}),
        ({"confidences": [0.9] * 3}, {"confidences": [0.2] * 3}),
        ({}, {"samples": [{"total": 1234.5}, {"total": 1234.5}, {"total": 9}]}),
    ],
)
def test_each_kind_of_evidence_moves_the_confidence(recorded, surer, less_sure):
    higher, lower = recorded.predict_many([{"samples": [{"total": 1234.5}] * 3} | row for row in (surer, less_sure)])
    assert higher.confidences["total"] > lower.confidences["total"]


@pytest.mark.parametrize("schema", [None, {"type": "object", "properties": {"a": {}, "b": {}, "c": {"type": "array"}}}])
@pytest.mark.parametrize(("lacking", "path"), [({"b": 2}, "b"), ({"c": [1, 2]}, "c")])
def test_what_every_draw_leaves_out_is_doubtful_if_the_labels_show_that_it_happens(schema, lacking, path):
    drawn = {"a": 1, "c": [1]}
    rows = [{"id": at, "samples": [drawn] * 3, "answer": drawn | lacking} for at in range(30)]
    assert path in Extraction(schema=schema).calibrate(rows).predict(samples=[drawn] * 3).doubtful


class Tagged(BaseModel):
    name: str
    extras: dict[str, int] = Field(default_factory=dict)


class Stamped(BaseModel):
    name: str
    stamps: list[str] = Field(default_factory=lambda: [uuid4().hex])


@pytest.mark.parametrize(("schema", "truth"), [(Tagged, {"extras": {"a": 1}}), (Stamped, {"stamps": []})])
def test_what_a_models_defaults_fill_in_is_judged_too(schema, truth):
    rows = [{"id": at, "samples": [{"name": "x"}], "answer": {"name": "x"} | truth} for at in range(60)]
    figures = Extraction(schema=schema).calibrate(rows[:30]).evaluate(rows[30:])
    assert figures.accuracy == 0 and figures.coverage >= 0.8


class Shouted(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def shout(cls, name):
        return name.upper()


def test_code_is_not_stored_and_must_be_passed_again(tmp_path):
    rows = [{"samples": [{"name": "ab"}, {"name": "Ab"}], "answer": {"name": "aB"}}] * 20
    code = {"schema": Shouted, "compare": {"name": str.startswith}}
    extractor = Extraction(**code).calibrate(rows)
    assert extractor.predict_row(rows[0]).value == Shouted(name="AB") and not extractor.predict_row(rows[0]).escalate
    extractor.save(tmp_path / "saved.json")
    for name in code:
        with pytest.raises(InputError, match=rf"load\(path, {name}="):
            llmconf.load(tmp_path / "saved.json", **code | {name: None}).predict_row(rows[0])
    for copy in (llmconf.load(tmp_path / "saved.json", **code), pickle.loads(pickle.dumps(extractor))):
        assert copy.predict_row(rows[0]) == extractor.predict_row(rows[0])


class Renamed(BaseModel):
    name: str = Field(validation_alias="Name")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tolerance": {"totl": 1}}, "'totl', which no row has"),
        ({"schema": Bill, "unordered": ["parts"]}, "the schema does not have"),
        ({"tolerance": -1}, "0 or more"),
        ({"max_samples": 9}, "no row has more than 3"),
        ({"temperature": 0.5}, "would not be used"),
        ({"schema": {"type": "dict"}}, "no valid JSON schema"),
        ({"schema": {"type": "object", "properties": {"a": {"$ref": "other.json"}}}}, "no part of it"),
        ({"schema": Renamed}, "one alias="),
        ({"schema": Bill, "tools": "shop_calls"}, "their own schemas"),
        ({"model": Pipeline(read_bill), "system": "Be brief."}, "its own prompting"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Extraction(**settings).calibrate(documents(RNG(0), 20))


def test_weights_are_learnt_on_other_rows_than_those_that_set_the_threshold():
    rows = [row | {"context": f"Document {at}"} for at, row in enumerate(documents(RNG(0), 300))]
    before = Extraction().calibrate(rows)
    hashes = [row.short_hash() for row in labelled_rows(before, rows, {})]

    def with_other_labels(part):
        pairs = zip(rows, hashes, strict=True)
        changed = [row | {"answer": row["answer"] | {"total": 0}} if own in part else row for row, own in pairs]
        return Extraction().calibrate(changed)

    setting, tuning = set(before.provenance.row_hashes), set(before.provenance.tuning_hashes)
    assert (len(setting), len(tuning), setting & tuning) == (210, 90, set()) and "learnt" in before.method
    assert with_other_labels(setting).scorer == before.scorer != with_other_labels(tuning).scorer


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"max_false": 2}, "at most 2 wrong fields outside `doubtful`"),
        ({"promise": "false_share"}, "share of wrong fields outside `doubtful`"),
    ],
)
def test_the_other_promises_speak_of_fields(method, words):
    guarantee = Extraction().calibrate(documents(RNG(0), 30), **method).guarantee
    assert words in guarantee and "claim" not in guarantee


def test_evaluate_monitor_and_the_report_agree_with_a_count_by_hand(recorded):
    new = [row | {"id": at} for at, row in enumerate(documents(RNG(1), 200))]
    results = recorded.predict_many(new)
    figures = recorded.evaluate(new)
    missed = [vouched_and_wrong(result, row["answer"]) for result, row in zip(results, new, strict=True)]
    assert 0.8 < figures.coverage == pytest.approx(1 - np.mean(list(map(bool, missed)))) and figures.retention > 0.5
    assert llmconf.monitor(recorded, [each.to_dict() for each in results], new).coverage == figures.coverage

    total = figures.by_field["total"]
    assert total.vouched == np.mean(["total" not in each.doubtful for each in results])
    assert total.error_among_vouched * total.vouched == pytest.approx(np.mean(["total" in keys for keys in missed]))
    assert "vouched for" in repr(figures) and "<td>total</td>" in llmconf.Report(recorded, new[:40]).html


def test_a_gate_counts_a_document_once_and_is_evaluated_by_field():
    gate = Escalation().calibrate(documents(RNG(0), 300), 0.15)
    new = [row | {"id": at} for at, row in enumerate(documents(RNG(1), 150))]
    results = gate.predict_many(new)
    answered = [(each.answer, row["answer"]) for each, row in zip(results, new, strict=True) if not each.escalate]
    wrong = np.mean([{"tax": None} | given != truth for given, truth in answered])
    figures = gate.evaluate(new)
    assert gate.n == 300 and figures.automated > 0.4 and figures.error_among_automated == pytest.approx(wrong)
    assert figures.by_field["total"].vouched == figures.automated
    assert all(each.doubtful for each in results if each.escalate)
    assert llmconf.monitor(gate, [each.to_dict() for each in results], new).coverage == pytest.approx(1 - wrong)


def test_a_gate_over_one_call_to_a_pipeline_takes_its_confidence():
    def confident(row):
        bill = read_bill(row)
        return Reply(bill, confidence=int(bill.total) / 1000)  # 0 for an invented total

    gate = Escalation(Extraction(Pipeline(confident), schema=Bill, max_samples=1)).calibrate(bills(100), 0.05)
    sure, unsure = (gate.predict(f"${total}.") for total in (701, 700))
    assert (sure.answer.total, sure.confidence, unsure.escalate) == (701, 0.701, True)


def test_a_server_is_given_the_schema_and_its_tokens_give_each_field_a_probability():
    def extracting(body):
        if "response_format" not in body:
            return answer(body)
        pieces = {'{"total": ': 1, "100": 0.5, ', "Day": "2026-03-03"': 0.9, "}": 1}
        tokens = [token(text, probability) for text, probability in pieces.items()]
        return completion(*[said("".join(pieces), tokens)] * body.get("n", 1))

    with FakeServer(extracting) as server:
        (record,) = Extraction("openai:adder", base_url=server.url, schema=Bill, max_samples=2).score(bills(1))
        asked = server.bodies[-1]
    assert asked["response_format"]["json_schema"]["schema"] == Bill.model_json_schema()
    assert record["logprobs"][1] == pytest.approx({"total": np.log(0.5), "Day": np.log(0.9)})


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "xlsx"])
def test_the_command_line_reads_objects_from_any_kind_of_file(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        row | {"id": at, "context": f"Paid {row['answer']['total']}"} for at, row in enumerate(documents(RNG(0), 60))
    ]
    if suffix == "jsonl":
        write_lines(tmp_path / "rows.jsonl", rows)
    else:
        getattr(pd.DataFrame(rows), "to_excel" if suffix == "xlsx" else f"to_{suffix}")(f"rows.{suffix}", index=False)
    schema = {"properties": {"total": {"type": "number"}, "tax": {"type": ["number", "null"]}, "parts": {}}}
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    settings = "--schema schema.json --tolerance 0.5 --unordered parts"
    run(f"calibrate extraction rows.{suffix} {settings} --alpha 0.2 -o saved.json")
    found = [strict_json(line) for line in run(f"predict saved.json rows.{suffix}").stdout.splitlines()]
    expected = Extraction(schema=schema, tolerance=0.5, unordered=["parts"]).calibrate(rows, 0.2).predict_many(rows)
    assert [set(each["doubtful"]) for each in found] == [set(each.doubtful) for each in expected]


def test_the_command_line_makes_a_gate_with_a_tolerance(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", [{"samples": [{"a": at + 0.5}], "answer": {"a": at}} for at in range(40)])
    summary = run("calibrate escalation rows.jsonl --over extraction --tolerance 0.5 -o gate.json --json").stdout
    assert json.loads(summary)["expected_automation"] == 1
