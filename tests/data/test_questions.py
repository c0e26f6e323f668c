import csv
import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from llmconf import InputError
from llmconf.data.tables import read_table
from llmconf.tasks.choice.label_lists import read_labels
from llmconf.tasks.choice.rows import FIELDS, QuestionReader

CLEAN = 'question,A,B,C,answer\n"Which, of these?",None,NA,007,NA\nCafé price?,1.50,1.5,,1.50\n'
EXPECTED = [("Which, of these?", ("None", "NA", "007"), 1), ("Café price?", ("1.50", "1.5"), 0)]
ROWS = [{"question": text, "choices": list(options), "answer": options[truth]} for text, options, truth in EXPECTED]


def read(data, **reading):
    questions = QuestionReader().read(read_table(data, FIELDS, **reading), labelled=True)
    return [(question.text, question.options, question.truth) for question in questions]


def saved(tmp_path, content, name="rows.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(content.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("Which;", "Which,"),
        CLEAN.replace(",", "\t").replace("Which\t", "Which,"),
        CLEAN.replace("question,A,B,C,answer", " Question ,a, B,c,ANSWER"),
        CLEAN.replace("A,B,C", "Option A,Option B,Option C"),
        "Quiz for March,,,,\n\n" + CLEAN + "\n,,,,\n",
        CLEAN.replace("\n", ",,\n"),
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert read(saved(tmp_path, content)) == EXPECTED


def test_every_kind_of_data_reads_alike(tmp_path):
    from datasets import Dataset

    frame = pd.DataFrame(ROWS)
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "pandas.csv")
    lines = "\n\n".join(map(json.dumps, ROWS)).replace('"1.50"', "1.50")
    sources = [
        ROWS,
        frame,
        pd.read_parquet(tmp_path / "rows.parquet"),
        Dataset.from_list(ROWS),
        tmp_path / "rows.parquet",
        tmp_path / "pandas.csv",
        saved(tmp_path, lines, "rows.jsonl"),
        saved(tmp_path, json.dumps(ROWS, indent=2), "rows.json"),
    ]
    assert [read(source) for source in sources] == [EXPECTED] * len(sources)


def test_another_encoding_is_refused_until_it_is_named(tmp_path):
    path = saved(tmp_path, CLEAN, encoding="cp1252")
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert read(path, encoding="cp1252") == EXPECTED


def test_columns_can_be_mapped(tmp_path):
    path = saved(tmp_path, CLEAN.replace("question", "Item Text").replace("answer", "key"))
    assert read(path, columns={"question": "item text", "answer": "Key"}) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("answer", "key"), "no column 'answer'.*question, a, b, c, key"),
        (CLEAN.replace("question", "text"), "no column 'question'"),
        ("question,answer\nWhy?,A\n", "no column 'choices'"),
        (CLEAN.replace(",C,", ",B,"), "two columns named 'b'"),
        (CLEAN.replace('"', ""), "line 2: 'NA' is under no column"),
        (CLEAN.replace('?"', "?"), "line 2: a quoted cell"),
        (CLEAN.replace("None,NA", "None,"), "line 2: option B is empty"),
        (CLEAN.replace("1.5,,1.50", "1.5,,"), "line 3: the answer is empty"),
        (CLEAN.replace("Café price?", ""), "line 3: the question is empty"),
        ("question,choices,answer\nWhy?,x|y,x\n", "choices must be a list"),
        ("question,choices,answer\nWhy?,['x' ... 'y'],x\n", "choices must be a list"),
        ("question,A,B,answer\n", "no rows"),
    ],
)
def test_bad_csv(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"probs": [0.5, NaN], "answer": 0}', "probs has NaN"),
        ('{"probs": [0.5, null], "answer": 0}', "list of numbers"),
        ('{"probs": [-0.7, -0.7], "answer": 0}', "named logits"),
        ('{"logits": [Infinity, 0], "answer": 0}', "finite"),
        ('{"probs": [1, 0], "logits": [1, 0], "answer": 0}', "both"),
        ('{"probs": {"a": [1, 0], "b": [1, 0, 0]}, "answer": 0}', "one score for each option"),
        ('{"probs": [1, 0], "choices": ["x", "y", "z"], "answer": 0}', "3 options and 2 scores"),
        ('{"messages": "hello", "choices": ["x", "y"], "answer": 0}', "messages must be a list"),
        ('{"probs": [1, 0], "answer": 0', "not valid JSON"),
        ('{"question": "cut \\ud83d", "choices": ["x", "y"], "answer": 0}', "half of a character"),
        ("[1, 0]", "named fields"),
    ],
)
def test_bad_json_lines_name_the_line(tmp_path, line, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(saved(tmp_path, '{"probs": [1, 0], "answer": 0}\n' + line, "rows.jsonl"))


cell = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters='\n",;\t'), min_size=1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(cell.map(str.strip).filter(bool), min_size=3, max_size=3, unique=True), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv(tmp_path, cells, delimiter):
    with (tmp_path / "any.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["question", "A", "B", "answer"], [*cells, cells[2]]])
    (question,) = QuestionReader().read(read_table(tmp_path / "any.csv", FIELDS), True, "text")
    assert (question.text, *question.options, question.truth) == (*cells, 1)


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("labels.txt", "\ufeffNone\r\n\r\n007 \r\n", ""),
        ("labels.json", '["None", "007"]', ""),
        ("labels.json", '{"None": "no, none", "007": ""}', "no, none"),
        ("labels.csv", "Label;Description\nNone;no, none\n007;\n", "no, none"),
    ],
)
def test_label_lists(tmp_path, name, content, description):
    assert read_labels(saved(tmp_path, content, name)) == [["None", description], ["007", ""]]


@pytest.mark.parametrize("labels", [["a"], ["a", "b", "a"], ["a", ""], {"a", "b"}])
def test_bad_label_lists(labels):
    with pytest.raises(InputError):
        read_labels(labels)
