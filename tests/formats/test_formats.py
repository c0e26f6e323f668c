"""Files as an earlier release stored them must open, and give what they gave then. Never regenerate one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import llmconf
from llmconf.backends import ScriptedBackend
from llmconf.storage.documents import as_stored

FOLDER = Path(__file__).parent / "v1"


def lines(name):
    return [json.loads(line) for line in (FOLDER / name).read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def cache_only(tmp_path):
    """A model that can answer from the stored cache alone, which also pins the prompts and the option order."""
    with closing(sqlite3.connect(tmp_path / "calls.sqlite")) as database:
        database.executescript((FOLDER / "cache.sql").read_text(encoding="utf-8"))
    return ScriptedBackend(lambda prompt: AssertionError(prompt), cache=tmp_path / "calls.sqlite")


@pytest.mark.parametrize("name", ["choice", "sampling", "sampling_clm"])
def test_calibrations_records_and_the_cache(name, cache_only):
    qa, records = llmconf.load(FOLDER / f"{name}.json", cache_only), lines(f"{name.partition('_')[0]}_records.jsonl")
    unscored = [{field: row[field] for field in ("question", "choices") if field in row} for row in records]
    for rows in (records, unscored):
        assert as_stored([each.to_dict() for each in qa.predict_many(rows)]) == lines(f"{name}_predictions.jsonl")


def test_a_classifier():
    (stored,) = lines("classification_predictions.jsonl")
    assert llmconf.load(FOLDER / "classification.json").predict(stored["probs"]).tolist() == stored["sets"]
