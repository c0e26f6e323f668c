"""The routes that programs call, on a real server."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import llmconf
from llmconf import BackendError, Escalation, Extraction, MultipleChoice, Pipeline, Regression, ReviewQueue
from llmconf.backends import ScriptedBackend
from llmconf.errors import StorageError
from llmconf.storage.documents import as_stored
from tests.server.serving import gate, serving, until
from tests.support import SMOL, strict_json
from tests.test_one_loss import CASES

RNG = np.random.default_rng
INTENTS = {"refund": {"refund": 0.9, "cancel": 0.1}, "cancel": {"cancel": 0.9, "refund": 0.1}}
MESSAGES = [{"question": f"I want to {intent} {at}", "answer": intent} for at in range(20) for intent in INTENTS]
SURE, UNSURE = {"confidence": 0.999, "prediction": "refund"}, {"confidence": 0.1, "prediction": "cancel"}


def invoices(rng, n):
    totals = [[7, 7, 7] if rng.random() < 0.7 else rng.integers(6, 9, 3).tolist() for _ in range(n)]
    return [{"samples": [{"total": total} for total in drawn], "answer": {"total": 7}} for drawn in totals]


TASKS = {name: CASES[name] for name in ("options", "answers", "claims", "intervals", "gate", "cascade")}
TASKS["objects"] = (Extraction(), invoices, {})


def samples_of(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def at_once(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(function, arguments))


@pytest.mark.parametrize(("task", "rows_of", "method"), TASKS.values(), ids=TASKS)
def test_every_task_replies_as_python_does_and_as_its_schema_says(task, rows_of, method, tmp_path):
    calibrated = task.calibrate(rows_of(RNG(0), 200), 0.25, **method)
    rows = as_stored(rows_of(RNG(1), 70))
    with serving(calibrated, tmp_path, queue=ReviewQueue(tmp_path / "queue.db")) as client:
        predicted = strict_json(client.post("/v1/predict", json=rows).text)
        alone = client.post("/v1/predict", json=rows[5]).json()
        routed = [client.post("/v1/route", json=row).json() for row in rows[:8]]
        document = client.get("/openapi.json").json()
    assert predicted == as_stored([each.to_dict() for each in calibrated.predict_many(rows)])
    assert alone == predicted[5] | {"id": 0}
    in_python = llmconf.Router(calibrated, lambda decision: None).route_many(rows[:8])
    assert [(each["answer"], each["reason"]) for each in routed] == [
        (as_stored(each.answer), each.reason) for each in in_python
    ]
    assert all((each["ticket"] is not None) == each["escalate"] and each["id"] for each in routed)

    def schema(path, *steps):
        part = document["paths"][path]["post"]
        for step in (*steps, "content", "application/json", "schema"):
            part = part[step]
        return jsonschema.Draft202012Validator(part | {"components": document["components"]})

    schema("/v1/predict", "requestBody").validate(rows[:3])
    schema("/v1/predict", "responses", "200").validate(predicted[:8])
    assert not schema("/v1/predict", "responses", "200").is_valid(alone | {"escalate": "no"})
    for each in routed:
        schema("/v1/route", "responses", "200").validate(each)


def test_a_guard_says_whether_the_call_may_proceed(tmp_path):
    rows = [
        row | {"probs": list(INTENTS[row["answer"]].values()), "choices": list(INTENTS[row["answer"]])}
        for row in MESSAGES
    ]
    guard = Escalation().calibrate([row | {"proposed": row["answer"]} for row in rows], 0.2)
    with serving(guard, tmp_path) as client:
        replies = [client.post("/v1/route", json=rows[0] | {"proposed": tool}).json() for tool in INTENTS]
        assert [(each["proceed"], each["reason"]) for each in replies] == [(True, None), (False, "disagrees")]
        assert "proposed" in client.get("/openapi.json").json()["components"]["schemas"]["Row"]["properties"]


def test_an_infinite_interval_is_strict_json(tmp_path):
    with pytest.warns(llmconf.LlmconfWarning):
        calibrated = Regression().calibrate([{"prediction": 0, "y": 1}] * 3)
    with serving(calibrated, tmp_path) as client:
        assert strict_json(client.post("/v1/route", json={"prediction": 2}).text)["upper"] == "Infinity"


def test_a_ticket_from_escalation_to_answer_and_its_retries(tmp_path):
    queue = ReviewQueue(tmp_path / "queue.db", audit=0)
    with serving(gate(), tmp_path, queue=queue, choices=["refund", "cancel"]) as client:
        replies = at_once(lambda _: client.post("/v1/route", json=UNSURE | {"id": "a"}).json(), range(8))
        assert replies == [replies[0]] * 8 and queue.counts()["open_escalations"] == 1
        assert client.post("/v1/route", json=SURE | {"id": "a"}).status_code == 409
        assert client.post("/v1/route", json=SURE).json()["answer"] == "refund"
        path = f"/v1/tickets/{replies[0]['ticket']}"
        waiting = {"ticket": 1, "id": "a", "open": True, "answer": None, "correct": None, "reviewer": None}
        assert client.get(path).json() == waiting
        queue.resolve(1, "refund", "first")
        reviewed = {"open": False, "answer": "refund", "correct": False, "reviewer": "first"}
        assert client.get(path).json() == waiting | reviewed
        assert [client.get(f"/v1/tickets/{ticket}").status_code for ticket in (2, 10**30, "x")] == [404, 404, 422]
        assert client.get("/overview").json()["automated"] == 0.5
        samples = samples_of(client)
    assert samples["llmconf_retries_total",] == 7 and samples["llmconf_open_escalations",] == 0
    assert samples["llmconf_decisions_total", "automatic"] == samples["llmconf_decisions_total", "low_confidence"] == 1
    assert samples["llmconf_request_seconds_count", "/v1/tickets/{ticket}", "404"] == 2


def test_outcomes_reach_the_monitor_and_raise_its_alarm(tmp_path):
    with serving(gate(), tmp_path, log=tmp_path / "log.jsonl") as client:
        for name in range(30):
            client.post("/v1/route", json=SURE | {"id": name})
            outcome = {"id": name, "truth": "refund" if name < 6 else "cancel", "audited": True}
            assert client.post("/v1/outcomes", json=outcome).json() == {"id": name}
        assert client.post("/v1/outcomes", json={"id": "never", "truth": "refund"}).status_code == 404
        assert [client.post("/v1/outcomes", json=body).status_code for body in ({"id": 1}, {}, [])] == [422] * 3
        overview = until(lambda: (found := client.get("/overview").json())["error"] and found)
        assert overview["monitor"]["status"] == "alarm" and overview["error"]["share"] == pytest.approx(0.8)
        assert (overview["decisions"], overview["automated"]) == (30, 1) and samples_of(client)[
            "llmconf_monitor_alarm",
        ]


def test_no_reply_tells_where_the_servers_files_are(tmp_path):
    log = tmp_path / "log.jsonl"
    llmconf.Router(gate(), lambda decision: None, log=log).route_many([UNSURE] * 100)
    with serving(gate(), tmp_path, log=log) as client:
        assert until(lambda: client.get("/overview").json()["monitor"]["drift"]).startswith("by log.jsonl, line")
        (tmp_path / "served.json").unlink()
        assert until(lambda: client.get("/overview").json()["refused_file"]).startswith("served.json")
        log.write_text(log.read_text() + "junk\n")
        until(lambda: client.get("/overview").json()["monitor"]["explanation"].startswith("log.jsonl, line 101"))
        log.unlink()
        log.mkdir()
        assert client.post("/v1/route", json=SURE).json()["error"].startswith("Cannot write the log log.jsonl:")


def test_bad_requests_say_why_and_spoil_no_other(tmp_path):
    bodies = {
        b'{"confidence": 0.9': (400, "not JSON"),
        b"": (400, "not JSON"),
        '{"question": "café"}'.encode("cp1252"): (400, "UTF-8"),
        b"[" * 5000: (400, "not JSON"),
        b"7": (422, "JSON object"),
        b'{"confidance": 0.9}': (422, "Did you mean 'confidence'"),
        b'{"confidence": "high"}': (422, "high"),
        b'{"question": "Why?"}': (422, "confidence"),
        b'{"self": 1, "confidence": 0.9}': (422, "self"),
        b"\xef\xbb\xbf" + json.dumps(SURE).encode(): (200, '"answer": "refund"'),
        b'{"confidence": null, "prediction": "a"}': (200, '"escalate": true'),
    }
    with serving(gate(), tmp_path, log=tmp_path / "log.jsonl") as client:
        replies = at_once(lambda body: client.post("/v1/route", content=body), list(bodies))
        for reply, (status, words) in zip(replies, bodies.values(), strict=True):
            assert reply.status_code == status and words in reply.text, reply.text
        assert client.post("/v1/predict", json=[SURE, {}]).json()["error"].startswith("Row 2 of the list")
        assert client.post("/v1/predict", json=[]).json() == []
        assert "--queue" in client.get("/v1/tickets/1").json()["error"]
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) == 2


class Slow(ScriptedBackend):
    """Stands for a local model: it takes a while for a batch, whatever its size."""

    seconds, failure = 0.0, None
    released = None  # an event that it waits for

    def compute(self, requests):
        self.batches = [*getattr(self, "batches", ()), len(requests)]
        time.sleep(self.seconds)
        if self.released:
            self.released.wait(60)
        if self.failure:
            raise self.failure
        yield from super().compute(requests)


def on_a_model(model, folder, **settings):
    calibrated = MultipleChoice(model, choices=list(INTENTS)).calibrate(MESSAGES)
    return serving(calibrated, folder, load=lambda path: llmconf.load(path, model), **settings)


def test_concurrent_requests_share_batches_and_each_gets_its_own_answer(tmp_path):
    with on_a_model(model := Slow(INTENTS), tmp_path, deadline=60) as client:
        model.seconds, model.batches = 0.3, []
        rows = [*MESSAGES[:15], {"question": " ", "answer": None}]
        replies = at_once(lambda row: client.post("/v1/route", json=row["question"]).json(), rows)
    assert [each["answer"] for each in replies] == [row["answer"] for row in rows] and replies[-1]["reason"] == "empty"
    assert max(model.batches) >= 4


@pytest.mark.parametrize(
    ("failure", "deadline", "reason"), [(None, 0.5, "timeout"), (BackendError("lost"), 60, "backend_error")]
)
def test_a_model_that_hangs_or_fails_gives_no_automatic_answer(failure, deadline, reason, tmp_path):
    with on_a_model(model := Slow(INTENTS), tmp_path, deadline=deadline) as client:
        model.failure, model.released = failure, threading.Event()
        if failure:
            model.released.set()
        replies = at_once(lambda row: client.post("/v1/route", json=row["question"]).json(), MESSAGES[:12])
        assert {(each["answer"], each["reason"]) for each in replies} == {(None, reason)}
        assert client.post("/v1/predict", json="refund").status_code == 503
        model.failure = None
        model.released.set()
        until(lambda: client.post("/v1/route", json="refund").json()["answer"] == "refund")


def test_calls_to_a_pipeline_overlap(tmp_path):
    together = threading.Barrier(1)

    def answer(row):
        together.wait(20)
        return llmconf.Reply(row["question"].split()[3], confidence=0.9)

    pipeline = Pipeline(answer, version="1")
    calibrated = Escalation(pipeline).calibrate(MESSAGES, 0.2)
    together = threading.Barrier(6)
    with serving(calibrated, tmp_path, load=lambda path: llmconf.load(path, pipeline)) as client:
        replies = at_once(lambda row: client.post("/v1/route", json=row["question"]).json(), MESSAGES[:6])
    assert [each["answer"] for each in replies] == [row["answer"] for row in MESSAGES[:6]]


def test_a_new_file_is_taken_up_under_load_and_a_bad_one_is_not(tmp_path):
    path, stop = tmp_path / "served.json", threading.Event()
    with serving(gate(), tmp_path, queue=ReviewQueue(tmp_path / "queue.db")) as client, ThreadPoolExecutor() as threads:

        def keep_asking():
            replies = []
            while not stop.wait(0.02):
                replies.append(client.post("/v1/route", json=SURE))
            return replies

        def refusal():
            return client.get("/overview").json()["refused_file"] or ""

        first = client.post("/v1/route", json=UNSURE | {"id": "early"}).json()
        load = threads.submit(keep_asking)
        try:
            path.write_text(path.read_text()[:500])
            until(lambda: "cut off" in refusal())
            Regression().calibrate([{"prediction": 0, "y": y} for y in range(30)]).save(path)
            until(lambda: "for the task regression" in refusal())
            health = {"status": "ok", "task": "escalation", "calibration_id": gate().calibration_id}
            assert client.get("/health").json() == health | {"file_refused": True}
            gate(0.2).save(path)
            until(lambda: client.post("/v1/predict", json=SURE).json()["calibration_id"] == gate(0.2).calibration_id)
            until(lambda: not refusal())
        finally:
            stop.set()
        assert {reply.json()["answer"] for reply in load.result()} == {"refund"}
        assert client.post("/v1/route", json=SURE).json()["calibration_id"] == gate(0.2).calibration_id
        assert client.post("/v1/route", json=UNSURE | {"id": "early"}).json() == first
        assert client.get("/openapi.json").json()["info"]["description"] == gate(0.2).guarantee


@pytest.mark.model
def test_a_real_model_answers_concurrent_requests_as_it_does_alone(tmp_path):
    rows = llmconf.read_rows("world_facts")[:28]
    calibrated = MultipleChoice(SMOL, readouts=["letter"]).calibrate(rows[:20], 0.2, tune=False)
    with serving(calibrated, tmp_path, deadline=None) as client:
        replies = at_once(lambda row: client.post("/v1/route", json=row).json(), rows[20:])
        samples = samples_of(client)
    for reply, expected in zip(replies, calibrated.predict_many(rows[20:]), strict=True):
        assert reply["set"] == expected.set and reply["probs"] == pytest.approx(expected.probs, abs=1e-3)
    assert samples["llmconf_batch_rows_count",] < samples["llmconf_batch_rows_sum",] == 8


def test_only_an_escalation_waits_for_the_disk_and_it_gets_no_ticket_if_that_fails(tmp_path, monkeypatch):
    queue = ReviewQueue(tmp_path / "queue.db", audit=0)
    is_syncing, may_end = threading.Event(), threading.Event()

    def failing_sync():
        is_syncing.set()
        may_end.wait(60)
        raise StorageError("The disk has failed.")

    monkeypatch.setattr(queue, "sync", failing_sync)
    with serving(gate(), tmp_path, queue=queue) as client, ThreadPoolExecutor(1) as thread:
        unsure = thread.submit(client.post, "/v1/route", json=UNSURE | {"id": 1})
        assert is_syncing.wait(60)
        assert client.post("/v1/route", json=SURE).json()["answer"] == "refund"
        assert not unsure.done()
        may_end.set()
        assert unsure.result().status_code == 503
        assert client.post("/v1/route", json=UNSURE | {"id": 1}).status_code == 503, "a retry waits for it too"
        monkeypatch.undo()
        assert client.post("/v1/route", json=UNSURE | {"id": 1}).json()["ticket"] == 1


def test_predicting_keeps_no_id_and_leaves_it_free_for_routing(tmp_path):
    rows = [SURE | {"id": 1}, UNSURE | {"id": 1}]
    with serving(gate(), tmp_path, queue=ReviewQueue(tmp_path / "queue.db")) as client:
        assert [client.post("/v1/predict", json=row).json()["escalate"] for row in rows] == [False, True]
        assert [each["escalate"] for each in client.post("/v1/predict", json=rows).json()] == [False, True]
        assert client.post("/v1/route", json=rows[1]).json()["ticket"] == 1
