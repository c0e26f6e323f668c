"""A router under retries, deadlines, kills and a full disk."""

import asyncio
import json
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel

import llmconf
from llmconf import Escalation, InputError, MultipleChoice, ReviewQueue, Router, Ticket
from llmconf.errors import StorageError
from llmconf.routing import IdConflictError
from llmconf.storage import databases
from tests.server.serving import until
from tests.servers.fake import DRIP, FakeServer, error, prompt_of
from tests.support import SMOL, Adder, claimed, rated, sampled, sums, write_lines

RNG = np.random.default_rng
GATE = Escalation().calibrate(rated(RNG(0), 400), 0.2)
SURE, UNSURE = {"confidence": 0.999, "prediction": "x"}, {"confidence": 0.01, "prediction": "x"}
OPTIONS = ["w", "x"]


class Invoice(BaseModel):
    total: int


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def stored_router(task=GATE, handler=None, **settings):
    queue = ReviewQueue("queue.sqlite", audit=0)
    return Router(task, handler or queue, queue=queue if handler else None, log="log.jsonl", **settings)


def log_lines():
    return [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]


def test_a_retry_gets_the_same_decision_and_ticket_also_from_another_calibration():
    router = stored_router()
    first = [router.route(id="a", **UNSURE), router.route(id=7, **SURE)]
    with pytest.warns(llmconf.LlmconfWarning):
        stricter = GATE.at(0.001)
    router.take_up(stricter)
    for later in (router, stored_router(stricter)):
        again = [later.route(id="a", **UNSURE), later.route(id=7, **SURE)]
        assert again == first and [each.retried for each in first + again] == [False, False, True, True]
        with pytest.raises(IdConflictError, match="'7' was routed before"):
            later.route(id="7", **UNSURE)
    assert [line["ticket"] for line in log_lines()] == [each.to_dict()["ticket"] for each in first] == [1, None]
    assert router.route(id="new", **SURE).escalate


def objects(rng, n):
    return [{"samples": [{"total": 1}] * 3, "answer": {"total": 1}} for _ in range(n)]


@pytest.mark.parametrize(
    ("task", "draw", "limits"),
    [
        (MultipleChoice(), lambda rng, n: [{"probs": [0.4, 0.6], "answer": "AB"[at % 2]} for at in range(n)], {}),
        (llmconf.Sampling(), sampled, {}),
        (llmconf.ClaimFilter(), claimed, {"min_retention": 0.9}),
        (llmconf.Extraction(schema=Invoice), objects, {}),
        (
            llmconf.Regression(),
            lambda rng, n: [{"prediction": 0, "y": y} for y in rng.normal(size=n)],
            {"max_width": 1},
        ),
    ],
)
def test_after_a_restart_every_tasks_decision_comes_back_whole(task, draw, limits):
    calibrated = task.calibrate(draw(RNG(0), 60), 0.3)
    rows = [row | {"id": at} for at, row in enumerate(draw(RNG(1), 6))]
    first = stored_router(calibrated, **limits).route_many(rows)
    again = stored_router(calibrated, **limits).route_many(rows)
    assert again == first and all(each.retried and each.prediction for each in again)


@pytest.mark.parametrize("reply", ["y", Ticket("T-1"), None])
def test_a_handler_is_called_once_for_retries_that_overlap_and_again_after_it_failed(reply):
    calls = []

    def handler(decision):
        calls.append(decision.ticket)
        time.sleep(0.02)
        if len(calls) == 1:
            raise ConnectionError
        return reply

    router = stored_router(handler=handler)
    with pytest.raises(ConnectionError):
        router.route(id=1, **UNSURE)
    with ThreadPoolExecutor(4) as pool:
        decisions = list(pool.map(lambda _: router.route(id=1, **UNSURE), range(4)))
    decisions.append(stored_router(handler=handler).route(id=1, **UNSURE))
    assert calls == [Ticket(1)] * 2 and all(each == decisions[0] for each in decisions)
    assert (decisions[0].answer, decisions[0].ticket) == {"y": ("y", None), None: (None, Ticket(1))}.get(
        reply, (None, reply)
    )


def test_without_a_queue_retries_are_remembered_in_memory():
    tickets = iter(range(9))
    router = Router(GATE, lambda decision: Ticket(next(tickets)))
    assert [router.route(id=name, **UNSURE).ticket.id for name in ("a", "b", "a", None, None)] == [0, 1, 0, 2, 3]


