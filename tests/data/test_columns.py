"""Work on whole columns gives what work on single rows does, and makes no object for a row."""

import gc
import inspect
import json
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llmconf
from llmconf.data import columns
from llmconf.data.columns import Array, DictColumns, Ragged, Same
from llmconf.data.json_columns import as_json_lines, digests, json_of
from llmconf.storage.documents import CANONICAL, WRITTEN, digest, to_json, write_document
from llmconf.tasks.predicting import log_lines, parts_to_predict
from llmconf.tasks.registry import TASKS
from llmconf.tasks.sweep_options import SweepOptions

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.floats(width=32) | st.text(max_size=4)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner))
QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def choices(count, seed=0):
    random = np.random.default_rng(seed)
    for at in range(count):
        probs = random.dirichlet(np.full(random.choice([2, 4, 5, 40]), 0.5))
        row = {"id": at, "probs": (probs + 0.05).clip(0, 1).round(1).tolist(), "group": at % 2}  # so that many tie
        yield row | {"answer": int(random.choice(len(probs), p=probs)), "answer_format": "index0"}


def confidences(count, seed=0):
    random = np.random.default_rng(seed)
    for at, sure in enumerate(random.beta(8, 1, count).tolist()):
        yield {"confidence": sure, "prediction": "a", "correct": bool(random.random() < sure), "group": at % 2}


def forecasts(count, seed=0):
    for at, (mean, error) in enumerate(np.random.default_rng(seed).normal(size=(count, 2)).tolist()):
        yield {"id": f"r{at}", "prediction": mean, "y": mean + error, "group": at % 2}


CASES = {
    "sets": (llmconf.MultipleChoice, choices, {"score": "aps", "group_by": "group"}),
    "gate on probabilities": (llmconf.Escalation, choices, {"alpha": 0.5}),
    "gate on confidences": (llmconf.Escalation, confidences, {"alpha": 0.3}),
    "intervals": (llmconf.Regression, forecasts, {"group_by": "group"}),
}


class TestJson:
    @QUICK
    @given(st.lists(VALUES, max_size=8))
    def test_a_column_is_written_as_its_values_are(self, values):
        for style in (CANONICAL, WRITTEN):
            assert style.texts(values) == list(map(style.encode, values))
        assert digests(json_of(values)) == list(map(digest, values))

    def test_floats_have_the_digits_that_stored_hashes_were_made_of(self):
        random = np.random.default_rng(0)
        spread = random.normal(size=5000) * 10.0 ** random.integers(-8, 20, 5000)
        halfway = random.integers(1, 2**22, 5000) / 2.0 ** random.integers(0, 30, 5000)
        values = np.concatenate([spread, spread.astype(np.float32), halfway, [0.0, -0.0, 1e-4, 1e16, -math.inf]])
        assert json_of(Array(values)) == list(map(json.dumps, values.tolist()))

    @QUICK
    @given(st.dictionaries(st.text(max_size=2), VALUES, max_size=4))
    def test_a_document_is_written_as_by_the_standard_encoder(self, tmp_path_factory, document):
        write_document(path := tmp_path_factory.getbasetemp() / "document.json", document)
        assert path.read_text() == to_json(document, indent=1) + "\n"

    def test_lines_by_column(self):
        lists = Ragged(np.array([0.5, math.inf, 1e-7]), np.array([2, -1, 0, 1]))
        rows = DictColumns(
            {"a": lists.take(np.array([3, 1, 0, 2])), "{b}": Same("é", 4), "c": [1, None, "x", math.nan]}
        )
        assert [row["a"] for row in rows] == [[1e-7], None, [0.5, math.inf], []]
        assert as_json_lines(rows) == "".join(to_json(row) + "\n" for row in rows)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
