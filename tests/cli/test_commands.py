import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from llmconf.backends.cache import CallCache
from llmconf.data.tables import read_table
from tests.support import FLAN, GPT2, classified, recorded_rows, run, sampled, strict_json, write_lines


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("labelled.jsonl", 0), ("new.jsonl", 1)):
        rows = recorded_rows(*classified(np.random.default_rng(seed), 600), topic=["x", "y"] * 300)
        write_lines(tmp_path / name, rows)
    return tmp_path


def test_recorded_scores_from_calibration_to_evaluation(folder):
    summary = run("calibrate choice labelled.jsonl --group-by topic --holdout 0.25 -o qa.json")
    assert "within each group" in summary.stdout and "Held out" in summary.stdout
    predictions = [strict_json(line) for line in run("predict qa.json new.jsonl").stdout.splitlines()]
    assert [prediction["id"] for prediction in predictions] == list(range(600))
    assert set(predictions[0]) == {"id", "set", "top", "probs", "escalate", "reason", "calibration_id", "topic"}
    truths = [row["answer"] for row in read_table("new.jsonl").rows]
    figures = strict_json(run("evaluate qa.json new.jsonl --json").stdout)
    assert figures["coverage"] == np.mean(
        [truth in each["set"] for truth, each in zip(truths, predictions, strict=True)]
    )
    assert list(figures["slices"]) == ["x", "y"]
    assert json.loads(run("evaluate qa.json new.jsonl --json --alpha 0.3").stdout)["mean_size"] < figures["mean_size"]
    run("predict qa.json new.jsonl -o out.jsonl")
    assert list(map(json.loads, (folder / "out.jsonl").read_text().splitlines())) == predictions


def test_sweep():
    levels = strict_json(run("sweep choice labelled.jsonl --alpha 0.3 --alpha 0.05 --json").stdout)["levels"]
    assert [level["alpha"] for level in levels] == [0.05, 0.3]
    assert levels[0]["escalation_rate"] > levels[1]["escalation_rate"]
    assert len(run("sweep choice labelled.jsonl").stdout.splitlines()) == 8


def test_sampling_from_calibration_to_evaluation(folder):
    for name, seed in (("drawn.jsonl", 0), ("more.jsonl", 1)):
        write_lines(folder / name, sampled(np.random.default_rng(seed), 400))
    assert "--abstain" in run("calibrate sampling drawn.jsonl --alpha 0.01 -o other.json").stderr
    assert "few draws" in run("calibrate sampling drawn.jsonl --alpha 0.2 --prefer few-draws -o qa.json").stdout
    predictions = [strict_json(line) for line in run("predict qa.json more.jsonl").stdout.splitlines()]
    figures = strict_json(run("evaluate qa.json more.jsonl --json").stdout)
    assert figures["coverage"] == np.mean(["right" in each["set"] for each in predictions])
    assert figures["mean_draws"] == np.mean([each["draws"] for each in predictions]) < 8
    assert "mean draws" in run("sweep sampling drawn.jsonl --method clm").stdout


def test_plan():
    plan = strict_json(run("plan --alpha 0.1 --n 1000 --json").stdout)
    assert (plan["rank"], plan["coverage_sd"]) == (901, pytest.approx(0.00947, abs=1e-5))
    assert "19 are needed" in run("plan --alpha 0.05 --n 10").stdout
    assert "within 1 points of 90%" in run("plan --tolerance 0.01").stdout


@pytest.mark.parametrize("command", ["online init state.json", "coverage --total 10 --covered 9"])
def test_a_reading_option_without_a_file_is_refused(folder, command):
    assert "--encoding needs a" in run(f"{command} --encoding cp1252", exit_code=2).stderr
    assert not (folder / "state.json").exists()


def test_a_warning_goes_to_stderr_alone():
    result = run("calibrate choice labelled.jsonl --alpha 0.0001 -o qa.json --json")
    assert "9999 are needed" in result.stderr and strict_json(result.stdout)["n"] > 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("calibrate choice missing.csv -o qa.json", "no file missing.csv"),
        ("calibrate choice world_facts -o qa.json", "--model"),
        ("calibrate choice labelled.jsonl -o labelled.jsonl", "would be overwritten"),
        ("calibrate choice labelled.jsonl -o nowhere/qa.json", "no folder nowhere"),
        ("score choice labelled.jsonl -o scores.jsonl", "already has scores"),
        ("predict labelled.jsonl new.jsonl", "not a calibration file"),
    ],
)
def test_a_mistake_is_one_short_message(folder, command, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(command, exit_code=1)
    assert message in result.stderr and not result.stdout and len(result.stderr.splitlines()) == 1
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("statement", ["import llmconf.cli", "import llmconf; llmconf.MultipleChoice, llmconf.load"])
def test_no_heavy_library_is_imported(statement):
    loaded = subprocess.check_output([sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)"], text=True)
    heavy = {"torch", "transformers", "datasets", "pandas", "openai", "sklearn", "scipy", "jinja2", "asyncio"}
    assert not heavy & set(loaded.split())


@pytest.mark.model
def test_a_killed_run_resumes_and_a_rerun_calls_no_model(folder):
    facts = read_table("world_facts").rows
    write_lines(folder / "facts.jsonl", facts[:400])
    write_lines(folder / "more.jsonl", facts[400:420])
    command = f"score choice facts.jsonl --model {FLAN} -o scores.jsonl"
    process = subprocess.Popen([sys.executable, "-m", "llmconf", *command.split()])
    while process.poll() is None and not CallCache().entries():
        time.sleep(0.05)
    process.kill()
    assert process.wait() == -signal.SIGKILL and not (folder / "scores.jsonl").exists()
    assert " 0 results from the cache" not in run(command).stderr
    assert run(command).stderr.startswith("0 model calls")
    assert "model calls" not in run("calibrate choice scores.jsonl -o qa.json").stderr
    assert len(run("predict qa.json more.jsonl").stdout.splitlines()) == 20
    assert "field 'model'" in run(f"predict qa.json more.jsonl --model {GPT2}", exit_code=1).stderr
    assert "field 'dtype'" in run("predict qa.json more.jsonl --dtype bfloat16", exit_code=1).stderr


@pytest.mark.model
def test_demo_of_escalation():
    output = run("demo escalation").stdout
    assert all(part in output for part in ("without labels", "from the most confident", "Answered:\n", "Escalated:"))


@pytest.mark.model
def test_demo_of_claims():
    output = run("demo claims --rows 60").stdout
    assert all(part in output for part in ("no false claim after", "claims kept", "  kept    ", "  dropped "))


@pytest.mark.model
@pytest.mark.parametrize("arguments", ["--rows 200", "sampling --rows 150 --alpha 0.35"])
def test_demo(arguments):
    output = run(f"demo {arguments}").stdout
    assert all(part in output for part in ("for at least", "Held out", "Set sizes", "Answered:\n", "Escalated:\n"))