def test_a_bad_row_of_a_batch_spoils_no_other():
    router = stored_router()
    rows = [{"id": 1, **UNSURE}, {"id": 1, **UNSURE}, {"id": 1, **SURE}, {"confidence": "high"}, "text", SURE]
    first, twin, conflict, unreadable, no_dict, last = router.route_many(rows, return_errors=True)
    assert first == twin and last.answer == "x" and isinstance(conflict, IdConflictError)
    assert isinstance(unreadable, InputError) and isinstance(no_dict, InputError)
    assert (len(log_lines()), router.queue.counts()["open_escalations"]) == (2, 1)
    with pytest.raises(InputError, match="confidence"):
        router.route_many(rows[3:4])
    odd = [{"id": [1]}, {"episode": {}, "step": 0}, {"id": 2, "extra": {1: 1, "a": 1}}, {"id": 3, "audited": "?"}]
    *refused, accepted = router.route_many([row | UNSURE for row in odd], return_errors=True)
    assert all(isinstance(result, InputError) for result in refused) and accepted.pending
    assert llmconf.monitor(GATE, "log.jsonl").decisions == 3


def test_a_batch_takes_one_pass_of_the_model_and_decides_as_single_rows_do():
    model = Adder(cache=False)
    qa = MultipleChoice(model).calibrate(sums(20), 0.4, tune=False)
    rows = [{"id": at, "question": row["question"], "choices": row["choices"]} for at, row in enumerate(sums(12, 99))]
    alone = [Router(qa, bool).route(**row) for row in rows]
    passes = []
    compute = model.compute
    model.compute = lambda requests: passes.append(len(requests)) or compute(requests)
    assert Router(qa, bool).route_many(rows) == alone and len(passes) <= 2


def test_the_queue_and_the_log_stay_where_they_were_when_the_folder_changes(folder, monkeypatch):
    router = stored_router()
    router.route(**UNSURE)
    (folder / "other").mkdir()
    monkeypatch.chdir(folder / "other")
    assert [each.route(**UNSURE).ticket.id for each in (router, pickle.loads(pickle.dumps(router)))] == [2, 3]
    assert not list((folder / "other").iterdir())


def test_a_copy_of_the_file_alone_is_soon_whole_and_a_removed_queue_starts_anew(monkeypatch):
    monkeypatch.setattr(databases, "_SECONDS_UNTIL_CHECKPOINT", 0.01)
    router = stored_router()
    router.route_many([UNSURE] * 3)
    for attempt in range(1200):
        time.sleep(0.05)
        with suppress(StorageError):  # copied in the middle of a checkpoint
            if copied := ReviewQueue(shutil.copy("queue.sqlite", f"{attempt}.sqlite")).open_items():
                break
    assert len(copied) == 3
    Path("queue.sqlite").unlink()
    assert [each.route(**UNSURE).ticket.id for each in (stored_router(), router)] == [1, 2]


@contextmanager
def disk_full_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("logged", "room"), [(400_000, 405_000), (0, 40_000)], ids=["log", "queue"])
def test_a_full_disk_acknowledges_nothing_and_tears_nothing(logged, room):
    router = stored_router()
    router.route(id="first", question="?" * logged, **SURE)
    rows = [{"id": at, "question": "?" * 3000, **(UNSURE if at else SURE)} for at in range(9)]
    with disk_full_at(room):
        results = router.route_many(rows, return_errors=True)
    assert all(isinstance(result, StorageError) for result in results)
    assert (len(log_lines()), router.queue.open_items()) == (1, [])
    assert [each.ticket and each.ticket.id for each in router.route_many(rows)] == [None, *range(1, 9)]
    assert llmconf.monitor(GATE, "log.jsonl").decisions == 10


WORKER = """
import itertools, llmconf
router = llmconf.Router(llmconf.load("gate.json"), llmconf.ReviewQueue("queue.sqlite", audit=0), log="log.jsonl")
for start in itertools.count(0, 5):
    for decision in router.route_many([{"id": at, "confidence": 0.01} for at in range(start, start + 10)]):
        print(decision.input["id"], decision.ticket.id, flush=True)
"""


