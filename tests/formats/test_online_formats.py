"""Stored online states open, and go on as they would have. Never regenerate one."""

import json
import shutil
from pathlib import Path

import pytest

import llmconf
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
