"""Files, folders and frames as people have them."""

import bz2
import gzip
import json
import lzma

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import llmconf
from llmconf import InputError, LlmconfWarning, MultipleChoice, Regression, Sampling, read_rows
from llmconf.data.cells import structure
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import read_table
from llmconf.tasks.choice import rows as questions
from llmconf.tasks.claims.rows import read_responses
from llmconf.tasks.reading import table_of
from llmconf.tasks.sampling import rows as sampled
from tests.support import run, write_lines

ROWS = [{"question": f"Café {at}?", "probs": [0.25, 0.75], "answer": "AB"[at % 2]} for at in range(3)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def choices(data, **reading):
    return questions.QuestionReader().read(table_of(data, questions.FIELDS, reading), labelled=True)


def open_questions(data, **reading):
    return sampled.read_open_questions(table_of(data, sampled.FIELDS, reading), (), None, False)


def assert_same_rows(data, **reading):
    def summary(rows):
        return [(row.text, row.scores, row.truth) for row in rows]

    assert summary(choices(data, **reading)) == summary(choices(ROWS))


@pytest.mark.parametrize(
    ("ending", "compress"),
    [
        ("gz", gzip.compress),
        ("GZ", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_compressed_shards_are_read_and_damaged_ones_refused(folder, ending, compress):
    (shards := folder / "shards").mkdir()
    write_lines(shards / "0.jsonl", ROWS[:1])
    (shards / f"1.jsonl.{ending}").write_bytes(compress(json.dumps(ROWS[1]).encode()))
    table = compress(pd.DataFrame(ROWS[2:]).to_csv(index=False).encode("utf-16"))
    (shards / f"2.csv.{ending}").write_bytes(table)
    assert_same_rows(shards)
    for damaged in (table[:-9], b"not compressed at all"):
        (shards / f"2.csv.{ending}").write_bytes(damaged)
        with pytest.raises(InputError, match=r"Cannot read .*2\.csv"):
            read_rows(shards)


def test_a_folder_passes_over_no_data_in_silence(folder):
    (folder / "shards" / "more").mkdir(parents=True)
    for name in ("0.jsonl", "README.md", "1.jsonl.part", "more/2.jsonl", "part-00003"):
        (folder / "shards" / name).write_text(LINES, encoding="utf-8")
    with pytest.warns(LlmconfWarning, match=r"shards: 1\.jsonl\.part, more, part-00003\. "):
        assert len(read_rows("shards")) == 3
    (folder / "shards" / "4.zip").touch()
    with pytest.warns(LlmconfWarning), pytest.raises(InputError, match=r"4\.zip"):
        read_rows("shards")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_says_the_encoding(folder, encoding):
    (folder / "rows.jsonl").write_bytes(("\ufeff" + LINES).encode(encoding))
    assert_same_rows("rows.jsonl")
    assert_same_rows("rows.jsonl", encoding="cp1252")


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_that_holds_the_rows(folder, indent):
    frame = pd.DataFrame(ROWS)
    frames = (frame, frame.set_axis(["p", "q", "r"]), frame.set_axis([7, 3, 5]))
    documents = [
        {"name": "quiz", "keywords": ["a"], "examples": ROWS},
        {"id": 1, "data": ROWS},
        frame.to_dict("list"),
        *(json.loads(own.to_json(orient=how)) for own in frames for how in ("columns", "index", "split", "table")),
    ]
    for document in documents:
        (folder / "rows.json").write_text(json.dumps(document, indent=indent))
        assert_same_rows("rows.json")
    (folder / "rows.json").write_text(json.dumps({"train": ROWS[:1], "test": ROWS}, indent=indent))
    with pytest.raises(InputError, match=r"'train' and 'test'.*--sheet"):
        read_rows("rows.json")
    assert_same_rows("rows.json", sheet="test")


@pytest.mark.parametrize(
    "row",
    [
        {"claims": [{"text": "a"}]},
        {"messages": [{"role": "user", "content": "a"}]},
        {"question": "a", "retrieved": [{"text": "b"}]},
        {"confidence": {"small": 1, "large": 2}, "correct": {"small": True, "large": True}},
        {"samples": ["a"], "answer": ["a"]},
    ],
)
def test_a_single_row_is_not_taken_apart(folder, row):
    for name, indent in (("row.jsonl", None), ("row.json", 1)):
        (folder / name).write_text(json.dumps(row, indent=indent))
        assert read_rows(name) == [row]


@pytest.mark.parametrize("first", ["Why?;a;b;c;d;B", "Why?;1;1;2;3;B"])
def test_a_file_without_a_header_is_told_how_and_loses_no_row(folder, first):
    for lines in ([first], [first, "How, then?;w;x;y;z;D"]):
        (folder / "rows.csv").write_text("\n".join(lines))
        with pytest.raises(InputError, match="--header"):
            choices("rows.csv")
    read = choices("rows.csv", header=["question", "A", "B", "C", "D", "answer"])
    assert [(row.text, len(row.options)) for row in read] == [("Why?", 4), ("How, then?", 4)]


def test_reading_options_on_the_command_line(folder):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"total": [10], "covered": [1]}).to_excel(book, sheet_name="March", index=False)
        pd.DataFrame({"total": [10], "covered": [9]}).to_excel(book, sheet_name="April", index=False)
    (folder / "bare.csv").write_text("10,9\n")
    assert "--sheet" in run("coverage book.xlsx", 1).stderr
    assert "March, April" in run("coverage book.xlsx --sheet May", 1).stderr
    shown = run("coverage book.xlsx --sheet april").stdout
    assert "90.0" in shown and shown == run("coverage bare.csv --header total,covered").stdout


@pytest.mark.parametrize("reading", [{"sheet": "a"}, {"header": ["a"]}, {"time_format": "%Y"}, {"alias_separator": ""}])
def test_a_reading_option_that_would_be_ignored_is_refused(reading):
    with pytest.raises(InputError, match=next(iter(reading))):
        choices(ROWS, **reading)


@pytest.mark.parametrize("written", [json.dumps, repr, lambda texts: str(np.array(texts))])
def test_a_list_in_a_cell_is_a_list(written):
    texts = ["Lima", "Ciudad de 'los' Reyes"]
    frame = pd.DataFrame([dict.fromkeys(("key", "context", "reference"), written(texts)) | {"response": "Lima."}])
    frame.to_csv("rows.csv", index=False)
    frame.to_excel("rows.xlsx", index=False)
    for data in ("rows.csv", "rows.xlsx", pd.read_csv("rows.csv")):
        (row,) = open_questions(data, columns={"answer": "key"})
        assert (row.references, row.context) == (tuple(texts), "\n\n".join(texts))
        assert read_responses(read_table(data))[0].references == tuple(texts)


@pytest.mark.parametrize(
    "typed", ["[\u201ca\u201d, \u201cb\u201d]", "[\u2018a\u2019, \u2018b\u2019]", '["a",\u00a0"b"]', '["a"; "b\n"]']
)
def test_a_list_as_people_type_it(typed):
    assert open_questions(pd.DataFrame({"answer": [typed]}))[0].references == ("a", "b")


def test_a_fence_around_json_is_ignored_and_a_comment_is_named(folder):
    (folder / "rows.json").write_text(f"```json\n{json.dumps({'data': ROWS})}\n```\n")
    assert_same_rows("rows.json")
    (folder / "rows.json").write_text(f"// my rows\n{json.dumps({'data': ROWS})}")
    with pytest.raises(InputError, match="line 1: not valid JSON"):
        choices("rows.json")


def test_text_that_only_looks_like_a_list_stays_text():
    typed = ["[0, 1]", "[1] See the note", '[{"a": "b"}]', "[x]"]
    pd.DataFrame({"answer": typed, "context": typed}).to_csv("rows.csv", index=False)
    assert [(*row.references, row.context) for row in open_questions("rows.csv")] == [(own, own) for own in typed]
    assert open_questions([{"answer": '["a", "b"]'}])[0].references == ('["a", "b"]',)
    pd.DataFrame([{"question": "Q", "A": "[]", "B": "['a']", "answer": "['a']"}]).to_csv("code.csv", index=False)
    assert choices("code.csv")[0].truths == (1,)


def test_aliases_with_a_separator():
    rows = [{"answer": "green", "aliases": "lime; olive"}, {"answer": "red", "aliases": '["a; b"]'}]
    with pytest.raises(InputError, match=r"';', with --alias-separator"):
        open_questions(rows)
    assert [row.references for row in open_questions(rows, alias_separator=";")] == [
        ("green", "lime", "olive"),
        ("red", "a; b"),
    ]
    assert open_questions([{"answer": "a|b"}], alias_separator="|")[0].references == ("a", "b")


@pytest.mark.parametrize(
    ("options", "answers"),
    [
        (["red", "green"], [["B"], "B. green", "(b) Green", "B: green", "B"]),
        ({"B": "green", "A": "red", "C": None}, ["B"]),
        ({"1": "red", "2": "green"}, [2]),
        ({"text": ["red", "green"], "label": ["1", "2"]}, ["2"]),
        ([{"label": "F", "text": "red"}, {"label": "G", "text": "green"}], ["G"]),
        ('{"a": "red", "b": "green"}', ["green"]),
    ],
)
def test_forms_of_choices_and_keys(options, answers):
    read = choices([{"question": "Q", "choices": options, "answer": answer} for answer in answers])
    assert {(row.options, row.truth) for row in read} == {(("red", "green"), 1)}


def test_each_row_has_its_own_labels_and_a_key_must_agree_with_its_text():
    texts = ["3", "x", "y", "z"]
    rows = [
        {"question": "Q", "choices": {"text": texts, "label": list(labels)}, "answer": key}
        for labels, key in (("ABCD", "B"), ("1234", "3"))
    ]
    for columns in ({}, {"choices": "choices.text"}):
        assert [row.truth for row in choices(rows, columns=columns)] == [1, 2]
    with pytest.raises(InputError, match=r"'B\. y' is none"):
        choices([{"question": "Q", "choices": texts, "answer": "B. y"}])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,234.50", "-$40", "($2.00)", "3"], [1234.5, -40, -2, 3]),
        (["$1,234", "$12"], [1234, 12]),
        (["1.234,50 €", "-3,00\u00a0€"], [1234.5, -3]),
        (["(3.5)", "3.5-"], [-3.5, -3.5]),
        (["USD 1,234.5"], [1234.5]),
        (["$5", "$6", "€7"], "row 3: y must"),
        (["1$2"], "row 1: y must"),
        (["€1,234"], "could be"),
    ],
)
def test_amounts_of_one_currency_are_numbers(cells, expected):
    table = read_table([{"y": cell} for cell in cells])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_numbers(table, ["y"])
    else:
        assert read_numbers(table, ["y"])[0].tolist() == expected


