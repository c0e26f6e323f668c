"""`llmconf score` against a loopback server with 100 ms of latency, then again from the cache."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import best_times, report, timed

import llmconf
from llmconf.data.tables import read_table

LATENCY, CONCURRENCY, QUESTIONS = 0.1, 32, 10_000


def main(url, folder):
    facts = read_table("world_facts").rows
    rows = [facts[n % len(facts)] | {"id": n, "context": f"Question number {n}."} for n in range(QUESTIONS)]
    data, output = folder / "questions.jsonl", folder / "scores.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    os.environ["LLMCONF_CACHE_DIR"] = str(folder)
    options = f"--model openai:adder --base-url {url} --concurrency {CONCURRENCY}".split()

    def command_line():
        command = [sys.executable, "-m", "llmconf", "score", "choice", data, "-o", output, *options]
        return subprocess.run(command, check=True, capture_output=True, text=True).stderr

    def python():
        return llmconf.MultipleChoice("openai:adder", base_url=url).score(data)

    first, _ = timed(command_line)
    again, summary = timed(command_line)
    assert summary.startswith("0 model calls"), summary
    cached = best_times([command_line, python], rounds=3)
    ideal = CONCURRENCY / LATENCY
    table = [
        [
            "first run, command line",
            f"{QUESTIONS / first:,.0f}",
            f"{QUESTIONS / first / ideal:.0%} of the ideal {ideal:.0f}",
        ],
        ["cached, command line", f"{QUESTIONS / min(again, cached[0]):,.0f}", "no call"],
        ["cached, Python", f"{QUESTIONS / cached[1]:,.0f}", "no call"],
    ]
    report(
        f"{QUESTIONS:,} questions at concurrency {CONCURRENCY}, start-up included", ["run", "questions/s", ""], table
    )


if __name__ == "__main__":
    serve = [sys.executable, "-m", "tests.servers.fake", str(LATENCY)]
    with (
        subprocess.Popen(serve, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        try:
            main(server.stdout.readline().strip(), Path(scratch))
        finally:
            server.kill()
