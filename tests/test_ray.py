"""On a real Ray, with two workers and a real model."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from llmconf.backends.cache import CallCache
from llmconf.data.tables import read_table
from tests.support import FLAN, run, write_lines

pytestmark = pytest.mark.model
# By itself, Ray gives up on a process that starts slowly, and kills workers when other tests fill the memory.
PATIENCE = {
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_memory_monitor_refresh_ms": "0",
}


def start(command):
    return subprocess.Popen(
        [sys.executable, "-m", "llmconf", *command.split(), "--engine", "ray", "--shard-rows", "20"],
        env=os.environ | PATIENCE,
        stderr=subprocess.PIPE,
        text=True,
    )


def workers_and_addresses(process):
    """The workers below a process, and the addresses on which anything there listens."""
    workers, listening = [], set()
    for member in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Ray ends its idle processes at any time
            listening |= {each.laddr.ip for each in member.net_connections() if each.status == "LISTEN"}
            if "MapWorker" in " ".join(member.cmdline()):
                workers.append(member)
    return workers, listening


def is_scoring(worker):
    return ".submit" in " ".join(worker.cmdline())


def rounded(path):
    return [
        json.loads(json.dumps(row, default=float), parse_float=lambda x: pytest.approx(float(x), abs=1e-3))
        for row in read_table(path).rows
    ]


def exact(path):
    return json.loads(json.dumps(read_table(path).rows, default=float))


def test_two_workers_give_what_one_process_does_also_when_one_is_killed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    facts = [
        {name: row[name] for name in ("question", "choices", "answer")} for row in read_table("world_facts").rows[:200]
    ]
    for name, part in (("a", facts[:70]), ("b", facts[70:])):
        write_lines(tmp_path / "in" / f"{name}.jsonl", part)
    scoring = f"score choice in --model {FLAN} --readouts letter"
    run(f"{scoring} --no-cache -o alone.jsonl")

    process = start(f"{scoring} -o scores")
    workers = busy = []
    while len(workers) < 2 or not busy:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.1)
        if CallCache().entries():
            workers, listening = workers_and_addresses(process)
            busy = list(filter(is_scoring, workers))
    os.kill(busy[0].pid, signal.SIGKILL)
    assert len(workers) == 2 and not (tmp_path / "scores").exists()
    assert "Wrote 200" in process.communicate()[1] and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert exact("scores") == rounded("alone.jsonl") and len(list((tmp_path / "scores").iterdir())) == 10

    run("calibrate choice scores -o qa.json")
    run("predict qa.json in -o predicted.jsonl")
    assert "200 rows" in start("predict qa.json in -o predicted").communicate()[1]
    assert exact("predicted") == rounded("predicted.jsonl")
    assert "exists" in run("predict qa.json in -o predicted --engine ray", 1).stderr

    write_lines(tmp_path / "in" / "c.jsonl", [{"question": "Alone?", "choices": ["x"]}])
    told = start("predict qa.json in -o failed").communicate()[1]
    assert (
        "c.jsonl, line 1: it has 1 option" in told and "Traceback" not in told and not list(tmp_path.glob("*failed*"))
    )