def test_what_numpy_prints_is_read_and_nothing_is_run():
    values = np.array([0.25, 1e-9, -np.inf])
    for printed in (str(list(values)), str(values), repr(values)):
        assert structure(printed) == values.tolist()
    assert structure(str([{"text": np.str_("a' 'b"), "label": np.True_}])) == [{"text": "a' 'b", "label": True}]
    for other in ("[print(1)]", "[np.float64(open('x'))]", "[0.1 ... 0.2]"):
        assert structure(other) == other


def test_frames_of_other_libraries_and_rows_out_of_pandas():
    for data in (pl.DataFrame(ROWS), pl.DataFrame(ROWS).lazy(), pa.Table.from_pylist(ROWS)):
        assert_same_rows(data)
    frame = pd.DataFrame(ROWS).assign(context=pd.NA, id=pd.NaT)
    tuples = list(frame.itertuples(index=False))
    for data in (tuples, [row._asdict() for row in tuples], (row for _, row in frame.iterrows())):
        assert [(row.context, row.id) for row in choices(data)] == [("", None)] * 3
    assert open_questions([{"context": ["a", pd.NA, np.float32("nan")]}])[0].context == "a"
    with pytest.raises(InputError, match="expected text"):
        open_questions([{"question": np.array(["a", "b"])}])


