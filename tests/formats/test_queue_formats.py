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
