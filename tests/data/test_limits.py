import json
import subprocess
import sys
from itertools import count, islice

import pytest

from llmconf import ClaimFilter, InputError, MultipleChoice, Regression, Sampling
from llmconf.data import limits
from tests.support import run, write_lines

QA = MultipleChoice().calibrate([{"probs": [0.3, 0.7], "answer": "AB"[n % 2]} for n in range(20)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    QA.save("qa.json")
    return tmp_path


@pytest.mark.parametrize(
    ("task", "name", "content", "limit"),
    [
        (MultipleChoice, "a.jsonl", lambda: json.dumps({"question": "x" * limits.CHARACTERS}), limits.CHARACTERS),
        (MultipleChoice, "a.csv", lambda: "question\n" + "x" * (limits.CHARACTERS + 1), limits.CHARACTERS),
        (
            MultipleChoice,
            "a.csv",
            lambda: ",".join(map(str, range(limits.COLUMNS + 1))) + "\n" + "x," * 20_001,
            limits.COLUMNS,
        ),
        (MultipleChoice, "a.jsonl", lambda: json.dumps({"logits": [0] * 10_001, "answer": 0}), limits.OPTIONS),
        (MultipleChoice, "a.jsonl", lambda: '{"a": ' + "[" * 70 + "]" * 70 + "}", limits.NESTING),
        (MultipleChoice, "a.json", lambda: "[" * 100_000, limits.NESTING),
        (MultipleChoice, "a.csv", lambda: "answer,probs\nA," + "[" * 100_000, limits.NESTING),
        (Sampling, "a.jsonl", lambda: json.dumps({"samples": ["x"] * 1001, "answer": "x"}), limits.SAMPLES),
        (ClaimFilter, "a.jsonl", lambda: json.dumps({"claims": [{"score": 1}] * 10_001}), limits.CLAIMS),
    ],
)
def test_past_a_limit_the_refusal_names_it(folder, task, name, content, limit):
    (folder / name).write_text(content())
    with pytest.raises(InputError, match=rf"{name}, .* the {limit:,} \w+ that llmconf takes"):
        task().calibrate(name)


def test_predictions_come_before_the_input_ends_and_keep_their_positions():
    endless = ({"probs": [0.5, 0.5]} for _ in count())
    assert [each.id for each in islice(QA.predict_stream(endless), 9000)] == list(range(9000))


def test_one_way_of_writing_decimals_holds_across_parts(folder):
    (folder / "long.csv").write_text("id;prediction\n" + "a;0,5\n" * 4096 + "b;1.234\n" * 3000)
    task = Regression().calibrate([{"prediction": 0, "y": 0}] * 20)
    assert list(task.predict_stream("long.csv"))[-1].upper == 1234


def test_a_bad_row_late_in_a_file_leaves_the_old_output(folder):
    write_lines(folder / "rows.jsonl", [{"probs": [0.5, 0.5]}] * 9000 + [{"probs": "x"}])
    (folder / "out.jsonl").write_text("old")
    assert "line 9001" in run("predict qa.json rows.jsonl -o out.jsonl", 1).stderr
    assert (folder / "out.jsonl").read_text() == "old" and len(list(folder.glob("*out*"))) == 1


def test_an_output_overwrites_no_input_however_it_is_named(folder):
    (folder / "shards").mkdir()
    rows = write_lines(folder / "shards" / "rows.jsonl", [{"probs": [0.5, 0.5]}])
    (folder / "link.jsonl").symlink_to(rows)
    for data, output in (("shards", rows), (rows, "link.jsonl"), (rows, "qa.json")):
        assert "an input too" in run(f"predict qa.json {data} -o {output}", 1).stderr
    with rows.open() as file:
        done = subprocess.run(
            [sys.executable, "-m", "llmconf", "predict", "qa.json", "-", "-o", rows], stdin=file, capture_output=True
        )
    assert b"an input too" in done.stderr and "probs" in rows.read_text() and "set" not in rows.read_text()


def test_escape_codes_and_rich_markup_stay_text_in_the_terminal(folder):
    nasty = "[bold red]x[/] \x1b]0;title\x07\x9b2J"
    write_lines(folder / "rows.jsonl", [{"probs": [0.6, 0.4], "choices": [nasty, "y"], "answer": "A", "topic": nasty}])
    for command in ("evaluate qa.json rows.jsonl --by topic", "predict qa.json rows.jsonl"):
        shown = run(command).output
        assert "[bold red]x[/]" in shown and not set(shown) & {"\x1b", "\x07", "\x9b"}
