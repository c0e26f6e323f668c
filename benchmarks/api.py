"""`llmconf score` against a loopback server with 100 ms of latency, then again from the cache."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import best_times, report, timed

import llmconf
from llmconf.backends import Chat, Labels, Message, Run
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

    def calls_alone():
        """The same number of calls, each stored in the cache, without the start and the reading and writing of rows."""
        model = llmconf.backend("openai:adder", base_url=url, concurrency=CONCURRENCY)
        chats = [Chat((Message("user", f"What is {n} plus 7?\nA. 1\nB. 2\nC. 3\nD. 4"),)) for n in range(QUESTIONS + 1)]
        first, *others = (Labels(chat, tuple("ABCD"), tuple("1234")) for chat in chats)
        model.answer([first])  # which imports the client
        return timed(lambda: model.answer(others, Run(cache=True)))[0]

    def against_the_ideal(name, seconds):
        rate, ideal = QUESTIONS / seconds, CONCURRENCY / LATENCY
        return [name, f"{rate:,.0f}", f"{rate / ideal:.1%} of the ideal {ideal:.0f}"]

    first, _ = timed(command_line)
    again, summary = timed(command_line)
    assert summary.startswith("0 model calls"), summary
    cached = best_times([command_line, python], rounds=2)
    table = [
        against_the_ideal("first run, command line", first),
        against_the_ideal("the calls alone", calls_alone()),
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
