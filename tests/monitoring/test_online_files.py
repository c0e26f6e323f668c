"""An online state in SQLite: it gives what one in memory gives, at the cost of a call's own groups."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from llmconf import InputError, LlmconfError, LlmconfWarning, Online, OnlineFile
from llmconf.online import ledgers
from llmconf.online.state_databases import StateDatabase
from llmconf.online.streams import Stream
from llmconf.storage.databases import is_database
from tests.storage.test_kills import names_here
from tests.support import run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shops(count, days=12):
    noise = iter(np.random.default_rng(0).normal(size=count * days).tolist())
    rows = [{"shop": shop, "prediction": 0, "y": next(noise)} for shop in range(count) for _ in range(days)]
    return Online(by="shop").warm_up(rows)


def figures(online):
    return {name: value for name, value in online.status().items() if name not in ("updated", "age_seconds")}


def in_a_child(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


CALLS = st.tuples(st.booleans(), st.sampled_from([None, 0, 1, 2, 3, "online-step-0"]), st.integers(0, 2), st.booleans())


@settings(max_examples=6, phases=[Phase.generate])
@given(calls=st.lists(CALLS, min_size=20, max_size=25))
def test_a_database_answers_as_a_state_in_memory_does_and_so_does_its_backup(tmp_path_factory, calls):
    def result(online, predicts, name, shop, value):
        try:
            return online.predict(int(value), id=name, group=shop) if predicts else online.update(name, 1, group=shop)
        except InputError as error:
            return str(error)

    online = shops(2)
    file = OnlineFile.create(tmp_path_factory.mktemp("state") / "state.sqlite", online)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledgers, "MOST_PENDING", 4)
        patch.setattr(ledgers, "REMEMBERED", 2)
        for call in calls:
            assert result(file, *call) == result(online, *call)
    assert figures(file) == figures(online) == figures(OnlineFile(f"{file.path}.backup"))


def test_a_call_reads_and_writes_only_its_own_group(folder, monkeypatch):
    OnlineFile.create("state.json", shops(120))
    before = (folder / "state.json").read_bytes()
    read = []
    from_dict = Stream.from_dict
    monkeypatch.setattr(Stream, "from_dict", lambda *stored: read.append(1) or from_dict(*stored))
    state = OnlineFile("state.json")
    assert state.update(state.predict(0, group=7).id, 0, group=7) and state.guarantee
    assert len(read) == 2
    after = (folder / "state.json").read_bytes()
    changed_pages = sum(before[at : at + 4096] != after[at : at + 4096] for at in range(0, len(after), 4096))
    assert changed_pages < 10 < len(after) / 4096 / 4
    assert names_here() == {"state.json", "state.json.backup"}
    assert "(the 20 least covered of 120)" in run("online status state.json").stdout


def test_a_json_file_becomes_a_database_when_it_grows_and_loses_nothing(folder):
    online = shops(3)
    state = OnlineFile.create("state.json", online)
    assert json.loads(state.path.read_text())["format_version"] == 2
    rows = [{"id": at, "shop": at % 50, "prediction": at, "y": 0} for at in range(300)]
    assert state.predict_many(rows) == online.predict_many(rows)
    assert is_database(state.path) and is_database(folder / "state.json.backup")
    assert state.update_many(rows) == online.update_many(rows) and figures(state) == figures(online)
    content = state.path.read_bytes()
    assert state.update_many(rows)["repeated"] == 300 and state.path.read_bytes() == content


@pytest.mark.parametrize("name", ["state.json", "state.sqlite"])
def test_several_processes_lose_no_outcome(name):
    state = OnlineFile.create(name, shops(2))
    children = [
        in_a_child(lambda: [state.update(state.predict(0, group=0).id, 0, group=0) for _ in range(5)]) for _ in range(3)
    ]
    assert list(map(exit_code, children)) == [0, 0, 0]
    assert state.status()["n"] == OnlineFile(f"{name}.backup").status()["n"] == 15


@pytest.mark.parametrize(("killed_in", "judged"), [("transaction", 0), ("backup", 1)])
def test_a_kill_leaves_a_whole_state_and_the_next_call_mends_the_backup(killed_in, judged):
    state = OnlineFile.create("state.sqlite", shops(2))
    state.predict(0, id="first", group=0)

    def update():
        def die(*_):
            os.kill(os.getpid(), signal.SIGKILL)

        if killed_in == "backup":
            StateDatabase.follow = die
        with state._state_to_change() as changing:
            changing.learn(("0", "first"), 0.0)
            if killed_in == "transaction":
                changing.streams.save_changed_values()
                die()

    assert exit_code(in_a_child(update)) == -signal.SIGKILL
    assert state.status()["n"] == judged
    state.update("first", 0, group=0)
    assert state.status()["n"] == 1 and figures(OnlineFile("state.sqlite.backup")) == figures(state)
    assert names_here() == {"state.sqlite", "state.sqlite.backup"}


@pytest.mark.filterwarnings("ignore:.*could not be brought up to date")
def test_a_damaged_database_is_refused_or_answers_the_same(folder):
    def answers(path):
        state = OnlineFile(path)
        return [state.predict(0, id="new", group=shop) for shop in ("left", "right")], figures(state)

    online = Online(0.4, by="shop").warm_up([{"shop": s, "prediction": 0, "y": 1} for s in ["left", "right"] * 3])
    whole = OnlineFile.create("whole.sqlite", online).path.read_bytes()
    expected = answers("whole.sqlite")
    used = [at for at, byte in enumerate(whole) if byte]
    in_index = whole.rindex(b'"left"') + 1
    flips = [*np.random.default_rng(0).choice(used, 40).tolist(), in_index, whole.index(b'"level"') + 12]
    versions = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in flips]
    refused = 0
    for number, damaged in enumerate([*versions, whole[: len(whole) // 2]]):
        (folder / f"{number}.sqlite").write_bytes(damaged)
        (folder / f"{number}.sqlite.backup").write_bytes(whole)
        try:
            assert answers(f"{number}.sqlite") == expected
        except LlmconfError as error:
            refused += f"Copy {number}.sqlite.backup over it" in str(error)
    assert refused > 20


def test_a_damaged_state_is_not_copied_to_its_backup(folder):
    state = OnlineFile.create("state.sqlite", shops(2))
    (folder / "state.sqlite.backup").write_text("older")
    with closing(sqlite3.connect("state.sqlite")) as database, database:
        database.execute("UPDATE streams SET value = replace(value, '0.1', '0.2') WHERE position = 2")
    with pytest.warns(LlmconfWarning, match="could not be brought up to date: state.sqlite is damaged"):
        state.predict(0, group=0)
    assert (folder / "state.sqlite.backup").read_text() == "older"


@pytest.mark.parametrize("name", ["state.json", "state.sqlite"])
def test_the_status_of_a_state_whose_last_interval_was_infinite(name):
    OnlineFile.create(name, Online()).predict(0)
    assert OnlineFile(name).status()["raw_width"] == np.inf and " inf " in run(f"online status {name}").stdout


def test_a_running_server_goes_on_once_the_backup_is_copied_back(folder):
    state = OnlineFile.create("state.sqlite", shops(1))
    state.path.write_bytes(state.path.read_bytes().replace(b'"level": 0', b'"level": 1'))
    with pytest.raises(InputError, match=r"Copy state\.sqlite\.backup over it"):
        state.predict(0, group=0)
    state.path.write_bytes((folder / "state.sqlite.backup").read_bytes())
    assert state.predict(0, group=0) == shops(1).predict(0, group=0)
