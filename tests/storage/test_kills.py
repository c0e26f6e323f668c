"""What a kill leaves behind, and what the next run clears away."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from llmconf import InputError
from llmconf.storage import temporary
from llmconf.storage.files import new_folder, replacing
from llmconf.storage.locks import holding_lock
from llmconf.storage.temporary import remove_stale, temporary_folder

STOPPED_COMMAND = """
import os, sys, time
from llmconf.cli import main
from llmconf.storage.files import new_folder

@main.command()
def slow():
    with new_folder("out"):
        os.kill(os.getpid(), int(sys.argv[1]))
        time.sleep(60)

main(["slow"])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def names_here():
    return {path.name for path in Path().iterdir()}


def killed_inside(block):
    if not (child := os.fork()):
        try:
            with block():
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def next_run():
    remove_stale.cache_clear()
    with replacing("other.json") as file:
        file.write("{}")
    return names_here() - {"other.json"}


def test_a_killed_write_leaves_nothing_where_files_can_be_nameless(folder):
    if (descriptor := temporary._nameless_file(folder)) is None:
        pytest.skip("this system has no nameless files")
    os.close(descriptor)
    killed_inside(lambda: replacing("out.json"))
    assert not names_here()


@pytest.mark.parametrize("block", [lambda: replacing("out.json"), lambda: new_folder("out"), temporary_folder])
def test_the_next_run_clears_what_a_kill_left_and_nothing_else(folder, monkeypatch, block):
    monkeypatch.setattr(temporary, "_nameless_file", lambda folder: None)
    for name in (".llmconf-notes.tmp", ".out.json.0123abcd.tmp", "llmconf-labels.jsonl"):
        (folder / name).touch()
    with replacing("live.json") as live, temporary_folder():
        in_use = names_here()
        killed_inside(block)
        assert names_here() > in_use
        assert next_run() == in_use
        live.write("whole")
    assert (folder / "live.json").read_text() == "whole" and len(next_run()) == 4


def test_a_lock_file_goes_with_its_holder_or_with_the_next_one(folder):
    def lock():
        return holding_lock(folder / ".lock", 0, InputError("held"))

    killed_inside(lock)
    with lock(), pytest.raises(InputError, match="held"), lock():
        pass
    assert not names_here()
    (folder / ".lock").write_text("a user's own")
    with lock():
        pass
    assert (folder / ".lock").read_text() == "a user's own"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_command_that_is_told_to_stop_cleans_up_and_dies_of_the_signal(stop):
    def as_without_nohup():
        signal.signal(stop, signal.SIG_DFL)

    command = [sys.executable, "-c", STOPPED_COMMAND, str(int(stop))]
    ended = subprocess.run(command, capture_output=True, preexec_fn=as_without_nohup)
    assert (ended.returncode, ended.stderr, names_here()) == (-stop, b"", set())
