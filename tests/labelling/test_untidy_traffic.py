from pathlib import Path

import numpy as np
import openpyxl
import pytest

from llmconf import Escalation, InputError, MultipleChoice, Pipeline, Reply, read_rows
from llmconf.errors import LlmconfWarning
from llmconf.labelling.asking import read_to_label
from tests.embedded import TOPICS, messages, texts_of, topic_task
from tests.labelling.sheets import fill
from tests.support import run, write_lines

ROWS = messages(np.random.default_rng(0), 150)
TEXTS = texts_of(ROWS)
LEFT_OUT = "Empty messages are left out: 2 in all, the first at the data, row 1"


def topic(row):
    return row["question"].split()[0]


def gate_from(traffic, ask=topic):
    return Escalation(topic_task()).calibrate_from(traffic, ask, budget=80, alpha=0.3)


@pytest.mark.parametrize("ask", [topic, Pipeline(topic, version="1")])
def test_empty_messages_change_no_gate(ask):
    with pytest.warns(LlmconfWarning, match=LEFT_OUT):
        gate = gate_from(["", *TEXTS, " "], ask)
    assert gate.certified and gate.labelled == gate_from(TEXTS, ask).labelled


def test_ask_gets_its_own_row_after_an_empty_message():
    traffic = [{"question": "", "Topic": None}, *({"question": row["question"], "Topic": topic(row)} for row in ROWS)]
    with pytest.warns(LlmconfWarning, match="left out"):
        assert gate_from(traffic, lambda row: row["Topic"]).threshold == gate_from(TEXTS).threshold


def test_empty_messages_count_where_the_gate_would_answer_them():
    sure = Pipeline(lambda row: Reply("yes", confidence=0.9), version="1")
    recorded = [{"question": "Hello?" if at % 2 else "", "confidence": 0.9} for at in range(60)]
    for task in (None, sure):
        traffic = recorded if task is None else [{"question": row["question"]} for row in recorded]
        assert len(Escalation(task).labelling(traffic, budget=60).table.rows) == 60


def test_unlabelled_rows_may_be_lines_or_empty_whatever_the_labelled_columns_are():
    Path("traffic.txt").write_text("\n".join(TEXTS))
    labelled = [{"text": row["question"], "answer": row["answer"]} for row in messages(np.random.default_rng(1), 30)]

    def calibrated(unlabelled):
        return topic_task(unlabelled=unlabelled).calibrate(labelled, columns={"question": "text"})

    expected = calibrated(TEXTS).calibration_id
    assert calibrated("traffic.txt").calibration_id == expected
    with pytest.warns(LlmconfWarning, match=LEFT_OUT):
        assert calibrated([{"text": text} for text in ("", *TEXTS, None)]).calibration_id == expected


def test_a_text_file_has_a_message_on_each_line():
    lines = ['"Where", I ask, is it?', "Hi, cancel it; now", "refund", 'A 5" screen']
    Path("traffic.txt").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    table = read_to_label("traffic.txt", {})
    assert texts_of(table.rows) == lines and table.places[-1] == "traffic.txt, line 7"


@pytest.mark.parametrize("content", ["body\ttopic\nHi\tcard\n", 'body,topic\n"Hi\nthere",card\n', "Text\nHi\n"])
def test_a_table_in_a_text_file_is_not_taken_for_messages(content):
    Path("traffic.txt").write_text(content)
    assert not read_to_label("traffic.txt", {}).has("question")


def test_an_answer_that_is_not_on_the_list_says_how_to_go_on():
    with pytest.raises(InputError, match="ask may return None"):
        gate_from(TEXTS, lambda row: "something else")


def test_a_sheet_can_skip_a_row_of_a_gate():
    Path("colours.txt").write_text("red\ngreen")
    rows = [{"question": f"Q{at}", "prediction": "red", "confidence": at / 60} for at in range(60)]
    write_lines(Path("traffic.jsonl"), rows)
    label = "label traffic.jsonl --choices colours.txt --alpha 0.2 --budget 60 -o out.jsonl"
    assert "Write :skip" in run(f"{label} --export 1.xlsx").stderr
    assert [cell.value for cell in openpyxl.load_workbook("1.xlsx")["options"]["A"]] == ["red", "green", ":skip"]
    fill("1.xlsx", lambda row: {"Q30": ":skip", "Q31": ":S"}.get(row["question"], "red"))
    assert "Next:" in run(f"{label} --import 1.xlsx --export 2.xlsx").stderr
    skipped = [row["question"] for row in read_rows("out.jsonl") if row["drawn_with"].get("skipped")]
    assert sorted(skipped) == ["Q30", "Q31"]


def test_the_last_round_of_claims_writes_no_further_sheet():
    write_lines(Path("traffic.jsonl"), [{"context": "The sky is blue.", "response": "The sky is green."}])
    label = "label traffic.jsonl -o out.jsonl"
    run(f"{label} --export 1.xlsx")
    fill("1.xlsx", lambda row: "false")
    said = run(f"{label} --import 1.xlsx --export 2.xlsx").stderr
    assert said.endswith("calibrate claims out.jsonl -o calibration.json\n") and not Path("2.xlsx").exists()


def test_a_dearer_model_that_fails_from_the_start_skips_no_row():
    unreadable = MultipleChoice(Pipeline(lambda row: "Hm", version="1"), choices=TOPICS, votes=1)
    with pytest.raises(InputError, match="answered none"):
        Escalation(topic_task()).calibrate_from(TEXTS, unreadable, budget=24, alpha=0.3, labels="labels.jsonl")
    assert not any(row["drawn_with"].get("skipped") for row in read_rows("labels.jsonl"))


def red(row):
    with Path("calls").open("a") as calls:
        calls.write("x")
    return "red"


def test_a_dearer_pipeline_is_called_once_for_each_label():
    Path("colours.txt").write_text("red\ngreen")
    write_lines(Path("traffic.jsonl"), [{"question": f"Q{at}", "probs": [0.9, 0.1]} for at in range(30)])
    run(f"label traffic.jsonl --choices colours.txt --budget 30 --judge py:{__name__}:red --no-cache -o out.jsonl")
    assert len(Path("calls").read_text()) == 30