def test_workers_that_retry_each_other_and_are_killed_lose_and_double_nothing():
    GATE.save("gate.json")
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    told = [worker.stdout.readline() for _ in range(100) for worker in workers]
    for worker in workers:
        worker.send_signal(signal.SIGKILL)
    for worker in workers:
        with worker:
            told += [line for line in worker.stdout if line.endswith("\n")]
    acknowledged = {tuple(map(int, line.split())) for line in told}
    queued = [(item.input["id"], item.id) for item in ReviewQueue("queue.sqlite").open_items()]
    assert acknowledged <= set(queued) and max(Counter(name for name, _ in queued).values()) == 1
    stored_router().route_many([{"id": at, "confidence": 0.01} for at in range(len(queued) + 20)])
    assert llmconf.monitor(GATE, "log.jsonl").decisions == len(queued) + 20


@pytest.fixture
def served():
    with FakeServer() as server:
        task = MultipleChoice("openai:adder", base_url=server.url, concurrency=64)
        yield server, task.calibrate(sums(12), 0.3, tune=False)


def timed(work):
    start = time.monotonic()
    return work(), time.monotonic() - start


@pytest.mark.parametrize("fault", [error(503), DRIP])
def test_the_deadline_ends_an_outage_and_a_reply_that_drips_and_the_calls_stop(served, fault):
    server, qa = served
    router = stored_router(qa, deadline=1.5)  # which the quick row meets on a slow machine too
    server.behaviour = lambda body: "Slow" in prompt_of(body) and fault
    (slow, quick), seconds = timed(
        lambda: router.route_many([{"question": q, "choices": OPTIONS} for q in ("Slow", "?")])
    )
    assert slow.reason in ("timeout", "backend_error") and slow.candidates == OPTIONS and slow.pending
    assert quick.prediction and seconds < 8  # a reply drips for 10 s
    until(lambda: not server.active, seconds=4)
    calls = len(server.bodies)
    time.sleep(0.5)
    assert (len(server.bodies), server.active) == (calls, 0)


def test_the_deadline_is_in_the_guarantee_and_its_share_in_the_monitor(served):
    server, qa = served
    assert Router(qa, print).deadline == 10 and "over 10 s is escalated" in Router(qa, print).guarantee
    assert "timeouts" not in Router(qa, print, deadline=None).guarantee + Router(GATE, print).guarantee
    router = stored_router(qa, deadline=50)
    row = {"question": "Why?", "choices": OPTIONS}
    router.route_many([row] * 3)
    calls = len(server.bodies)
    assert router.route_many([row], waited=60)[0].reason == "timeout" and len(server.bodies) == calls
    result = llmconf.monitor(qa, "log.jsonl")
    assert result.timed_out == 0.25 and sum(period.timed_out * period.rows for period in result.timeline) == 1
    assert "1 of 4 rows (25.0%) timed out" in repr(result)
    for bad in (0, -1, "soon", True, float("nan")):
        with pytest.raises(InputError, match="deadline"):
            Router(qa, print, deadline=bad)


def test_a_backends_timeout_ends_a_reply_that_drips():
    with FakeServer() as server:
        task = MultipleChoice("openai:adder", base_url=server.url, timeout=1.5, retries=0)
        task.score(sums(1))
        server.behaviour = lambda body: DRIP
        with pytest.raises(llmconf.BackendError, match="a timeout"):
            task.score(sums(1, 5))


@pytest.mark.parametrize(("deadline", "pause"), [(None, 3600), (30, 60)])
def test_a_long_retry_after_holds_up_no_later_request(served, deadline, pause):
    server, qa = served
    router = Router(qa, lambda decision: None, deadline=deadline)
    server.behaviour = lambda body: "First" in prompt_of(body) and error(429, headers={"retry-after": str(pause)})
    (first, second), seconds = timed(lambda: [router.route(asked, OPTIONS) for asked in ("First", "Second")])
    assert first.reason == "backend_error" and second.prediction and seconds < 25


