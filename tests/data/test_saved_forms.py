"""A sample of each task, saved as people save it, gives what the clean rows give."""

import codecs
import csv
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import llmconf
from llmconf import InputError
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import read_table
from tests.support import claimed, classified, rated, run, sampled

RNG = np.random.default_rng(0)
TYPED = ["None", "007", "1.50", "=1+1", "NA", "TRUE", 'a "b"; c, d', "é\nß"]


def choice_rows():
    probs, truths = classified(RNG, 40, 3)
    rows = []
    for at, (own, truth) in enumerate(zip(probs.round(4).tolist(), truths.tolist(), strict=True)):
        options = [*TYPED, *TYPED][at % 8 : at % 8 + 2 + at % 2]
        named = dict(zip("abc", [*options, ""], strict=False))
        rows.append(
            {
                "question": f"Q{at}?",
                **named,
                "answer": options[truth % len(options)],
                "probs": [p + 0.0001 for p in own[: len(options)]],
            }
        )
    return [row | {"probs": [min(p, 1) for p in row["probs"]]} for row in rows]


SAMPLES = {
    "choice": choice_rows(),
    "sampling": [{name: row[name] for name in ("samples", "correct")} for row in sampled(RNG, 40, 5)],
    "claims": claimed(RNG, 40),
    "escalation": [row | {"confidence": round(row["confidence"], 4)} for row in rated(RNG, 80)],
    "regression": [{"prediction": round(p, 2), "y": round(y, 2)} for p, y in RNG.normal(1000, 900, (40, 2)).tolist()],
    "coverage": [{"label": "007", "total": 1200, "covered": 1100}, {"label": "é", "total": 50, "covered": 44}],
}


def as_cell(value, decimal=".", truths=("false", "true")):
    if isinstance(value, bool):
        return truths[value]
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    return json.dumps(value) if isinstance(value, list) else str(value)


def delimited(rows, delimiter=",", end="\n", header=str, above=(), gaps=False, **cells):
    text = io.StringIO()
    lines = [[as_cell(value, **cells) for value in row.values()] for row in rows]
    lines = [line for own in lines for line in ([own, [""] * len(own)] if gaps else [own])]
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows([*above, map(header, rows[0]), *lines])
    return text.getvalue()


