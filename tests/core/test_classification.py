import json
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmconf import InputError, LlmconfWarning, core
from llmconf.core.sets.label_scores import LabelScore, LabelScoreName
from tests.support import classified, softmax, voted

SCORES = get_args(LabelScoreName)
every_score = pytest.mark.parametrize("score", SCORES)


def by_the_formula(name, row, label, u):
    order = sorted(range(len(row)), key=lambda column: -row[column])
    rank = order.index(label) + 1
    aps = sum(row[column] for column in order[: rank - 1]) + u * row[label]
    saps = u * row[label] if rank == 1 else max(row) + 0.2 * (rank - 2 + u)
    return {"lac": 1 - row[label], "aps": aps, "raps": aps + 0.05 * max(rank - 2, 0), "saps": saps}[name]


@given(st.sampled_from(SCORES), st.sampled_from([1, 2, 4, 16, 17, 40]), st.integers(0, 1000))
def test_scores_follow_their_formulas_and_the_short_cuts_agree_exactly(name, classes, seed):
    rng = np.random.default_rng(seed)
    probs = rng.multinomial(7, np.ones(classes) / classes, size=12) / 7  # full of ties
    truths, u, score = rng.integers(classes, size=12), rng.random(12), LabelScore.named(name)
    scores = score.of_all(probs, u)
    true_scores = score.of_truth(probs, truths, u)
    assert true_scores == pytest.approx([by_the_formula(name, *row) for row in zip(probs, truths, u, strict=True)])
    assert (true_scores == scores[np.arange(12), truths]).all()
    for thresholds in (true_scores[:1, None], true_scores[:, None]):
        assert (score.within(probs, thresholds, u) == (scores <= thresholds)).all()


@pytest.mark.parametrize(("score", "size"), [("lac", 2.69), ("aps", 3.09), ("raps", 2.87), ("saps", 2.86)])
def test_set_sizes_on_ten_classes(score, size):
    rng = np.random.default_rng(0)
    new, _ = classified(rng, 20_000, 10)
    rules = [core.calibrate_classifier(*classified(rng, 999, 10), score=score) for _ in range(40)]
    assert np.mean([rule.predict(new).sum(axis=1).mean() for rule in rules]) == pytest.approx(size, abs=0.07)


@every_score
def test_ids_break_the_ties_of_vote_shares(score):
    rng = np.random.default_rng(0)
    rule = core.calibrate_classifier(*voted(rng, 5000), 0.3, score=score, ids=np.arange(5000))
    probs, truths = voted(rng, 5000)
    coverage = rule.predict(probs, ids=np.arange(5000, 10_000))[np.arange(5000), truths].mean()
    assert coverage == pytest.approx(0.86 if score == "lac" else 0.7, abs=0.03)


def test_a_class_absent_from_calibration_is_always_kept_per_class():
    probs, truths = classified(np.random.default_rng(0), 600)
    seen = truths < 3
    assert not core.calibrate_classifier(probs[seen], truths[seen]).predict(probs)[:, 3].all()
    with pytest.warns(LlmconfWarning, match="class '3' has 0"):
        rule = core.calibrate_classifier(probs[seen], truths[seen], per_class=True)
    assert rule.predict(probs)[:, 3].all()


@every_score
def test_a_rare_class_is_covered_per_class(score):
    rng = np.random.default_rng(0)
    truths = (rng.random(80_000) < 0.05).astype(int)
    probs = softmax(np.stack([np.zeros(80_000), rng.normal(2.0 * truths - 4, 1.4)], axis=1))
    rule = core.calibrate_classifier(probs[:40_000], truths[:40_000], score=score, per_class=True)
    sets = rule.predict(probs[40_000:])
    assert [sets[truths[40_000:] == label, label].mean() for label in (0, 1)] == pytest.approx([0.9, 0.9], abs=0.025)


def test_groups_match_by_text_and_an_unseen_one_gets_the_full_set():
    probs, truths = classified(np.random.default_rng(0), 200)
    rule = core.calibrate_classifier(probs, truths, groups=np.arange(200) % 2)
    assert (rule.predict(probs[:2], ["0", "1"]) == rule.predict(probs[:2], [0.0, 1.0])).all()
    with pytest.warns(LlmconfWarning, match="no rows of group '2'"):
        assert rule.predict(probs[:2], [0, 2])[1].all()
    with pytest.raises(InputError, match="needs groups"):
        rule.predict(probs)


def test_class_names_keep_their_order():
    probs, truths = classified(np.random.default_rng(0), 200, 3)
    names = ["zebra", "ant", "moth"]
    named = core.calibrate_classifier(probs, [names[truth] for truth in truths], classes=names)
    assert (named.predict(probs) == core.calibrate_classifier(probs, truths).predict(probs)).all()


def test_rows_that_do_not_sum_to_one_are_divided_by_their_sum():
    probs, truths = classified(np.random.default_rng(0), 500)
    exact = core.calibrate_classifier(probs, truths).threshold
    assert core.calibrate_classifier(probs * 0.97, truths).threshold == pytest.approx(exact)
    assert core.calibrate_classifier(probs.astype(np.float16), truths).threshold == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(
    ("probs", "truths", "options", "message"),
    [
        ([[0.5, 0.5], [np.nan, 0.5]], [0, 1], {}, r"probs\[1\] has NaN"),
        ([[2.5, 1.0]], [0], {}, "softmax"),
        ([[1.5, -0.5]], [0], {}, "softmax"),
        ([[0.0, 0.0]], [0], {}, "all zero"),
        ([0.5, 0.5], [0, 1], {}, "2 dimension"),
        ([[0.5, 0.5], [1.0]], [0, 0], {}, "rectangular"),
        ([[0.5, 0.5]], [-1], {}, r"y\[0\] is -1"),
        ([[0.5, 0.5]], [0.5], {}, r"y\[0\] is 0.5"),
        ([[0.5, 0.5]], ["cat"], {}, "classes="),
        ([[0.5, 0.5]], ["cat"], {"classes": ["dog", "cow"]}, "not in classes"),
        ([[0.5, 0.5]], [0, 1], {}, "one entry for each"),
        ([[0.5, 0.5]], [0], {"groups": [None]}, "missing value"),
        ([[0.5, 0.5]], [0], {"score": "top"}, "score must be"),
        ([[0.5, 0.5]], [0], {"penalty": 0.1}, "penalty is for"),
    ],
)
def test_bad_input(probs, truths, options, message):
    with pytest.raises(InputError, match=message):
        core.calibrate_classifier(probs, truths, **options)


def test_an_infinite_threshold_and_names_load_in_a_new_process(tmp_path):
    probs, truths = classified(np.random.default_rng(0), 200, 3)
    names, seen = ["zebra", "ant", "moth"], truths < 2
    with pytest.warns(LlmconfWarning):
        rule = core.calibrate_classifier(
            probs[seen], np.array(names)[truths[seen]], classes=names, per_class=True, score="aps"
        )
    rule.save(tmp_path / "rule.json")
    script = (
        "import json, sys, llmconf; print(json.dumps(llmconf.load('rule.json').predict(json.load(sys.stdin)).tolist()))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(probs.tolist()), text=True, cwd=tmp_path
    )
    assert json.loads(output) == rule.predict(probs).tolist()
