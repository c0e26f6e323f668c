"""A new task is one file and one line in the registry, and then has every command."""

import numpy as np
import pytest

import llmconf
from llmconf.tasks.registry import TASKS, Registered
from tests.servers.fake import FakeServer, completion, said
from tests.support import run, strict_json, write_lines


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.setitem(TASKS, "toy", Registered("tests.toy_task:Jobs", "Ceilings on hours."))
    monkeypatch.chdir(tmp_path)


def jobs(seed, n, slowdown=1):
    hours = slowdown * np.random.default_rng(seed).gamma(4, 2, n)
    return [{"id": at, "question": f"Job {seed} {at}", "estimate": 8, "hours": each} for at, each in enumerate(hours)]


def test_it_gets_every_command(tmp_path):
    for name, rows in {"old": jobs(0, 300), "new": jobs(1, 400), "slow": jobs(1, 400, slowdown=2)}.items():
        write_lines(tmp_path / f"{name}.jsonl", rows)
    assert "Ceilings on hours." in run("calibrate --help").stdout
    assert "--rounding [none|whole_hours]" in run("calibrate toy --help").stdout
    assert (
        "the job ends in time" in run("calibrate toy old.jsonl --rounding whole-hours --holdout 0.2 -o toy.json").stdout
    )
    assert len(strict_json(run("sweep toy old.jsonl --alpha 0.1 --alpha 0.3 --json").stdout)["levels"]) == 2

    run("predict toy.json new.jsonl -o log.jsonl")
    (ceiling,) = {float(line["ceiling"]) for line in llmconf.read_rows("log.jsonl")}
    coverage = np.mean([row["hours"] <= ceiling for row in jobs(1, 400)])
    assert ceiling.is_integer() and coverage > 0.87
    assert strict_json(run("evaluate toy.json new.jsonl --json --html report.html").stdout)["coverage"] == coverage
    assert "the job ends in time" in (tmp_path / "report.html").read_text()
    assert strict_json(run("monitor toy.json log.jsonl new.jsonl --json").stdout)["coverage"] == pytest.approx(coverage)
    assert "ALARM" in run("monitor toy.json log.jsonl slow.jsonl", exit_code=4).stdout

    toy, queue = llmconf.load("toy.json"), llmconf.ReviewQueue("queue.sqlite", audit=1)
    assert llmconf.Router(toy, queue).route(estimate=8).answer == ceiling
    run("review queue.sqlite --export audits.jsonl", typed="")
    run("review queue.sqlite", typed="99\n")
    assert llmconf.monitor(toy, queue.audited_rows()).coverage == 0


def test_it_scores_with_a_model(tmp_path):
    write_lines(tmp_path / "bare.jsonl", [row | {"estimate": None} for row in jobs(0, 20)])
    with FakeServer(lambda body: completion(said("8"))) as server:
        run(f"score toy bare.jsonl --model openai:m --base-url {server.url} -o scores.jsonl")
    run("calibrate toy scores.jsonl -o toy.json")
    assert llmconf.load("toy.json").fingerprint["model"] == "openai:m"