def workbook(rows, path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this workbook"])
    sheet = book.create_sheet("Rows")
    for line in (["My labels"], [], [None, *map(str.title, rows[0])]):
        sheet.append(line)
    for row in rows:
        sheet.append([None, *(json.dumps(value) if isinstance(value, list) else value for value in row.values())])
    book.save(path)


def written(make, encoding="utf-8"):
    return lambda rows, path: path.write_bytes(make(rows).encode(encoding))


def lines(rows, end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)


FORMS = {
    "plain.csv": written(delimited),
    "windows.CSV": written(lambda rows: delimited(rows, end="\r\n", truths=("FALSE", "TRUE")), "utf-8-sig"),
    "german.csv": written(lambda rows: "sep=;\n" + delimited(rows, ";", decimal=",", truths=("0", "1"))),
    "quoted commas.csv": written(lambda rows: delimited(rows, decimal=",", truths=("No", "Yes"))),
    "titled.csv": written(
        lambda rows: delimited(rows, header=lambda name: f" {name.upper()} ", above=[["Labels, May"], []], gaps=True)
    ),
    "joined.csv": written(lambda rows: "\ufeff" + delimited(rows[:1]) + "\ufeff" + delimited(rows[1:])),
    "pasted.txt": written(lambda rows: f"```csv\n{delimited(rows)}```\n"),
    "tabs.tsv": written(lambda rows: delimited(rows, "\t")),
    "rows.json": written(lambda rows: json.dumps(rows, indent=2), "utf-8-sig"),
    "rows.jsonl": written(lambda rows: lines(rows, "\r\n\r\n")),
    "rows.xlsx": workbook,
    "rows.parquet": lambda rows, path: pd.DataFrame(rows).to_parquet(path),
}


def result(task, data, more="", typed=None):
    if task == "coverage":
        return run(f"coverage '{data}' --json {more}", typed=typed).stdout
    run(f"calibrate {task} '{data}' --alpha 0.4 -o out.json {more}", typed=typed)
    return llmconf.load("out.json").calibration_id, run(f"predict out.json '{data}' {more}", typed=typed).stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("task", SAMPLES)
def test_every_form_gives_the_same(task, folder):
    rows = SAMPLES[task]
    written(lines)(rows, folder / "clean.jsonl")
    expected = result(task, "clean.jsonl")
    for name, save in FORMS.items():
        save(rows, folder / name)
        assert result(task, name) == expected, name
    for content in (lines(rows), delimited(rows, ";", "\r\n", decimal=",")):
        assert result(task, "-", typed=codecs.BOM_UTF8 + content.encode()) == expected
    (folder / "shards").mkdir()
    written(lines)(rows[:1], folder / "shards" / "a.jsonl")
    written(delimited)(rows[1:], folder / "shards" / "b.csv")
    assert result(task, "shards") == expected
    for encoding in ("utf-16", "cp1252"):
        written(delimited, encoding)(rows, folder / "other.csv")
        assert result(task, "other.csv", f"--encoding {encoding}") == expected


@pytest.mark.parametrize(
    "task", [llmconf.MultipleChoice, llmconf.Sampling, llmconf.ClaimFilter, llmconf.Escalation, llmconf.Regression]
)
def test_dataframes_and_datasets(task):
    import datasets

    rows = SAMPLES[{"MultipleChoice": "choice", "ClaimFilter": "claims"}.get(task.__name__, task.__name__.lower())]
    forms = (
        rows,
        iter(rows),
        pd.DataFrame(rows),
        datasets.Dataset.from_list(rows).with_format("numpy"),
        datasets.Dataset.from_list(rows).to_iterable_dataset(),
    )
    assert len({task().calibrate(form, 0.4).calibration_id for form in forms}) == 1


def test_a_row_of_totals_is_refused():
    rows = [{"prediction": at, "y": 2 * at} for at in (1, 2, 3, 4, 10)]
    with pytest.raises(InputError, match="row 5: it is the sum"):
        llmconf.Regression().calibrate(rows)


def test_a_workbook_shows_what_was_typed_and_keeps_its_numbers(folder):
    book = openpyxl.Workbook()
    formats = {"000": 7, "0.00": 1.5, "0%": 0.05, '"$"#,##0.00_);("$"#,##0.00)': 1234.5, "0.0": -2.345, "General": 3}
    book.active.append(["y"])
    for at, (form, value) in enumerate(formats.items(), 2):
        book.active.cell(at, 1, value).number_format = form
    book.save("typed.xlsx")
    table = read_table("typed.xlsx", ["y"])
    assert [row["y"] for row in table.rows] == ["007", "1.50", "5%", "$1,234.50", "-2.345", "3"]
    assert read_numbers(table, ["y"])[0].tolist() == list(formats.values())
    book.copy_worksheet(book.active)
    book.save("two.xlsx")
    with pytest.raises(InputError, match="'Sheet' and 'Sheet Copy'"):
        read_table("two.xlsx", ["y"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x;y\n1;1,234\n1;2", [1.234, 2]),
        ("x;y\n1;1.234,5\n1;2.000", [1234.5, 2000]),
        ("x;y\n1;1.234\n1;0.5", [1.234, 0.5]),
        ('x,y\n1,"1,234.5"\n1,\u221212 %', [1234.5, -0.12]),
        ("x\ty\n1\t1 234,5\n1\t1e3", [1234.5, 1000]),
        ('x,y\n1,"1,234"\n1,2', "could be 1.234 or 1234"),
        ("x;y\n1;1.234\n1;2", "could be 1234 or 1.234"),
        ("x;y\n1;1,5\n1;2.5\n1;3.5", "line 2: y must be a finite number"),
        ("x,y\n1,#N/A", "found '#N/A'"),
        ("x,y\n1,nan", "found 'nan'"),
    ],
)
def test_numbers_are_read_one_way_or_refused(folder, content, expected):
    (folder / "numbers.csv").write_text(content, encoding="utf-8")
    table = read_table("numbers.csv", ["x", "y"])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_numbers(table, ["y"])
    else:
        assert read_numbers(table, ["y"])[0].tolist() == expected