class TestReading:
    def test_a_decimal_stays_as_typed_wherever_it_may_be_text(self, tmp_path):
        lines = ['{"probs": [0.50, 0.5], "choices": ["a", "b"]}\n'] * 3000
        lines[2500] = '{"id": 1.10, "probs": [0.99, 0.01], "choices": [1.50, 1.5]}\n'
        (path := tmp_path / "rows.jsonl").write_text("".join(lines))
        calibrated = llmconf.MultipleChoice().calibrate(list(choices(60)), 0.5, tune=False)
        found = calibrated.predict_many(path)[2500]
        assert (str(found.id), found.top) == ("1.10", "1.50")

    def test_every_bad_row_of_a_long_file_is_named_by_its_line(self, tmp_path):
        lines = ['{"probs": [0.5, 0.5], "answer": "A"}\r\n'] * 6000
        lines[10] = "\r\n"
        lines[1999] = lines[4999] = '{"probs": [0.5, 0.5], "answer": "Z"}\r\n'
        lines[2999] = '{"probs": [0.5, 2], "answer": "A"}\r\n'
        lines[5998] = '{"probs": [0.5\r\n'
        (path := tmp_path / "rows.jsonl").write_text("".join(lines), newline="")
        with pytest.raises(llmconf.InputError) as refused:
            llmconf.MultipleChoice().calibrate(path)
        places = [fault.place for fault in refused.value.faults]
        assert places == [f"{path}, line {line}" for line in (2000, 3000, 5000, 5999)]
        assert gc.isenabled()

    def test_cells_that_are_equal_and_typed_otherwise_are_other_groups(self):
        rows = [row | {"group": [1, True][at % 2]} for at, row in enumerate(forecasts(60))]
        assert llmconf.Regression().calibrate(rows, group_by="group").evaluate(rows[:2]).slices.keys() == {"1", "True"}

    def test_read_rows_knows_a_list_of_messages_and_a_title(self, tmp_path):
        (tmp_path / "a.txt").write_text("hello there\nwhere is it?\n")
        assert llmconf.read_rows(tmp_path / "a.txt") == [{"question": "hello there"}, {"question": "where is it?"}]
        (tmp_path / "a.csv").write_text("Labels of May\nquestion,answer\nWhy?,So\n")
        assert llmconf.read_rows(tmp_path / "a.csv") == [{"question": "Why?", "answer": "So"}]


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("case", CASES)
class TestTasks:
    def test_a_row_gets_alone_what_it_gets_in_a_file(self, case, tmp_path):
        task, rows_of, method = CASES[case]
        calibrated = task().calibrate(list(rows_of(300)), **method)
        rows = [{"id": at} | row for at, row in enumerate(rows_of(80, seed=1))]
        alone = list(map(calibrated.predict_row, rows))
        path = saved(tmp_path / "new.jsonl", rows)
        assert calibrated.predict_many(path) == alone
        assert calibrated.predict_rows(rows) == alone
        (table,) = parts_to_predict(calibrated, path, {}, None)
        written = as_json_lines(log_lines(calibrated, table)).splitlines()
        for line, prediction in zip(map(json.loads, written), alone, strict=True):
            assert line.items() >= json.loads(to_json(prediction.to_dict())).items()

    def test_no_object_is_made_for_a_recorded_row(self, case, tmp_path, monkeypatch):
        task, rows_of, method = CASES[case]
        old, new = (saved(tmp_path / f"{seed}.jsonl", rows_of(300, seed)) for seed in (0, 1))
        monkeypatch.setattr(columns._Store, "new", lambda store, positions: pytest.fail(f"made {store.kind}"))
        calibrated = task().calibrate(old, holdout=0.2, **method)
        assert llmconf.Report(calibrated, new, by="group").evaluation.n == 300
        (table,) = parts_to_predict(calibrated, new, {}, None)
        assert as_json_lines(log_lines(calibrated, table)).count("\n") == 300

    def test_a_pickled_evaluation_has_its_outcomes_and_its_id(self, case):
        task, rows_of, method = CASES[case]
        calibrated = task().calibrate(list(rows_of(300)), holdout=0.2, **method)
        copy = pickle.loads(pickle.dumps(calibrated.holdout))
        assert copy == calibrated.holdout and copy.calibration_id == calibrated.calibration_id


@pytest.mark.parametrize("task", [llmconf.MultipleChoice, llmconf.Escalation])
def test_one_wide_row_does_not_widen_the_others(task):
    rows = [{"id": at, "logits": {"a": [3, 0, 0], "b": [1, 0, at % 3]}, "answer": "A"} for at in range(1000)]
    rows = [row | {"choices": ["x", "y", "z"]} for row in rows]
    wide = {"logits": {"a": list(range(10_000)), "b": [0] * 10_000}, "answer": "B"}
    rows += [wide | {"choices": list(map(str, range(10_000)))}] * 8  # so that one of them is among the tuning rows
    with pytest.warns(llmconf.LlmconfWarning):
        task().calibrate(rows[:200] + rows[-1:])  # which imports what it needs
        tracemalloc.start()
        task().calibrate(rows).evaluate(rows)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 40e6  # one padded array of all the rows would take 80 MB


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
class TestArguments:
    def test_sweep_has_a_type_for_every_keyword_of_calibrate(self):
        signatures = (inspect.signature(entry.task_type().calibrate) for entry in TASKS.values())
        keywords = {name for signature in signatures for name in signature.parameters}
        assert keywords - SweepOptions.__annotations__.keys() == {"self", "data", "alpha", "holdout", "reading"}

    def test_an_answer_format_is_refused_where_no_answer_names_an_option(self):
        rows = list(forecasts(30))
        with pytest.raises(llmconf.InputError, match=r"answer.format.* name an option"):
            llmconf.Regression().calibrate(rows, answer_format="letter")
        with pytest.raises(llmconf.InputError, match=r"answer.format.* name an option"):
            llmconf.Regression().calibrate(rows).evaluate(rows, answer_format="letter")

    @pytest.mark.parametrize("option", [{"answer_format": "index0"}, {"alias_separator": ";"}])
    def test_predicting_refuses_the_options_for_labels(self, option):
        rows = list(choices(30))
        with pytest.raises(llmconf.InputError, match="predicting reads none"):
            llmconf.MultipleChoice().calibrate(rows).predict_many(rows, **option)