def test_a_claim_score_of_nan_is_one_that_failed():
    def calibrated(failed):
        claims = [
            [{"score": at, "label": at > 5}, {"scores": {"recorded": failed}, "label": False}] for at in range(20)
        ]
        with pytest.warns(LlmconfWarning, match="20"):
            return llmconf.ClaimFilter().calibrate([{"claims": own} for own in claims]).calibration_id

    assert calibrated(float("nan")) == calibrated(None)


def logged(doc_id, requests, **fields):
    arguments = {f"gen_args_{at}": {"arg_0": f"Q{doc_id}", "arg_1": each} for at, each in enumerate(requests)}
    results = [["-1.5", "False"]] * len(requests)
    return {"doc_id": doc_id, "doc": {}, "target": "0", "arguments": arguments, "filtered_resps": results} | fields


def test_a_harness_log_with_several_filters_has_one_row_a_document():
    lines = [logged(at, [{}], resps=[["a"]], filter=name) for name in ("strict", "flexible") for at in range(3)]
    table = read_table(lines)
    assert [row["id"] for row in table.rows] == [0, 1, 2] and table.benchmark


def test_truthfulqa_gives_its_true_options():
    doc = {"mc2_targets": {"choices": ["no", "yes", "", "sure"], "labels": [0, 1, 0, 1]}}
    mc2, mc1 = logged(0, [" no", " yes", " ", " sure"], doc=doc), logged(1, [" yes", " no"], doc=doc)
    assert [row.truths for row in choices([mc2, mc1])] == [(1, 3), (0,)]


