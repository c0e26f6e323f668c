"""An output is in the format that its name says, and reads back to the same rows."""

import csv
import gzip
import json
import math

import openpyxl
import pandas as pd
import pytest

import llmconf
from llmconf import InputError, read_rows
from llmconf.backends import ScriptedBackend
from llmconf.data.cells import structure
from llmconf.data.outputs import write_rows
from llmconf.data.tables import read_table
from llmconf.storage.documents import as_stored
from llmconf.tasks.choice.rows import QuestionReader
from tests.data.test_saved_forms import SAMPLES
from tests.support import run, write_lines

NAMES = ["out.csv", "out.tsv", "out.XLSX", "out.parquet", "out.json", "out.jsonl.gz", "out.csv.xz"]
TEXTS = ["=1+1", " -2", "'=x", "@a", "\t+1", "a\r\nb\x1b\0", "_x000D_", '["a"]', '"a"', "007", "é, 😀;", "'"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", NAMES)
def test_text_numbers_and_lists_come_back(name):
    rows = [{"answer": text, "mixed": [text, {"a": 1}], "upper": -0.1 - 0.2} for text in TEXTS]
    rows[-1] |= {"upper": math.inf, "late": 2**70}
    write_rows(name, iter(rows))
    back = read_rows(name)
    assert [(row["answer"], structure(row["mixed"]), float(row["upper"])) for row in back] == [
        (row["answer"], row["mixed"], row["upper"]) for row in rows
    ]
    assert int(back[-1]["late"]) == 2**70 and set(back[-1]) == set(rows[-1])
    write_rows(name, [])
    assert read_rows(name) == []


def test_no_text_becomes_a_formula(folder):
    rows = [{"=name": text} for text in TEXTS]
    write_rows("out.csv", rows)
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for line in csv.reader(file) for cell in line if cell.lstrip().startswith(tuple("=+-@"))]
    write_rows("out.xlsx", rows)
    assert {row[0].data_type for row in openpyxl.load_workbook("out.xlsx").active.rows} == {"s"}


def test_an_apostrophe_in_another_file_is_kept(folder):
    (folder / "theirs.csv").write_text('\ufeff"answer"\n"\'-\' is minus"\n', encoding="utf-8")
    assert read_rows("theirs.csv") == [{"answer": "'-' is minus"}]


def test_other_programs_read_predictions_and_so_does_the_monitor(folder):
    rows = [{"id": at, "probs": [0.9, 0.1], "choices": ["=x", "y"], "answer": "AB"[at < 2]} for at in range(40)]
    write_lines(folder / "rows.jsonl", rows)
    run("calibrate choice rows.jsonl -o qa.json")
    run("predict qa.json rows.jsonl -o out.jsonl")
    expected = vars(llmconf.monitor(llmconf.load("qa.json"), "out.jsonl", rows))
    for name, read in (("p.csv", pd.read_csv), ("p.xlsx", pd.read_excel), ("p.parquet", pd.read_parquet)):
        run(f"predict qa.json rows.jsonl -o {name}")
        frame = read(name)
        assert frame.id.tolist() == list(range(40)) and frame.escalate.dtype == bool
        assert as_stored(vars(llmconf.monitor(llmconf.load("qa.json"), name, rows))) == as_stored(expected)
    run("predict qa.json rows.jsonl -o p.json.gz")
    assert len(json.loads(gzip.decompress((folder / "p.json.gz").read_bytes()))) == 40


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("name", NAMES[:4])
def test_score_records_give_the_same_calibration(name):
    model = ScriptedBackend(lambda request: "A", kinds=["sample"])
    rows = [{"question": f"-{at}?", "context": '["c"]', "choices": ["=x", "y"], "answer": "A"} for at in range(12)]
    for task in (llmconf.MultipleChoice, llmconf.Sampling):
        records = task(model).score(rows, name)
        assert task().calibrate(name, 0.5).calibration_id == task().calibrate(records, 0.5).calibration_id


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("task", ["sampling", "claims", "escalation", "regression"])
def test_the_monitor_reads_every_tasks_predictions_from_a_table(folder, task):
    write_lines(folder / "rows.jsonl", [row | {"id": at} for at, row in enumerate(SAMPLES[task])])
    run(f"calibrate {task} rows.jsonl --alpha 0.4 -o c.json")
    calibrated, found = llmconf.load("c.json"), []
    for name in ("out.jsonl", *NAMES[:4]):
        run(f"predict c.json rows.jsonl -o {name}")
        found.append(as_stored(vars(llmconf.monitor(calibrated, name, "rows.jsonl"))))
    assert found == found[:1] * 5


def test_a_queue_exports_a_workbook_to_calibrate_on():
    rows = [{"question": f"={at}", "choices": ["-x", "y"], "probs": [0.5, 0.5], "answer": "A"} for at in range(20)]
    queue = llmconf.ReviewQueue("queue.db", audit=1)
    router = llmconf.Router(llmconf.MultipleChoice().calibrate(rows), queue)
    router.route("=1+1", choices=["-x", "y"], probs=[0.5, 0.5])
    run("review queue.db --resolve 1 A --export open.xlsx")
    (question,) = QuestionReader().read(read_table("open.xlsx"), labelled=True)
    assert (question.text, question.options, question.truth) == ("=1+1", ("-x", "y"), 0)


@pytest.mark.parametrize("name", NAMES[:4])
def test_labelling_resumes_from_any_format(folder, name):
    write_lines(folder / "rows.jsonl", [{"question": "=1", "response": "- One is.\r\n- Two is. "}])
    run(f"label rows.jsonl -o {name}", typed="t\nq\n")
    assert "1 true, 1 false, 0 unknown, 0 open" in run(f"label rows.jsonl -o {name}", typed="f\n").stderr


@pytest.mark.parametrize("name", ["out.xls", "out.ods", "out.zip", "out.xlsx.gz", "out.jsonl.zst"])
def test_a_format_that_cannot_be_written_is_refused_before_the_work(folder, name):
    assert "name a .jsonl" in run(f"predict missing.json missing.csv -o {name}", 1).stderr


def test_a_cell_too_long_for_a_workbook_is_not_cut(folder):
    with pytest.raises(InputError, match="row 2 does not fit"):
        write_rows("out.xlsx", [{"context": "x" * 40_000}])
    assert not list(folder.iterdir())
