import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import llmconf
from llmconf.tasks.episodes import WHOLE_EPISODE

FOLDER = Path(__file__).parent
GATE = llmconf.load(FOLDER / "v1" / "escalation.json")


def stored(version, path, audit, edit=""):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((FOLDER / version / "queue.sql").read_text(encoding="utf-8") + edit)
    return llmconf.ReviewQueue(path, audit)


def test_a_stored_queue_remembers_the_episodes_that_it_audits(tmp_path):
    queue = stored("v2", tmp_path / "queue.sqlite", audit=0)
    assert [(row["step"], row[WHOLE_EPISODE]) for row in queue.audited_rows()] == [(0, True), (1, True)]
    for episode in "ab":
        llmconf.Router(GATE, queue).route(confidence=1.0, episode=episode, step=2)
    assert [item.input["episode"] for item in queue.open_items()] == ["a"]


def test_steps_that_format_1_audited_alone_are_kept_but_are_no_fair_sample(tmp_path):
    as_steps = "UPDATE items SET case_ = json_set(case_, '$.input.episode', 'old', '$.input.step', 'plan');"
    queue = stored("v1", tmp_path / "queue.sqlite", 1, as_steps)
    for number, episode in enumerate(["old", "new"], 3):
        llmconf.Router(GATE, queue).route(confidence=1.0, episode=episode, step="act")
        queue.resolve(number, "yes")
    with pytest.warns(llmconf.LlmconfWarning, match="2 reviewed audits are left out"):
        assert [row["episode"] for row in queue.audited_rows(quiet_seconds=0)] == ["new"]
    assert (len(queue.reviewed_rows()), len(queue.open_items())) == (3, 1)
    with closing(sqlite3.connect(queue.path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)


def test_format_1_gains_its_history_and_counts_and_a_retry_gets_its_old_ticket(tmp_path):
    queue = stored("v1", tmp_path / "queue.sqlite", audit=0)
    assert queue.counts() == {"open_escalations": 0, "open_audits": 1, "closed": 1}
    again = llmconf.Router(GATE, queue).route(confidence=0.125, prediction="x", id=2)
    assert (again.retried, again.ticket.id, again.reason, again.prediction.confidence) == (
        True,
        2,
        "low_confidence",
        0.125,
    )
    queue.correct(1, "no", "second")
    assert [(step.reviewer, step.answer) for step in queue.history(1)] == [("person", True), ("second", False)]


def test_a_migration_that_fails_leaves_the_file_as_it_was(tmp_path):
    with pytest.raises(llmconf.LlmconfError, match="already exists"):
        stored("v1", tmp_path / "queue.sqlite", 0, edit="CREATE TABLE tallies (own);")
    with closing(sqlite3.connect(tmp_path / "queue.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        assert len(database.execute("SELECT * FROM items").fetchone()) == 9


def test_a_queue_of_format_3_and_a_log_of_format_2(tmp_path):
    queue = stored("v3", tmp_path / "queue.sqlite", audit=0)
    assert llmconf.Router(GATE, queue).route(confidence=0.125, prediction="refund", id="b").ticket.id == 2
    assert [step.answer for step in queue.history(2)] == [True, None, "delivery"] and queue.get(2).correct is False
    result = llmconf.monitor(GATE, FOLDER / "v2" / "router_log.jsonl")
    assert (result.decisions, result.n, result.coverage) == (2, 1, 0)
