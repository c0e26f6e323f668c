"""Calibrations over embeddings, as they were first stored, must give what they gave then. Never regenerate one."""

import json
from pathlib import Path

import pytest

import llmconf
from tests.embedded import TopicEmbedder

FOLDER = Path(__file__).parents[1] / "formats" / "v2"
STORED = [json.loads(line) for line in (FOLDER / "embedding_predictions.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: stored["file"])
def test_a_stored_calibration_predicts_as_it_did(stored):
    predictions = llmconf.load(FOLDER / stored["file"], TopicEmbedder()).predict_many(stored["rows"])
    rounded = json.loads(json.dumps(stored["predictions"]), parse_float=lambda text: pytest.approx(float(text)))
    assert [each.to_dict() for each in predictions] == rounded
