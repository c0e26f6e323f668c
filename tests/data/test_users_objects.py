"""Reading many rows at once leaves the user's generators, functions and cells as they would be one by one."""

import gc
import os
from collections import ChainMap, UserDict
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import llmconf
from llmconf.data.collector import collector_paused
from llmconf.storage.documents import to_json


@pytest.mark.parametrize("kind", [dict, UserDict, ChainMap])
def test_a_generator_may_yield_one_mapping_again(kind):
    def rows():
        row = kind()
        for confidence in (0.1, 0.5, 0.9):
            row["confidence"] = confidence
            yield row

    assert [row["confidence"] for row in llmconf.read_rows(rows())] == [0.1, 0.5, 0.9]


def test_numpy_cells_in_a_column_of_objects_keep_their_meaning():
    cells = [np.datetime64("2026-01-02"), np.timedelta64(5, "ns"), np.float32(0.5), np.True_, None]
    frame = pd.DataFrame({"cell": np.array(cells, dtype=object)}, index=[7] * 5, dtype=object)
    read = [row["cell"] for row in llmconf.read_rows(frame)]
    assert read == [pd.Timestamp("2026-01-02"), pd.Timedelta(5, "ns"), 0.5, True, None]
    assert list(map(type, read[:4])) == [pd.Timestamp, pd.Timedelta, float, bool]


def test_a_decimal_beyond_the_floats_is_written_as_an_infinite_float_is():
    assert to_json([Decimal("1e999"), Decimal("NaN"), Decimal("1.50")]) == '["Infinity", null, 1.5]'


def test_the_collector_runs_while_a_generator_makes_the_rows():
    was_running = set()

    def rows(first):
        for at in range(first, first + 30):
            was_running.add(gc.isenabled())
            yield {"prediction": at, "y": at + 1}

    calibrated = llmconf.Regression().calibrate(rows(0))
    calibrated.predict_many(rows(30))
    calibrated.evaluate(rows(60))
    assert was_running == {True}


def test_the_collector_runs_while_a_function_of_the_user_does():
    was_running = set()

    def admit(answer, row):
        was_running.add(gc.isenabled())
        return answer == "a"

    llmconf.Sampling(admit=admit).calibrate([{"samples": ["a", "a", "b"]}] * 30)
    assert was_running == {True}


def test_a_collector_that_the_program_turned_off_stays_off():
    gc.disable()
    try:
        llmconf.read_rows(iter([{"y": 1}]))
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_collector_runs_in_a_process_that_is_forked_during_a_pause():
    with collector_paused():
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
    assert os.waitpid(child, 0)[1] == 0
