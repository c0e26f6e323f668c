"""The rate of calls to a pipeline with 100 ms of latency, with reading, the cache and writing the records."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import report, timed

from llmconf import Pipeline, Sampling
from llmconf.storage.documents import write_lines

LATENCY, CONCURRENCY, QUESTIONS, DRAWS = 0.1, 64, 1280, 5


def blocking(row):
    time.sleep(LATENCY)
    return row["question"]


async def awaiting(row):
    await asyncio.sleep(LATENCY)
    return row["question"]


def main(folder):
    data, output = folder / "questions.jsonl", folder / "draws.jsonl"
    write_lines(data, [{"question": f"Question {number}"} for number in range(QUESTIONS)])

    def python(function):
        Sampling(Pipeline(function, "python", concurrency=CONCURRENCY), max_samples=DRAWS).score(data, output)

    def command_line(function):
        options = f"--model py:{__file__}:{function.__name__} --concurrency {CONCURRENCY} --max-samples {DRAWS}"
        command = [sys.executable, "-m", "llmconf", "score", "sampling", data, "-o", output, *options.split()]
        subprocess.run(command, check=True, capture_output=True)

    os.environ["LLMCONF_CACHE_DIR"] = str(folder)
    calls, ideal = QUESTIONS * DRAWS, CONCURRENCY / LATENCY
    table = []
    for interface in (python, command_line):
        for function in (blocking, awaiting):
            first, again = (calls / timed(interface, function)[0] for _ in range(2))
            table.append(
                [interface.__name__, function.__name__, f"{first:.0f}", f"{first / ideal:.1%}", f"{again:,.0f}"]
            )
    header = ["through", "function", "calls/s", f"of the ideal {ideal:.0f}", "again, from the cache"]
    report(f"{calls:,} calls at concurrency {CONCURRENCY}", header, table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
