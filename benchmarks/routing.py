"""What a router's records cost, how the queue scales, and the monitor's time and memory on a long log.

python benchmarks/routing.py [router] [queue] [monitor] [--rows N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import llmconf
from llmconf.data.tables import Row
from llmconf.storage.documents import to_json

BATCH = 32
ITEMS = 200_000
READING_WITH_PANDAS = "import pandas; [len(part) for part in pandas.read_json('log.jsonl', lines=True, chunksize=4096)]"


def traffic(count: int, seed: int = 0) -> list[Row]:
    """Generated rows of a classifier whose confidence is its chance of being right."""
    confidences = np.random.default_rng(seed).beta(5, 1, count).tolist()
    return [
        {"id": f"{seed}-{at}", "question": f"Where is my order {at}?", "prediction": "delivery", "confidence": value}
        for at, value in enumerate(confidences)
    ]


def calibrated_gate() -> llmconf.CalibratedEscalation:
    draws = np.random.default_rng(1).random(2000).tolist()
    rows = [row | {"correct": draw < row["confidence"]} for row, draw in zip(traffic(2000), draws, strict=True)]
    return llmconf.Escalation().calibrate(rows, alpha=0.12)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def router_rates(folder: Path, rows: int) -> None:
    """Rows a second with ids, the log and the queue, beside a bare loop that appends each row and syncs the file."""
    gate = calibrated_gate()
    router = llmconf.Router(gate, llmconf.ReviewQueue(folder / "rates.sqlite"), log=folder / "rates.jsonl")

    def bare(some: list[Row]) -> None:
        with (folder / "bare.jsonl").open("a") as file:
            for row in some:
                file.write(json.dumps(row) + "\n")
                file.flush()
                os.fsync(file.fileno())

    few, many = traffic(1000, seed=2), traffic(20_000, seed=3)
    batches = [many[start : start + BATCH] for start in range(0, len(many), BATCH)]
    rates = {
        "a bare append and sync of each row": len(few) / seconds_of(lambda: bare(few)),
        "route": len(few) / seconds_of(lambda: [router.route(**row) for row in few]),
        f"route_many, {BATCH} rows": len(many) / seconds_of(lambda: list(map(router.route_many, batches))),
    }
    print(f"{1 - gate.expected_automation:.0%} of the rows escalate.")
    for name, rate in rates.items():
        print(f"{name:36} {rate:8,.0f} rows/s  {rate / next(iter(rates.values())):6.1f}x")


def queue_times(folder: Path, rows: int) -> None:
    queue = llmconf.ReviewQueue(folder / "long.sqlite")
    router = llmconf.Router(calibrated_gate(), queue)
    calls: dict[str, Callable[[], object]] = {
        "counts": queue.counts,
        "a page of 50": lambda: queue.open_items(after=500, limit=50),
        "take": queue.take,
        "take and resolve": lambda: queue.resolve(queue.take().id, "yes"),  # type: ignore[union-attr]
    }
    filled = 0
    for size in (1000, ITEMS):
        while filled < size:
            router.route_many([{"question": "Where is my order?", "confidence": 0.0}] * 1000)
            filled += 1000
        times = {name: np.median([seconds_of(call) for _ in range(21)]) for name, call in calls.items()}
        print(f"{size:,} items: " + ", ".join(f"{name} {1000 * each:.2f} ms" for name, each in times.items()))


def monitor_costs(folder: Path, rows: int) -> None:
    """The command on a router's log in which one row in 50 is audited, and again after 1,000 more rows."""
    gate = calibrated_gate()
    gate.save(folder / "gate.json")
    head = {"format_version": 2, "time": "2027-01-01T00:00:00+00:00"}

    def extend(count: int, seed: int) -> None:
        with (folder / "log.jsonl").open("a") as log, (folder / "truths.jsonl").open("a") as truths:
            asked = traffic(count, seed)
            for at, (row, prediction) in enumerate(zip(asked, gate.predict_many(asked), strict=True)):
                log.write(to_json(head | prediction.to_dict() | {"ticket": None, "input": row}) + "\n")
                if at % 50 == 0:
                    truths.write(to_json({"id": row["id"], "correct": at % 1000 > 0, "audited": True}) + "\n")

    def look(name: str, *arguments: str) -> None:
        command = [sys.executable, *arguments]
        start = time.perf_counter()
        environment = os.environ | {"LLMCONF_CACHE_DIR": str(folder)}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds = time.perf_counter() - start
        cpu = usage.ru_utime + usage.ru_stime
        print(f"{name:28} {seconds:6.1f} s, {cpu:6.1f} s of CPU, {usage.ru_maxrss / 1024:5.0f} MiB")

    for seed in range(rows // 10_000):
        extend(10_000, 10 + seed)
    monitor = ("-m", "llmconf", "monitor", "gate.json", "log.jsonl", "truths.jsonl")
    look("pandas, only reading the log", "-c", READING_WITH_PANDAS)
    look(f"{rows:,} rows", *monitor)
    extend(1000, 9)
    look("again, after 1,000 more", *monitor)


PARTS = {"router": router_rates, "queue": queue_times, "monitor": monitor_costs}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the monitor's log")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.parts or PARTS:
            PARTS[part](Path(scratch), arguments.rows)
