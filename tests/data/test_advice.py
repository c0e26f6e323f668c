"""A message advises an option only where that option reaches the file."""

import openpyxl
import pytest

from llmconf import Escalation
from tests.support import run, write_lines


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "rows.jsonl", [{"response": "One is.", "probs": [0.5, 0.5], "answer": "a"}])
    (tmp_path / "one_row.csv").write_text("a,b\n")
    (tmp_path / "twice.csv").write_text("a,a\n1,2\n")
    (tmp_path / "wide.csv").write_text("label,key\n1,2\n", encoding="utf-16-le")
    (tmp_path / "lists.jsonl").write_text('{"a": [{"b": 1}], "c": [{"b": 1}]}')
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet()):
        sheet.append(["label", "key", "question"])
        sheet.append(["a", "b", "c"])
    book.save("two.xlsx")


@pytest.mark.parametrize(
    ("file", "option"),
    [
        ("one_row.csv", "--header"),
        ("twice.csv", "--header"),
        ("wide.csv", "--encoding"),
        ("lists.jsonl", "--sheet"),
        ("two.xlsx", "--sheet"),
    ],
)
def test_reading_options_are_advised_for_the_data_and_not_for_a_file_beside_it(file, option):
    assert option in run(f"label {file} -o out.jsonl", 1).stderr
    for command in ("label rows.jsonl --import", "calibrate choice rows.jsonl --choices"):
        message = run(f"{command} {file} -o out.json", 1).stderr
        assert file in message
        assert "--" not in message
    assert "Choose another output" in run(f"label rows.jsonl -o {file}", 1).stderr


def test_naming_one_column_keeps_the_remembered_names_of_the_others():
    rows = [{"sure": number / 100, "right": number >= 30} for number in range(100)]
    gate = Escalation().calibrate(rows, alpha=0.1, columns={"confidence": "sure", "correct": "right"})
    new = [{"sure": 0.995, "checked": False, "right": True}]
    assert gate.evaluate(new).coverage == 1
    assert gate.evaluate(new, columns={"correct": "checked"}).coverage == 0
