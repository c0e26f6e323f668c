"""Less usual spellings of the files that people have."""

import pytest

from llmconf import InputError, read_rows
from llmconf.data.conversations import read_messages
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import read_table
from llmconf.data.times import standard_times


def chat(asked, reply):
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": reply}]


@pytest.mark.parametrize(
    ("asked", "answer"),
    [("Q: 2 + 2?", None), ("Be brief.\n\nQuestion: 2 + 2?\nAnswer:", None), ("Tell me: what is 2 + 2? Thanks", "4")],
)
def test_a_short_question_inside_a_template_keeps_the_label_out_of_the_history(asked, answer):
    (row,) = read_table([{"question": "2 + 2?", "answer": answer, "messages": chat(asked, "4")}], ["messages"]).rows
    assert (row["messages"], row["answer"]) == ([], "4")


def test_a_short_follow_up_keeps_its_history():
    messages = chat("It rains. Why? I wonder.", "Clouds.")
    (row,) = read_table([{"question": "Why?", "answer": "Heat", "messages": messages}], ["messages"]).rows
    assert row["messages"] == messages


def test_langchain_messages_that_name_only_their_class():
    stored = {"lc": 1, "type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Hello"}}
    streamed = {"type": "AIMessageChunk", "content": "Hi"}
    assert read_messages([stored, streamed]) == (("user", "Hello"), ("assistant", "Hi"))


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ("1;2,5", ["1", "2,5"]),
        ("Well, why?\tA", ["Well, why?", "A"]),
        ("Green?,lime; olive", ["Green?", "lime; olive"]),
    ],
)
def test_a_file_without_a_header_that_two_delimiters_fit(tmp_path, line, cells):
    (tmp_path / "rows.csv").write_text(f"{line}\n")
    assert read_rows(tmp_path / "rows.csv", header=["a", "b"]) == [dict(zip("ab", cells, strict=True))]


@pytest.mark.parametrize(
    ("cells", "values"),
    [([" $ 1,234.50 ", " $ -   "], [1234.5, 0]), (["1.234,50 €", "- €"], [1234.5, 0]), (["₹1,23,456.50"], [123456.5])],
)
def test_accounting_zeros_and_indian_thousands(cells, values):
    assert read_numbers(read_table([{"y": cell} for cell in cells]), ["y"])[0].tolist() == values


def test_a_dash_without_the_currency_is_no_zero():
    with pytest.raises(InputError, match="row 2: y must be"):
        read_numbers(read_table([{"y": "$5"}, {"y": "-"}]), ["y"])


@pytest.mark.parametrize(("cell", "time_format"), [("43851,0", "excel"), ("1.5795648E+12", "unix_ms")])
def test_the_error_for_a_count_names_the_format_that_reads_it(cell, time_format):
    with pytest.raises(InputError, match=time_format):
        standard_times([cell], ["row 1"], None)
    assert standard_times([cell], ["row 1"], time_format) == ["2020-01-21"]
