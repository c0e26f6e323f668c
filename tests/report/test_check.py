"""`evaluate` as a check, and the page of a gate."""

import base64
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from llmconf import Escalation, InputError, LlmconfWarning, Regression, Report
from tests.report.test_report import MARKUP, browser  # noqa: F401
from tests.support import rated, run, strict_json, write_lines

RNG = np.random.default_rng
SECRET = "Mrs Okafor"


def requests(seed, n, **changes):
    rows = rated(RNG(seed), n)
    named = [{"id": f"{SECRET} {seed} {at}", "question": f"I am {SECRET} {seed} {at}"} for at in range(n)]
    return [row | own | {"prediction": f"Dear {SECRET}"} | changes for row, own in zip(rows, named, strict=True)]


LABELLED, NEW = requests(0, 1500), requests(1, 1200)
GATE = Escalation().calibrate(LABELLED, 0.1)
AUTOMATED = [row for row in NEW if row["confidence"] > GATE.threshold]
WRONG = sum(not row["correct"] for row in AUTOMATED)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GATE.save("gate.json")
    write_lines(tmp_path / "held_out.jsonl", NEW)
    return tmp_path


@pytest.mark.parametrize(
    ("rows", "options", "status", "exit_code"),
    [
        (NEW, "", "pass", 0),
        (requests(2, 100, correct=False), "", "fail", 6),
        (NEW[:20], "", "cannot_tell", 7),
        (requests(2, 100, confidence=0.0), "", "cannot_tell", 7),
        (requests(2, 100, confidence=0.0), "--min-automated 0.2", "fail", 6),
        (NEW, "--min-automated 0.2", "pass", 0),
        (NEW, f"--min-automated {len(AUTOMATED) / len(NEW) + 0.005}", "cannot_tell", 7),
        (NEW, "--min-automated 0.6", "fail", 6),
    ],
)
def test_the_exit_code_follows_the_verdict_only_with_check(rows, options, status, exit_code, folder):
    write_lines(folder / "rows.jsonl", rows)
    verdict = strict_json(run(f"evaluate gate.json rows.jsonl {options} --json").stdout)["verdict"]
    assert verdict["status"] == status
    assert verdict["headline"] in run(f"evaluate gate.json rows.jsonl {options} --check", exit_code).stdout


def test_rows_that_calibrated_cannot_pass_but_can_fail():
    with pytest.warns(LlmconfWarning, match="no fair test"):
        assert Report(GATE, LABELLED).verdict.status == "cannot_tell"
    with pytest.warns(LlmconfWarning, match="no fair test"):
        assert Report(GATE, [row | {"correct": False} for row in LABELLED]).verdict.status == "fail"


def test_a_bound_on_the_final_answers_is_judged_on_all_rows():
    report = Report(Escalation().calibrate(LABELLED, 0.08, bound="final"), NEW)
    assert report.evaluation.error_among_automated > 0.12
    assert report.verdict.passed and "of 1,200 final answers" in report.verdict.explanation


def test_settings_that_would_be_ignored_or_would_leak_are_refused(folder):
    assert "--html" in run("evaluate gate.json held_out.jsonl --no-text", exit_code=2).stderr
    with pytest.raises(InputError, match="would quote the rows"):
        Report(GATE, NEW, "question", text=False)
    with pytest.raises(InputError, match="a share from 0 to 1"):
        Report(GATE, NEW, min_automated=50)
    forecasts = [{"prediction": 0, "y": y} for y in range(20)]
    with pytest.raises(InputError, match="no meaning for intervals"):
        Report(Regression().calibrate(forecasts), forecasts, min_automated=0.5)


def test_a_slices_name_stays_text_in_markdown(folder):
    name = "a|b\n# [c](d) <i>e</i> `f` @g www.h.example"
    write_lines(folder / "rows.jsonl", [row | {"topic": name} for row in NEW])
    run("evaluate gate.json rows.jsonl --by topic --markdown result.md")
    markdown = (folder / "result.md").read_text("utf-8")
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    pieces = [piece for token in tokens for piece in token.children or ()]
    assert {piece.type for piece in pieces} == {"text"} and SECRET not in markdown and "@g" not in markdown
    assert name.replace("\n", " ") in [piece.content.replace("\u200b", "") for piece in pieces]


def test_a_gates_page_in_a_browser(browser, folder):  # noqa: F811
    Report(GATE, NEW, "group", title=MARKUP, owner="Support <b>team</b>").save("gate.html")
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((folder / "gate.html").as_uri())
    assert page.inner_text("h1") == MARKUP and page.inner_text(".owner") == "Owner: Support <b>team</b>"
    assert page.inner_text(".guarantee") == "At most 10% of the answers that are given automatically are wrong."
    counts = [text.split()[0] for text in page.locator(".figures dd").all_inner_texts()]
    assert counts == ["1,200", str(len(AUTOMATED)), str(WRONG), str(1200 - len(AUTOMATED))]
    assert f"above {GATE.threshold:.4g}" in page.inner_text(".thresholds")
    assert page.inner_text(".statement") == GATE.guarantee and SECRET in page.inner_text(".texts")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390 and not page.locator("script").count()


def test_a_gates_page_without_text_quotes_nothing_and_does_not_speak_of_coverage(folder):
    run("evaluate gate.json held_out.jsonl --html gate.html --no-text")
    html = (folder / "gate.html").read_text("utf-8")
    plots = [base64.b64decode(image).decode() for image in re.findall(r'base64,([^"]+)', html)]
    assert len(plots) == 3 and not any(re.search(f"{SECRET}|coverage", text, re.I) for text in (html, *plots))
    first = int(re.search(r"counted from 1: (\d+)", html)[1])
    assert NEW[first - 1] == max((row for row in NEW if not row["correct"]), key=lambda row: row["confidence"])


def test_the_pytest_example_of_the_docs_passes_and_can_fail(folder):
    page = (Path(__file__).parents[2] / "docs" / "evals.md").read_text("utf-8")
    (example,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    (folder / "test_gate.py").write_text(example, "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]
    write_lines(folder / "before.jsonl", NEW)
    write_lines(folder / "after.jsonl", [row | {"correct": False} for row in NEW])
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output and "AssertionError: Worse in quality" in output