def test_ctrl_c_ends_a_run_at_once_while_replies_drip(served):
    server, _ = served
    server.behaviour = lambda body: "plus 7" in prompt_of(body) and DRIP
    write_lines(Path("rows.jsonl"), sums(20, 50))
    command = [sys.executable, "-m", "llmconf", "score", "choice", "rows.jsonl", "-o", "scores.jsonl"]
    with subprocess.Popen(
        [*command, "--model", "openai:adder", "--base-url", server.url],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while server.active < 8 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert b"Aborted" in process.communicate(timeout=8)[1]  # each reply drips for 10 s


def test_an_empty_or_over_long_message_escalates_with_its_options(served):
    server, qa = served
    server.behaviour = lambda body: "Long" in prompt_of(body) and error(400, code="context_length_exceeded")
    router = stored_router(qa)
    asked = [{"question": ""}, {"question": " \n"}, {"messages": []}, {"question": "Long"}]
    decisions = [router.route(choices=OPTIONS, **row) for row in asked]
    assert [each.reason for each in decisions] == ["empty", "empty", "empty", "too_long"]
    assert [item.options for item in router.queue.open_items()] == [OPTIONS] * 4
    with pytest.raises(InputError, match="option"):
        router.route("Why?", ["only one"])


def test_asyncio_reaches_the_backends_concurrency_and_that_of_handlers(served):
    server, qa = served
    everyone = threading.Barrier(64, timeout=90)
    with pytest.warns(llmconf.LlmconfWarning):
        escalating_all = qa.at(0.01)
    router = Router(escalating_all, lambda decision: everyone.wait() + 1, deadline=None)
    server.gate = threading.Barrier(64, timeout=90)

    async def route_all():
        return await asyncio.gather(*(router.aroute(f"Question {at}", OPTIONS) for at in range(64)))

    assert sorted(decision.answer for decision in asyncio.run(route_all())) == list(range(1, 65))
    assert server.most_active == 64


@pytest.mark.model
def test_a_real_model_decides_a_batch_around_its_empty_and_over_long_rows():
    task = MultipleChoice(SMOL, choices=["delivery", "refund"], max_length=200, readouts=["letter"])
    labelled = [{"question": f"Where is parcel {at}?", "answer": "delivery"} for at in range(6)]
    qa = task.calibrate(labelled, 0.3, tune=False)
    asked = ["Where is it?", "", "word " * 400, "My money back!"]
    decisions = stored_router(qa, deadline=600).route_many([{"question": text} for text in asked])
    assert [each.reason for each in decisions[1:3]] == ["empty", "too_long"]
    for at in (0, 3):
        assert decisions[at].prediction.probs == pytest.approx(qa.predict(asked[at]).probs, abs=1e-4)


def test_an_escalation_is_synced_before_it_is_given_out_and_an_answer_is_not(monkeypatch):
    router = stored_router()
    open_at_each_sync = []
    monkeypatch.setattr(router.queue, "sync", lambda: open_at_each_sync.append(len(router.queue.open_items())))
    router.route(**SURE)
    router.route(**UNSURE)
    router.route_many([SURE, UNSURE, UNSURE])
    router.route_many([UNSURE], sync=False)
    assert open_at_each_sync == [1, 3]


def test_a_retry_gets_its_first_decision_from_a_calibration_that_would_refuse_the_row():
    first = stored_router().route(id=1, **UNSURE)
    teams = [row | {"team": "a"} for row in rated(RNG(0), 400)]
    router = stored_router(Escalation().calibrate(teams, 0.2, group_by="team"))
    assert router.route(id=1, **UNSURE) == first
    with pytest.raises(InputError, match="team"):
        router.route(id=2, **UNSURE)


def test_a_local_model_keeps_its_thread_and_never_begins_a_row_whose_time_ran_out(monkeypatch):
    model = Adder(cache=False)
    qa = MultipleChoice(model, readouts=["text"]).calibrate(sums(20), 0.2, tune=False)
    compute, may_answer, threads = model.compute, threading.Event(), []

    def held_up(requests):
        threads.append(threading.current_thread())
        may_answer.wait(60)
        return compute(requests)

    monkeypatch.setattr(model, "compute", held_up)
    monkeypatch.setattr("llmconf.backends.threads._IDLE_SECONDS", 60)
    router = Router(qa, lambda decision: None, deadline=60)
    row = {name: sums(1)[0][name] for name in ("question", "choices")}
    with ThreadPoolExecutor(1) as caller:
        first = caller.submit(router.route, **row)
        until(lambda: threads)
        assert router.route_many([row], waited=59.9)[0].reason == "timeout"
        may_answer.set()
        assert first.result().error is None
    router.route(**row)
    assert threads == [threads[0]] * 2


def test_a_list_with_an_id_that_is_taken_stores_none_of_its_rows():
    router = stored_router()
    router.route(id=1, **SURE)
    with pytest.raises(IdConflictError):
        router.route_many([UNSURE | {"id": 2}, UNSURE | {"id": 1}])
    assert not router.queue.open_items()
