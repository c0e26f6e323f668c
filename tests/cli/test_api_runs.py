"""Cost control, and the cache under stress, through real processes."""

import json
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest

from llmconf.backends.cache import CallCache
from tests.cli.test_commands import run
from tests.servers.fake import FakeServer, prompt_of
from tests.support import sums, write_lines

ROWS = 300


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", sums(ROWS))
    with FakeServer(latency=0.005) as running:
        yield running


def score(server, output="scores.jsonl"):
    return f"score choice rows.jsonl --model openai:adder --base-url {server.url} -o {output}"


def start(command, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "llmconf", *command.split()], stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(server, questions, process):
    while len(server.questions) < questions and process.poll() is None:
        time.sleep(0.002)


def test_a_dry_run_calls_nothing_writes_nothing_and_knows_the_cache(server, tmp_path):
    assert f"At most: {ROWS} model calls" in run(score(server) + " --dry-run").stdout
    assert not server.bodies and not (tmp_path / "scores.jsonl").exists()
    run(score(server) + " --max-calls 103", exit_code=3)
    calibrate = score(server, "qa.json").replace("score", "calibrate")
    estimate = json.loads(run(calibrate + " --dry-run --json").stdout)
    usage = json.loads(run(calibrate + " --json").stdout)["usage"]
    assert (estimate["calls"], estimate["cached"]) == (usage["calls"], usage["cached"])
    assert usage["input_tokens"] == 50 * usage["calls"] == pytest.approx(estimate["input_tokens"], rel=0.6)


@pytest.mark.parametrize(("scoring", "calls"), [("logprobs", ROWS), ("votes --votes 3", ROWS + 12)])
def test_max_calls_stops_cleanly_and_resumes(server, tmp_path, scoring, calls):
    command = f"{score(server)} --scoring {scoring} --max-calls 200"
    assert "Run it again" in run(command, exit_code=3).stderr
    assert 195 < len(server.bodies) <= 201 and not (tmp_path / "scores.jsonl").exists()  # a refused probe is free
    run(command)
    assert ROWS <= len(server.questions) <= calls


def test_after_each_kill_only_the_calls_in_flight_are_repeated(server, tmp_path):
    kills = (1, 70, 150, 290)
    for questions in kills:
        process = start(score(server))
        wait_for(server, questions, process)
        process.kill()
        process.communicate()
    run(score(server))
    assert ROWS <= len(server.questions) <= ROWS + 8 * len(kills)
    run(score(server, "clean.jsonl") + " --no-cache")
    assert (tmp_path / "scores.jsonl").read_text() == (tmp_path / "clean.jsonl").read_text()


def test_ctrl_c_keeps_what_was_paid_for(server):
    may_reply = threading.Event()
    server.hold = lambda body: "plus 7" in prompt_of(body) and may_reply.wait(60)
    process = start(score(server), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(server, 8, process)
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    time.sleep(0.05)
    may_reply.set()
    assert "Traceback" not in process.communicate()[1] and process.returncode
    run(score(server))
    assert len(server.questions) == ROWS


def test_several_processes_share_one_new_cache(server, tmp_path):
    processes = [start(score(server, f"{number}.jsonl")) for number in range(4)]
    assert [(process.communicate()[1].count("\n"), process.returncode) for process in processes] == [(2, 0)] * 4
    assert len({(tmp_path / f"{number}.jsonl").read_text() for number in range(4)}) == 1
    assert run(score(server)).stderr.startswith("0 model calls")


def test_a_full_disk_stops_the_spending_and_loses_nothing_stored(server, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would leave a large compiled module cut off
    process = start(score(server), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)))
    message = process.communicate()[1]
    assert process.returncode == 1 and "disk is full" in message and "Traceback" not in message
    assert len(server.questions) < ROWS
    run(score(server))
    assert len(server.questions) <= ROWS + 8


def test_the_cache_command_shows_and_clears(server):
    assert "Empty" in run("cache").stdout
    run(score(server))
    CallCache().put({b"key": 1}, "hf:other")
    assert json.loads(run("cache --json").stdout)["entries"] == {"hf:other": 1, "openai:adder": ROWS + 2}
    run("cache clear --model openai:adder")
    assert CallCache().entries() == {"hf:other": 1}
    CallCache().path.write_text("damaged " * 100)
    assert "llmconf cache clear" in run(score(server), exit_code=1).stderr
    run("cache clear")
    assert run(score(server)).stderr.startswith(f"{ROWS + 2} model calls")
