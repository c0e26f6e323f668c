import json

import numpy as np
import pytest

import llmconf
from llmconf import InputError, core
from llmconf.storage.files import replacing
from tests.support import classified


@pytest.fixture
def saved(tmp_path):
    core.calibrate_classifier(*classified(np.random.default_rng(0), 50)).save(tmp_path / "rule.json")
    return tmp_path / "rule.json"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.json", "old")]


def test_replacing_keeps_permissions_and_links(tmp_path):
    (path := tmp_path / "out.json").touch(mode=0o600)
    (link := tmp_path / "link.json").symlink_to(path)
    with replacing(link) as file:
        file.write("new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"alpha": 0.01}, "changed after"), ({"format_version": 99}, "Upgrade"), ({"format_version": None}, "no valid")],
)
def test_an_edited_or_newer_file_is_refused(saved, change, message):
    saved.write_text(json.dumps(json.loads(saved.read_text()) | change))
    with pytest.raises(InputError, match=message):
        llmconf.load(saved)


def test_a_file_cut_anywhere_is_refused(saved):
    whole = saved.read_text().rstrip()
    for length in range(0, len(whole), 37):
        saved.write_text(whole[:length])
        with pytest.raises(InputError, match="cut off"):
            llmconf.load(saved)


def test_a_reformatted_file_loads(saved):
    identifier = llmconf.load(saved).calibration_id
    text = json.dumps(json.loads(saved.read_text()), indent=4, sort_keys=True).replace("0.0\n", "0\n")
    saved.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert llmconf.load(saved).calibration_id == identifier
