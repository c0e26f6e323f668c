"""Files as an earlier release stored them must open, and give what they gave then. Never regenerate one."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import llmconf
from llmconf.backends import ScriptedBackend
from llmconf.storage.documents import as_stored

FOLDER = Path(__file__).parent / "v1"
SECOND = FOLDER.with_name("v2")


def lines(name, folder=FOLDER):
    return [json.loads(line) for line in (folder / name).read_text(encoding="utf-8").splitlines()]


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


@pytest.mark.parametrize(
    ("folder", "stored"),
    [
        pytest.param(folder, stored, id=f"{folder.name}/{stored['file']}")
        for folder in (FOLDER, SECOND)
        for stored in lines("task_predictions.jsonl", folder)
    ],
)
def test_the_other_tasks(folder, stored):
    predictions = llmconf.load(folder / stored["file"]).predict_many(stored["rows"])
    rounded = json.loads(json.dumps(stored["predictions"]), parse_float=lambda text: pytest.approx(float(text)))
    assert as_stored([each.to_dict() for each in predictions]) == rounded


def test_a_calibration_that_merged_repeats_still_predicts_and_says_that_it_is_not_proved(tmp_path):
    path = FOLDER.with_name("v1_outdated") / "merged_repeats.json"
    qa = llmconf.load(path)
    assert "no longer proved: 3 rows that repeated" in qa.guarantee and "llmconf calibrate choice" in qa.guarantee
    assert qa.summary()["outdated"] and "no longer proved" in qa.at(0.4).guarantee
    prediction = qa.predict(probs=[0.6, 0.3, 0.1])
    assert (prediction.set, prediction.calibration_id) == ([0, 1], "a0080803d7516100")
    qa.save(tmp_path / "again.json")
    assert repr(llmconf.load(tmp_path / "again.json")) == repr(qa)


@pytest.mark.parametrize("stored", lines("array_predictions.jsonl"), ids=lambda stored: stored["file"])
def test_the_other_rules_on_arrays(stored):
    result = llmconf.load(FOLDER / stored["file"]).predict(**stored["arguments"])
    assert np.array(result[:2], dtype=float).ravel().tolist() == pytest.approx(stored["result"])


def test_an_online_state(tmp_path):
    state = llmconf.OnlineFile(shutil.copy(FOLDER / "online.json", tmp_path))
    assert state.update("waiting", 5.2) and state.update("2026-01-12", 0) is None
    assert state.predict(5)[1:3] == pytest.approx((2.768529, 6.663714))


def stored_queue(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((FOLDER / "queue.sql").read_text(encoding="utf-8"))
    return path


def test_a_review_queue_a_log_and_the_keys_of_a_sheet(tmp_path):
    queue, gate = llmconf.ReviewQueue(stored_queue(tmp_path / "queue.sqlite")), llmconf.load(FOLDER / "escalation.json")
    assert [item.input["id"] for item in queue.open_items()] == [2]
    assert llmconf.monitor(gate, FOLDER / "router_log.jsonl", queue.audited_rows()).coverage == 1
    assert llmconf.Labelling([{"response": "One is. Two is."}]).open_items()[1].key == "k4aa3286869bab6d"


def damaged(data, content):
    at = data.draw(st.integers(0, len(content) - 1))
    edit = data.draw(st.sampled_from([None, b"", b"7", b"-", b'"', b"x", b"\xff", b"[", b"null"]))
    return content[:at] if edit is None else content[:at] + edit + content[at + 1 :]


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.json")))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.data())
def test_a_cut_or_edited_file_is_refused_or_means_the_same(tmp_path, name, data):
    def meaning(path):
        return llmconf.OnlineFile(path).status()["states"] if name == "online.json" else llmconf.load(path).to_dict()

    (tmp_path / name).write_bytes(damaged(data, (FOLDER / name).read_bytes()))
    with suppress(llmconf.InputError):
        assert meaning(tmp_path / name) == meaning(FOLDER / name)


@pytest.mark.filterwarnings("ignore::llmconf.errors.LlmconfWarning")
@pytest.mark.parametrize("name", ["choice_records", "sampling_records", "claims_records", "router_log", "queue"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_damage_to_a_file_without_a_seal_is_never_a_crash(tmp_path, name, data):
    tasks = {"choice": llmconf.MultipleChoice, "sampling": llmconf.Sampling, "claims": llmconf.ClaimFilter}
    path = tmp_path / "file"
    path.unlink(missing_ok=True)
    if name == "queue":
        whole = stored_queue(path).read_bytes()
        at = whole.index(b'{"input"') + data.draw(st.integers(-40, 300))
        path.write_bytes(data.draw(st.sampled_from([whole[:at], whole[:at] + b"x" + whole[at + 1 :]])))
    else:
        path.write_bytes(damaged(data, (FOLDER / f"{name}.jsonl").read_bytes()))
    with suppress(llmconf.LlmconfError):
        if name == "queue":
            assert len(llmconf.ReviewQueue(path).open_items() + llmconf.ReviewQueue(path).audited_rows()) <= 2
        elif name == "router_log":
            assert llmconf.monitor(llmconf.load(FOLDER / "escalation.json"), path).logged <= 2
        else:
            assert tasks[name.partition("_")[0]]().calibrate(path, 0.5).n <= 3
