"""Selecting the sentences of sampled answers, by the scorers of claims."""

import numpy as np
import pytest

import llmconf
from llmconf import InputError, Sampling

CITIES = ["Lima", "Bern", "Oslo", "Rome", "Doha", "Kyiv", "Riga"]


def asked(rng, n, with_context):
    """Each draw has the true sentence, and one of its own that is false."""
    rows = []
    for at in range(n):
        true = f"Shop {at} stands in {rng.choice(CITIES)}."
        samples = [f"# Shop\n\n**{true}** Pilots {word} {rng.integers(99)} kites." for word in ("sell", "fly", "mend")]
        rows.append({"question": f"Shop {at}?", "answer": true, "samples": samples, "context": true * with_context})
    return rows


def calibrated(rows, **keywords):
    return Sampling(admit="rouge_l:0.4").calibrate(rows, 0.1, sentence_alpha=0.2, **keywords)


@pytest.mark.parametrize(
    ("with_context", "score", "stored"),
    [
        (True, None, "grounding"),
        (False, "grounding", "grounding"),
        pytest.param(True, "entailment", "entailment", marks=pytest.mark.model),
    ],
)
def test_the_supported_sentence_is_selected(with_context, score, stored, tmp_path):
    rng = np.random.default_rng(0)
    calibrated(asked(rng, 10, with_context), sentence_score=score).save(tmp_path / "qa.json")
    qa = llmconf.load(tmp_path / "qa.json")
    new = asked(rng, 5, with_context)
    selected = {each.id: each.sentences for each in qa.predict_many(new) if each.set}
    assert qa.to_dict()["sentences"]["score"] == stored
    assert selected and all(own[0] == f"**{new[at]['answer']}**" for at, own in selected.items())
    assert sum(map(len, selected.values())) < 2 * len(selected)


def test_an_unknown_scorer_is_refused():
    with pytest.raises(InputError, match="agreement, grounding, entailment"):
        calibrated(asked(np.random.default_rng(0), 10, True), sentence_score="vibes")
