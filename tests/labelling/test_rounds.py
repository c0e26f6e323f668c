from itertools import count
from pathlib import Path

import numpy as np
import pytest

import llmconf
from llmconf import Escalation, InputError, MultipleChoice
from tests.labelling.sheets import fill
from tests.support import classified, run, write_lines

OPTIONS = ["red", "green", "blue", "grey"]
PROBS, TRUTHS = classified(np.random.default_rng(0), 1500)
RECORDED = {
    "probs": [{"question": f"Q{at}", "probs": probs} for at, probs in enumerate(PROBS.tolist())],
    "confidence": [
        {"question": f"Q{at}", "prediction": OPTIONS[probs.argmax()], "confidence": probs.max()}
        for at, probs in enumerate(PROBS)
    ],
}
LABEL = "label traffic.jsonl --choices colours.txt --alpha 0.15 --budget 200 -o out.jsonl"


def truth(row):
    return OPTIONS[TRUTHS[int(row["question"][1:])]]


def cheap(row):
    probs = PROBS[int(row["question"][1:])]
    return dict(zip(OPTIONS, probs.tolist(), strict=True))


@pytest.fixture(autouse=True)
def colours(folder):
    Path("colours.txt").write_text("\n".join(OPTIONS))


def gate_by_the_printed_command(said):
    run(said.partition("Next: llmconf ")[2].splitlines()[0])
    return llmconf.load("calibration.json")


@pytest.mark.parametrize("kind", RECORDED)
def test_rounds_of_sheets_give_the_gate_that_python_gives(kind):
    write_lines(Path("traffic.jsonl"), RECORDED[kind])
    said = run(f"{LABEL} --export 0.xlsx").stderr
    for number in count():
        if "Next:" in said:
            break
        rows = fill(f"{number}.xlsx", truth)
        assert list(rows[0]) == ["answer", "question", "label_key"]
        assert [row["label_key"] for row in rows] == sorted(row["label_key"] for row in rows)
        said = run(f"{LABEL} --import {number}.xlsx --export {number + 1}.xlsx").stderr
    task = MultipleChoice(choices=OPTIONS) if kind == "probs" else None
    expected = Escalation(task).calibrate_from(RECORDED[kind], truth, budget=200, alpha=0.15)
    assert 1 < number <= 4 and expected.expected_automation > 0.3
    assert gate_by_the_printed_command(said).threshold == expected.threshold
    with pytest.raises(InputError, match="no random sample"):
        expected.evaluate("out.jsonl")


def test_the_terminal_resumes_and_goes_back():
    write_lines(Path("traffic.jsonl"), RECORDED["confidence"])
    first = run(LABEL, typed="red\ngreen\n:u\nblue\n:s\n").stderr
    assert "3 of at most 200" in first and "counts as a wrong answer" in first and "Prediction" not in first
    assert "Row 4 of 200" in run(LABEL).stderr
    assert [row["answer"] for row in llmconf.read_rows("out.jsonl") if "answer" in row] == ["red", "blue"]
    assert "whose alpha is 0.15" in run(LABEL.replace("0.15", "0.2"), 1).stderr


def test_a_dearer_model_labels_for_a_pipeline():
    write_lines(Path("traffic.jsonl"), [{"question": row["question"]} for row in RECORDED["probs"]])
    here = "py:tests.labelling.test_rounds"
    said = run(f"{LABEL} --model {here}:cheap --judge {here}:truth").stderr
    run(said.partition("Next: llmconf ")[2].splitlines()[0])
    gate = llmconf.load("calibration.json", llmconf.Pipeline(cheap))
    assert "truth" in gate.guarantee and gate.expected_automation > 0.3


def test_labels_that_open_no_gate_are_not_called_enough():
    write_lines(Path("traffic.jsonl"), RECORDED["confidence"])
    said = run(f"{LABEL} --export 0.xlsx").stderr
    for number in count():
        if "Next:" in said:
            break
        fill(f"{number}.xlsx", lambda row: "grey")
        said = run(f"{LABEL} --import {number}.xlsx --export {number + 1}.xlsx").stderr
    assert "escalates every row" in said and "enough" not in said
