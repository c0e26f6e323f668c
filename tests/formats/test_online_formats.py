"""Stored online states open, and go on as they would have. Never regenerate one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import llmconf
from llmconf.online.state import OnlineState
from llmconf.storage.databases import is_database
from llmconf.storage.documents import as_stored

FOLDER = Path(__file__).parent


def test_a_state_keeps_its_scaled_step(tmp_path):
    state = llmconf.OnlineFile(shutil.copy(FOLDER / "v2/online.json", tmp_path))
    assert state.status()["step"] == pytest.approx(0.2 * 10 / 25)
    assert state.update("waiting", 0.5) is True
    assert state.predict(0)[1:3] == pytest.approx((-1.1148100, 1.1148100))


def test_a_state_of_version_1_is_written_back_as_version_2(tmp_path):
    state = llmconf.OnlineFile(shutil.copy(FOLDER / "v1/online.json", tmp_path))
    state.update("waiting", 5.2)
    assert json.loads(state.path.read_text())["format_version"] == 2
    assert llmconf.OnlineFile(state.path).predict(5)[1:3] == pytest.approx((2.768529, 6.663714))


def test_forecasts_that_version_1_left_unjudged_do_not_scale_the_step():
    online = llmconf.Online()
    latest = [online.predict(0) for _ in range(100)][-1]
    stored = as_stored(online.to_dict())
    del stored["streams"][""]["crowd"]
    for _, _, issued in stored["pending"]:
        del issued["turn"]
    reopened = llmconf.Online.from_dict(stored)
    reopened.update(latest.id, 1)
    assert reopened.status()["step"] == 0.005


def test_a_database_of_version_3(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as database:
        database.executescript((FOLDER / "v3/online.sql").read_text(encoding="utf-8"))
    state = llmconf.OnlineFile(tmp_path / "state.sqlite")
    assert state.update("judged", 0, group="a") is None and state.update("waiting", 2.1, group="b") is True
    assert state.predict(5, group="b")[:3] == ("online-step-1", pytest.approx(3.73), pytest.approx(6.27))
    assert state.status()["states"]["new"]["pending"] == 1


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_older_state_becomes_a_database_with_all_that_it_held(tmp_path, version):
    twin = llmconf.Online.from_dict(json.loads((FOLDER / version / "online.json").read_text()))
    state = llmconf.OnlineFile(shutil.copy(FOLDER / version / "online.json", tmp_path / "state"))
    assert state.predict(5, id="new", time="2027-01-01") == twin.predict(5, id="new", time="2027-01-01")
    assert is_database(state.path)
    assert as_stored(state._look(OnlineState.to_dict)) == as_stored(twin.to_dict())
