"""`llmconf score` against a loopback server with 100 ms of latency, then again from the cache."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
from common import best_times, report, timed

import llmconf
from llmconf.backends import Chat, Labels, Message, Run
from llmconf.data.tables import read_table

LATENCY, CONCURRENCY, QUESTIONS, CALLS = 0.1, 32, 10_000, 4_800


def calls_alone(url):
    """Time llmconf's backend, which stores each result, and threads over the openai client, which do not."""
    prompts = [f"What is {n} plus 7?\nA. 1\nB. 2\nC. 3\nD. 4" for n in range(CALLS + 1)]
    model = llmconf.backend("openai:adder", base_url=url, concurrency=CONCURRENCY)
    requests = [Labels(Chat((Message("user", prompt),)), tuple("ABCD"), tuple("1234")) for prompt in prompts]
    client = openai.OpenAI(base_url=url, api_key="none")

    def ask(prompt):
        messages = [{"role": "user", "content": prompt}]
        return client.chat.completions.create(model="adder", messages=messages, logprobs=True, top_logprobs=20)

    model.answer(requests[:1])
    ask(prompts[0])
    ours, _ = timed(lambda: model.answer(requests[1:], Run(cache=True)))
    with ThreadPoolExecutor(CONCURRENCY) as threads:
        theirs, _ = timed(lambda: list(threads.map(ask, prompts[1:])))
    return [
        against_the_ideal("the calls alone", CALLS / ours),
        against_the_ideal("the calls alone, by the openai client in threads", CALLS / theirs),
    ]


def against_the_ideal(name, rate):
    ideal = CONCURRENCY / LATENCY
    return [name, f"{rate:,.0f}", f"{rate / ideal:.1%} of the ideal {ideal:.0f}"]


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
    cached = best_times([command_line, python], rounds=2)
    table = [
        against_the_ideal("first run, command line", QUESTIONS / first),
        *calls_alone(url),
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