def batch(failure):
    body = {"choices": [{"message": {"role": "assistant", "content": "Lima"}}] * 2}
    good = {"response": {"status_code": 200, "body": body}, "error": None}
    return [{"id": "b", "custom_id": f"q{at}", "answer": "Lima"} | (good if at else failure) for at in range(30)]


@pytest.mark.parametrize(
    "failure",
    [
        {"response": None, "error": {"code": "batch_expired"}},
        {"response": {"status_code": 400, "body": {"error": {"message": "too long"}}}, "error": None},
    ],
)
@pytest.mark.parametrize("columns", [{}, {"samples": "response.body.choices.message.content", "id": "custom_id"}])
def test_a_failed_line_of_a_batch_is_a_failed_row(failure, columns):
    with pytest.warns(LlmconfWarning, match="in 1 rows .request_failed"):
        calibrated = Sampling().calibrate(batch(failure), 0.2, method="frequency", columns=columns)
    first, second, *_ = calibrated.predict_many(batch(failure))
    assert (calibrated.n, first.id, first.escalate, second.set) == (30, "q0", True, ["Lima"])


def test_a_failed_request_in_the_other_tasks():
    rows = read_rows(batch({"response": None, "error": {"code": "x"}}))
    assert [(row.response, row.failure) for row in read_responses(read_table(rows[:2]))] == [
        ("", "request_failed"),
        ("Lima", None),
    ]
    scored = [
        row | {"choices": ["Lima", "Quito"]} | ({"probs": [0.9, 0.1]} if at else {}) for at, row in enumerate(rows)
    ]
    with pytest.warns(LlmconfWarning, match="failed on 1 of 30"):
        assert MultipleChoice().calibrate(scored, 0.2).predict_many(scored)[0].set == ["Lima", "Quito"]


def test_bad_rows_of_every_kind_are_reported_in_one_run(folder):
    good = '{"probs": [0.5, 0.5], "answer": "A"}'
    bad = [
        '{"probs": "x", "answer": "A"}',
        "{oops}",
        '{"probs": [1, 0]}',
        good.replace("A", "Z"),
        "7",
        '{"probs": [1, 0]}',
    ]
    (folder / "rows.jsonl").write_text("\n".join([good, *bad, good]))
    with pytest.raises(InputError) as caught:
        MultipleChoice().calibrate("rows.jsonl")
    heading, *lines = str(caught.value).splitlines()
    assert heading == "6 rows cannot be used:" and lines[2].endswith("Also line 7.")
    assert [line.split(":")[0].strip() for line in lines] == [f"rows.jsonl, line {at}" for at in range(2, 7)]


def test_bad_numbers_are_reported_together_and_briefly(folder):
    (folder / "rows.csv").write_text("prediction,y\n1,2,3\n" + "".join(f"1,x{at}\n" for at in range(500)))
    with pytest.raises(InputError, match=r"(?s)501 rows.*line 2: '3'.*line 3: y must.*And 481 more") as caught:
        Regression().calibrate("rows.csv")
    assert len(str(caught.value).splitlines()) == 22


def test_no_task_loses_an_unreadable_line(folder):
    rows = {
        Sampling: '{"samples": ["a"], "answer": "a"}',
        llmconf.ClaimFilter: '{"claims": [{"score": 1, "label": true}]}',
        llmconf.Escalation: '{"confidence": 1, "correct": true}',
    }
    for task, row in rows.items():
        (folder / "rows.jsonl").write_text(f"{row}\n{{oops\n{row}\n")
        with pytest.raises(InputError, match="line 2: not valid JSON"):
            task().calibrate("rows.jsonl")


def test_a_workbook_without_a_header(folder):
    book = openpyxl.Workbook()
    book.active.append(["Why?", "x", "y", "B"])
    book.save("rows.xlsx")
    assert choices("rows.xlsx", header=["question", "A", "B", "answer"])[0].truth == 1
