"""Whatever comes in, the result is a right one or one of llmconf's own errors."""

import contextlib
import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import llmconf
from llmconf.data.cells import text
from llmconf.data.sheets import write_sheet
from llmconf.data.tables import read_table
from llmconf.tasks.claims.decomposition import sentence_claims
from llmconf.text.final_answers import final_answer
from llmconf.text.final_numbers import final_number
from llmconf.text.json_values import json_in
from llmconf.text.overlap import words
from llmconf.text.votes import label_in, shares_in
from tests.data.test_saved_forms import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
reusing_the_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
CELLS = st.text(st.sampled_from("ab ,;\t|\"'\n=0.é\U0001f600[{"), max_size=8)
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers(-3, 3)
    | st.just(10**400)
    | st.floats()
    | CELLS
    | st.sampled_from(["A", "true", "[1]", "1e999"])
)
KEYS = st.sampled_from(["text", "label", "scores", "role", "content", "span", "evidence", "a", "tool_calls"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=6
)
FIELDS = (
    "id question context messages answer choices probs logits samples correct logprobs aliases claims response "
    "confidence prediction y lower scale format_version fingerprint answer_format episode"
)
TASKS = {
    "choice": llmconf.MultipleChoice,
    "sampling": llmconf.Sampling,
    "claims": llmconf.ClaimFilter,
    "escalation": llmconf.Escalation,
    "regression": llmconf.Regression,
}


@reusing_the_folder
@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]))
def test_cells_come_back_as_typed(tmp_path, rows, delimiter, end):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, lineterminator=end).writerows([("question", "answer"), *rows])
    (tmp_path / "rows.csv").write_bytes(content.getvalue().encode())
    read = read_table(tmp_path / "rows.csv", ["question", "answer"]).rows
    assert [tuple(map(text, row.values())) for row in read] == [
        tuple(map(text, row)) for row in rows if "".join(row).strip()
    ]


@settings(reusing_the_folder, max_examples=15)
@given(st.lists(st.text(min_size=1, max_size=6), min_size=1, max_size=4))
def test_any_text_can_be_exported_and_is_no_formula(tmp_path, cells):
    write_sheet(tmp_path / "out.xlsx", ["key", "claim"], [["k", "=" + cell] for cell in [*cells, "\uffff\x00"]])
    assert [row["claim"][0] for row in read_table(tmp_path / "out.xlsx").rows] == ["="] * (len(cells) + 1)


@reusing_the_folder
@given(
    st.binary(max_size=40) | st.text('{}[]",:\n\r1a\0', max_size=30).map(str.encode),
    st.sampled_from(["csv", "json", "jsonl", "txt", "xlsx", "parquet"]),
)
def test_any_bytes(tmp_path, content, suffix):
    (path := tmp_path / f"rows.{suffix}").write_bytes(content)
    with contextlib.suppress(llmconf.InputError):
        assert all(isinstance(row, dict) for row in read_table(path).rows)


@pytest.mark.parametrize("task", TASKS)
@given(st.data(), VALUES)
def test_any_value_in_any_field(task, data, value):
    rows = SAMPLES[task][:6]
    changed = [rows[0] | {data.draw(st.sampled_from([*rows[0]] * 6 + FIELDS.split())): value}, *rows[1:]]
    with contextlib.suppress(llmconf.LlmconfError):
        calibrated = TASKS[task]().calibrate(changed, 0.5)
        assert json.dumps(calibrated.to_dict(), allow_nan=False) and calibrated.evaluate(changed).n == 6


@given(
    st.lists(st.sampled_from([*'ABC:*(){}[]"., \n19%e-/', "Answer", "<think>", "</think>", " or "]), max_size=20).map(
        "".join
    )
)
def test_any_reply(reply):
    label, shares = label_in(reply, "ABC", ["x", "y", "z"]), shares_in(reply, "ABC")
    assert label is None or "ABC"[label] in reply.upper()
    assert shares is None or sum(shares) == pytest.approx(1)
    assert isinstance(json_in(reply), list | dict | None) and final_answer(reply).text in reply
    assert (final_number(reply) is None or {"1", "9"} & set(reply)) and isinstance(words(reply), tuple)


@given(
    st.text(max_size=60)
    | st.lists(st.sampled_from([*'.!?\n\r "(1a', "Dr", "\u3002", "\xa0", "It is"]), max_size=25).map("".join)
)
def test_sentences_keep_every_word_and_their_places(response):
    claims = sentence_claims(response, splitting="lines")
    assert all(response[slice(*claim.span)] == claim.text for claim in claims)
    assert list(filter(str.isalnum, "".join(claim.text for claim in claims))) == list(filter(str.isalnum, response))
