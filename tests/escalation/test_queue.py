import signal
import stat
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import llmconf
from llmconf import ClaimFilter, Escalation, InputError, LlmconfWarning, MultipleChoice, ReviewQueue, Router, Ticket
from llmconf.data.tables import read_table
from llmconf.tasks.episodes import WHOLE_EPISODE
from tests.support import claimed, rated, run

QA = MultipleChoice().calibrate([{"probs": [0.3, 0.7], "answer": "AB"[n % 2]} for n in range(20)])
SURE, UNSURE = {"choices": ["x", "y"], "probs": [0.9, 0.1]}, {"choices": ["x", "y"], "probs": [0.5, 0.5]}
WORKER = """
import os, signal, sys, llmconf
queue = llmconf.ReviewQueue("queue.sqlite", audit=0)
def handler(decision):
    if decision.input["id"] == 19:
        os.kill(os.getpid(), signal.SIGKILL)
router = llmconf.Router(llmconf.load("qa.json"), handler, queue=queue, log="log.jsonl")
for at in range(99):
    router.route("Why?" * 3000, probs=[0.5, 0.5], id=at)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_an_escalation_waits_as_a_ticket_until_it_is_reviewed(folder):
    queue = ReviewQueue("queue.sqlite", audit=0)
    router = Router(QA, queue)
    assert not router.route("Sure?", **SURE).pending
    decision = router.route("Why\x1b[31m?", **UNSURE)
    assert (decision.pending, decision.answer, queue.get(decision.ticket).open) == (True, None, True)
    assert stat.S_IMODE((folder / "queue.sqlite").stat().st_mode) == 0o600
    assert "ambiguous" in run("review queue.sqlite --list").stdout
    told = run("review queue.sqlite", typed="z\nb\n").stderr
    assert "'z' is none of" in told and "\x1b" not in told and queue.get(decision.ticket).answer == "y"
    assert "reviewed already" in run("review queue.sqlite --resolve 1 x", 1).stderr


def test_a_handler_that_raises_loses_nothing_and_one_that_answers_is_no_label():
    queue = ReviewQueue("queue.sqlite", audit=0)
    with pytest.raises(ZeroDivisionError):
        Router(QA, lambda decision: 1 / 0, queue=queue).route(**UNSURE)
    assert Router(QA, lambda decision: "y", queue=queue).route(**UNSURE).answer == "y"
    assert Router(QA, lambda decision: Ticket("T-1"), queue=queue).route(**UNSURE).ticket.id == "T-1"
    queue.audit = 1
    Router(QA, lambda decision: "y", queue=queue).route(**UNSURE)
    assert [item.id for item in queue.open_items()] == [1, 3, 4] and queue.audited_rows() == []


def test_processes_that_are_killed_in_the_handler_lose_and_double_no_item_and_no_log_line():
    QA.save("qa.json")
    workers = [subprocess.Popen([sys.executable, "-c", WORKER]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [-signal.SIGKILL] * 3
    queued = [item.input["id"] for item in ReviewQueue("queue.sqlite").open_items()]
    assert sorted(queued) == sorted(row["id"] for row in read_table("log.jsonl").rows) == list(range(20))


def test_reviewers_never_get_the_same_item():
    router = Router(QA, ReviewQueue("queue.sqlite"))
    for _ in range(24):
        router.route(**UNSURE)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: ReviewQueue("queue.sqlite").take().id, range(24))) == list(range(1, 25))
    assert ReviewQueue("queue.sqlite").take() is None


def test_only_a_complete_run_of_audits_can_calibrate():
    queue = ReviewQueue("queue.sqlite", audit=1)
    for at in range(12):
        Router(QA, queue).route(f"Question {at}", **(SURE if at % 2 else UNSURE))
        if at != 10:
            queue.resolve(at + 1, "x")
    assert "held back until item 11" in run("review queue.sqlite --export fair.jsonl --export-all all.jsonl").stderr
    assert MultipleChoice().calibrate("fair.jsonl").n == 10
    for refusing in (MultipleChoice().calibrate, Escalation().calibrate, QA.evaluate):
        with pytest.raises(InputError, match="reviewed escalations"):
            refusing("all.jsonl")


def test_audits_are_drawn_from_answered_and_escalated_rows_alike():
    queue = ReviewQueue("queue.sqlite", audit=0.25)
    queue._random = np.random.default_rng(0)
    for at in range(200):
        Router(QA, queue).route(**(SURE if at % 2 else UNSURE))
    escalated = [item.decision["escalate"] for item in queue.open_items() if item.audit]
    assert 12 < escalated.count(True) < 38 and 12 < escalated.count(False) < 38


def test_other_tasks_are_reviewed_and_exported_in_their_own_terms():
    rng, queue = np.random.default_rng(0), ReviewQueue("queue.sqlite", audit=1)
    Router(Escalation().calibrate(rated(rng, 400), 0.2), queue).route(confidence=0.99)
    router = Router(ClaimFilter().calibrate(claimed(rng, 50)), queue, min_retention=0.6)
    claims = [{"text": "Good.", "scores": {"a": 9, "b": 9000}}, {"text": "Bad.", "scores": {"a": -9, "b": 0}}]
    assert router.route(claims=claims).reason == "low_retention"
    run("review queue.sqlite", typed="no\n3\n2\n")
    first, second = queue.audited_rows()
    assert first["correct"] is False and [claim["label"] for claim in second["claims"]] == [True, False]
    assert router.evaluate([second, second | {"claims": second["claims"][:1]}]).automated == 0.5


def test_another_file_is_not_taken_for_a_queue(folder):
    (folder / "notes.txt").write_text("Not a database, and long enough to be sure of it. " * 5)
    llmconf.backends.cache.CallCache("calls.sqlite").put({b"key": 1}, "model")
    assert (
        "review queue" in run("review notes.txt", 1).stderr and "another kind" in run("review calls.sqlite", 1).stderr
    )


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e9, time=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds + 1e-3)
    for module in ("queue", "intake"):
        monkeypatch.setattr(f"llmconf.routing.{module}.time", clock)
    return clock


def test_an_item_that_a_reviewer_abandons_is_offered_again(clock):
    queue = ReviewQueue("queue.sqlite", audit=0)
    Router(QA, queue).route(**UNSURE)
    assert queue.take().id == 1
    clock.sleep(14 * 60)
    assert queue.take() is None
    clock.sleep(2 * 60)
    assert queue.take().id == 1


def audited_steps(queue):
    return Counter(item.input["episode"] for item in queue.open_items() if item.audit)


def review_all(queue):
    for item in queue.open_items():
        queue.resolve(item.id, "x")


def steps_of(rows):
    return [(row["episode"], row["step"]) for row in rows]


def test_every_worker_audits_all_the_steps_of_an_episode_or_none():
    for step, share in enumerate([0.5, 0, 1]):
        router = Router(QA, ReviewQueue("queue.sqlite", audit=share))
        for episode in range(60):
            router.route(**SURE, episode=episode, step=step)
    other = ReviewQueue("other.sqlite", audit=0.5)
    for episode in range(60):
        Router(QA, other).route(**SURE, episode=episode, step=0)
    audited = audited_steps(ReviewQueue("queue.sqlite"))
    assert set(audited.values()) == {3} and 8 < len(audited) < 52
    assert audited.keys() != audited_steps(other).keys()


def test_an_export_of_episodes_calibrates_and_is_monitored(clock):
    queue = ReviewQueue("queue.sqlite", audit=1)
    for at in range(36):
        Router(QA, queue).route(**(SURE if at % 5 else UNSURE), episode=at % 12, step=at // 12)
        clock.sleep(0.01)
    review_all(queue)
    rows = queue.audited_rows()
    assert steps_of(rows) == [(episode, step) for episode in range(12) for step in range(3)]
    assert all(row[WHOLE_EPISODE] for row in rows) and WHOLE_EPISODE not in queue.reviewed_rows()[0]
    calibrated = MultipleChoice().calibrate(rows)
    assert calibrated.provenance.episodes and calibrated.n == 12
    log = [row | {"decision": row["decision"] | {"calibration_id": None}} for row in rows]
    assert llmconf.monitor(calibrated, log).n == 12


def test_an_episode_is_held_back_while_a_step_is_open_or_it_may_be_running(clock):
    queue = ReviewQueue("queue.sqlite", audit=1)
    router = Router(QA, queue)
    for episode, step in [("a", 0), ("b", 0), ("a", 1), ("b", 1)]:
        router.route(**(UNSURE if (episode, step) == ("b", 1) else SURE), episode=episode, step=step)
        clock.sleep(30)
    for number in (1, 2, 3):
        queue.resolve(number, "x")
    with pytest.warns(LlmconfWarning, match="'a' may still be running"):
        assert queue.audited_rows() == []
    clock.sleep(3600)
    with pytest.warns(LlmconfWarning, match="until item 4 is reviewed"):
        assert steps_of(queue.audited_rows()) == [("a", 0), ("a", 1)]
    queue.resolve(4, "x")  # the agent has waited for this
    with pytest.warns(LlmconfWarning, match="'b' may still be running"):
        assert len(queue.audited_rows()) == 2
    assert len(queue.audited_rows(quiet_seconds=0)) == 4
    router.route(**SURE, episode="b", step=2)
    review_all(queue)
    clock.sleep(300)
    assert steps_of(queue.audited_rows())[2:] == [("b", 0), ("b", 1), ("b", 2)]


def test_an_episode_whose_start_the_queue_missed_is_left_out():
    queue = ReviewQueue("queue.sqlite", audit=1)
    for episode, step in [("late", 1), ("late", 2), ("whole", 0), ("whole", 1)]:
        Router(QA, queue).route(**SURE, episode=episode, step=step)
    review_all(queue)
    with pytest.warns(LlmconfWarning, match="2 reviewed audits are left out"):
        assert steps_of(queue.audited_rows(quiet_seconds=0)) == [("whole", 0), ("whole", 1)]
