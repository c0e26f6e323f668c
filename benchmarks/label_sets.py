"""Calibrate on n rows of probabilities and predict n more, against MAPIE."""

from functools import partial

import numpy as np
from common import best_times, report
from mapie.classification import SplitConformalClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from llmconf import core


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    """MAPIE wants an estimator. This one costs it no time."""

    def fit(self, probs, y):
        self.classes_ = np.arange(probs.shape[1])
        return self

    def predict_proba(self, probs):
        return probs

    def predict(self, probs):
        return np.zeros(len(probs), dtype=int)


def with_mapie(score, probs, y, new):
    peer = SplitConformalClassifier(GivenProbabilities().fit(probs, y), 0.9, score, random_state=0)
    options = {"include_last_label": "randomized"} if score == "aps" else None
    return peer.conformalize(probs, y).predict_set(new, options)[1][:, :, 0]


def with_llmconf(score, probs, y, new):
    return core.calibrate_classifier(probs, y, 0.1, score=score).predict(new)


def main():
    rng, table = np.random.default_rng(0), []
    for rows, classes in ((100_000, 4), (20_000, 1000), (1000, 10), (50_000, 77)):
        logits = 2 * rng.normal(size=(2 * rows, classes))
        probs, y = softmax(logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        for score in ("lac", "aps"):
            runs = [partial(run, score, probs[:rows], y[:rows], probs[rows:]) for run in (with_mapie, with_llmconf)]
            peer, own = best_times(runs, rounds=7)
            coverages = " / ".join(f"{run()[np.arange(rows), y[rows:]].mean():.3f}" for run in runs)
            times = [f"{peer * 1000:.1f}", f"{own * 1000:.1f}", f"{peer / own:.1f}x"]
            table.append([f"{score} {rows:,} x {classes:,}", *times, coverages])
    report("Label sets, best of 7", ["work", "MAPIE ms", "llmconf ms", "ratio", "coverages"], table)


if __name__ == "__main__":
    main()
