"""Every calibrator, wrapped for the shared checks in test_guarantees.py. A new calibrator adds a case here.

Each case counts its misses from what a user would get, with no help from the code under test. A miss is NaN for a
row that the promise is not about, such as an escalated one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from llmconf import ClaimFilter, Escalation, Extraction, MultipleChoice, Pairwise, Rating, Regression, Sampling, core
from tests.embedded import EmbeddedChoice, EmbeddedGate
from tests.extraction.simulated import documents, vouched_and_wrong
from tests.support import claimed, classified, rated, recorded_rows, sampled, voted


@dataclass
class Sample:
    probs: np.ndarray
    truths: np.ndarray
    groups: np.ndarray

    def __getitem__(self, rows):
        return Sample(self.probs[rows], self.truths[rows], self.groups[rows])


@dataclass
class ArrayClassifier:
    options: dict = field(default_factory=dict)
    grouped: bool = False
    trials, slack = 300, 0.035  # slack is how far below alpha its miss rate may fall

    def draw(self, rng, n, ties=False):
        probs, truths = (voted if ties else classified)(rng, n, 3)
        groups = np.where(rng.random(n) < 0.4, "hard", "easy")
        if not ties:  # so that one threshold for both groups would fail the hard one
            truths = np.where((groups == "hard") & (rng.random(n) < 0.3), rng.integers(3, size=n), truths)
        return Sample(probs, truths, groups)

    def calibrate(self, sample, alpha, delta=None, seed=0):
        groups = sample.groups if self.grouped else None
        return core.calibrate_classifier(
            sample.probs, sample.truths, alpha, delta=delta, groups=groups, seed=seed, **self.options
        )

    def outputs(self, calibrated, sample):
        sets = calibrated.predict(sample.probs, sample.groups if self.grouped else None)
        return [np.flatnonzero(row).tolist() for row in sets]

    def misses(self, calibrated, sample):
        sets = self.outputs(calibrated, sample)
        return np.array([truth not in kept for truth, kept in zip(sample.truths.tolist(), sets, strict=True)])

    def promised(self, sample):
        """The rows of one stratum that the guarantee speaks of."""
        rows = sample.groups == "hard" if self.grouped else np.ones(len(sample.truths), dtype=bool)
        return rows & (sample.truths == 0) if self.options.get("per_class") else rows

    def is_trivial(self, output):
        return output == [0, 1, 2]


class RecordedChoice(ArrayClassifier):
    trials = 30

    def calibrate(self, sample, alpha, delta=None, seed=0):
        task = MultipleChoice(choices=["x", "y", "z"] if self.options.get("per_class") else None)
        group_by = "group" if self.grouped else None
        return task.calibrate(self._rows(sample), alpha, delta=delta, group_by=group_by, seed=seed, **self.options)

    def outputs(self, calibrated, sample):
        predictions = calibrated.predict_many(self._rows(sample))
        return [["xyz".index(item) if isinstance(item, str) else item for item in each.set] for each in predictions]

    def _rows(self, sample):
        return recorded_rows(
            sample.probs, sample.truths, group=sample.groups.tolist(), question=list(map(str, sample.probs.tolist()))
        )


class RecordedRating(RecordedChoice):
    labels = ("1", "2", "3")

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Rating(scale=self.labels).calibrate(self._rows(sample), alpha, delta=delta, seed=seed)

    def outputs(self, calibrated, sample):
        return [list(map(self.labels.index, each.set)) for each in calibrated.predict_many(self._rows(sample))]

    def _rows(self, sample):
        rows = zip(sample.probs.tolist(), sample.truths.tolist(), strict=True)
        return [{"question": str(probs), "probs": probs, "answer": self.labels[truth]} for probs, truth in rows]


class RecordedPairwise(RecordedRating):
    labels = ("A", "B", "tie")

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Pairwise().calibrate(self._rows(sample), alpha, delta=delta, seed=seed)


@dataclass
class RecordedSampling:
    options: dict = field(default_factory=dict)
    slack: float = 0.035
    trials = 12

    def draw(self, rng, n, ties=False):
        rows = sampled(rng, n, draws=6, ties=ties)
        for row in rows:  # so that every level is in reach
            row["samples"][-1], row["correct"][-1] = "right", True
        return np.array(rows)

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Sampling().calibrate(sample, alpha, delta=delta, seed=seed, **self.options)

    def outputs(self, calibrated, sample):
        return [(each.set, each.draws, each.reason) for each in calibrated.predict_many(sample)]

    def misses(self, calibrated, sample):
        return np.array(["right" not in kept for kept, _, _ in self.outputs(calibrated, sample)])

    def promised(self, sample):
        return np.array([row["group"] == "hard" or "group_by" not in self.options for row in sample])

    def is_trivial(self, output):
        return output[1:] == (6, "too_few_labels")


@dataclass
class RecordedClaims(RecordedSampling):
    trials = 20

    def draw(self, rng, n, ties=False):
        return np.array(claimed(rng, n, ties))

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return ClaimFilter().calibrate(sample, alpha, delta=delta, seed=seed, **self.options)

    def outputs(self, calibrated, sample):
        return [(each.kept, each.reason) for each in calibrated.predict_many(sample)]

    def misses(self, calibrated, sample):
        pairs = zip(sample, self.outputs(calibrated, sample), strict=True)
        false = [[not row["claims"][at]["label"] for at in kept] for row, (kept, _) in pairs]
        if self.options.get("promise") == "false_share":
            return np.array([sum(own) / max(len(own), 1) for own in false])
        return np.array([sum(own) > self.options.get("max_false", 0) for own in false])

    def is_trivial(self, output):
        return output == ([], "too_few_labels")


@dataclass
class RecordedExtraction(RecordedSampling):
    trials = 6

    def draw(self, rng, n, ties=False):
        return np.array(documents(rng, n, ties))

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Extraction().calibrate(sample, alpha, delta=delta, seed=seed, **self.options)

    def outputs(self, calibrated, sample):
        return [(each.value, each.doubtful, each.retention, each.reason) for each in calibrated.predict_many(sample)]

    def misses(self, calibrated, sample):
        pairs = zip(calibrated.predict_many(sample), sample, strict=True)
        return np.array([bool(vouched_and_wrong(result, row["answer"])) for result, row in pairs])

    def is_trivial(self, output):
        return output[2:] == (0, "too_few_labels")


@dataclass
class ArrayIntervals:
    """A sample's columns are a forecast, a scale, a group and two outcomes. `given` picks a rule's arguments."""

    function: Callable
    given: Callable = lambda sample: {"pred": sample[:, 0]}
    options: dict = field(default_factory=dict)
    slack: float = 0.035
    trials: int = 100

    def draw(self, rng, n, ties=False):
        pred, hard = rng.uniform(1, 9, n), rng.random(n) < 0.4
        outcomes = pred * rng.gamma(4 - 2 * hard, 0.25, (2, n))
        sample = np.column_stack([pred, np.sqrt(pred), hard, *outcomes])
        return sample.round() * [0.1, 1, 1, 0.3, 0.3] if ties else sample

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return self.function(y=self._truths(sample), alpha=alpha, delta=delta, **self.given(sample), **self.options)

    def outputs(self, calibrated, sample):
        intervals = calibrated.predict(**self.given(sample))
        return list(zip(intervals.lower.tolist(), intervals.upper.tolist(), strict=True))

    def misses(self, calibrated, sample):
        lower, upper = np.moveaxis(self.outputs(calibrated, sample), 1, 0)
        return ((self._truths(sample) < lower) | (self._truths(sample) > upper)).reshape(len(sample), -1).any(axis=1)

    def promised(self, sample):
        return sample[:, 2] >= ("groups" in self.given(sample))

    def is_trivial(self, output):
        return np.all(np.array(output[1]) == np.inf) and np.all(np.array(output[0]) <= 0)

    def _truths(self, sample):
        return sample[:, 3:] if self.function is core.calibrate_region else sample[:, 3]


class RecordedRegression(ArrayIntervals):
    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Regression().calibrate(self._rows(sample), alpha, delta=delta, seed=seed)

    def outputs(self, calibrated, sample):
        return [(each.lower, each.upper) for each in calibrated.predict_many(self._rows(sample))]

    def _rows(self, sample):
        values = sample.tolist()
        return [{"question": str(pred), "prediction": pred, "scale": scale, "y": y} for pred, scale, _, y, _ in values]


def three_candidates(sample):
    pred = sample[:, 0]
    others = {"scaled": core.Candidate(pred, scale=sample[:, 1]), "cqr": pred[:, None] * [0.5, 1.5]}
    return {"features": sample[:, :3], "candidates": {"plain": pred, **others}}


def two_outputs(sample):
    return {"pred": sample[:, [0, 0]]}


CASES = {
    "intervals": ArrayIntervals(core.calibrate_regressor),
    "intervals-groups": ArrayIntervals(core.calibrate_regressor, lambda s: {"pred": s[:, 0], "groups": s[:, 2]}),
    "intervals-scaled": ArrayIntervals(core.calibrate_regressor, lambda s: {"pred": s[:, 0], "scale": s[:, 1]}),
    "intervals-cqr": ArrayIntervals(core.calibrate_regressor, lambda s: {"pred": s[:, :1] * [0.1, 3]}),
    "intervals-signed": ArrayIntervals(core.calibrate_regressor, options={"score": "signed"}),
    **{
        f"intervals-{score}": ArrayIntervals(
            core.calibrate_regressor, options={"score": score, "power": 1.4}, trials=25
        )
        for score in ("pearson", "anscombe", "deviance")
    },
    "region-max": ArrayIntervals(core.calibrate_region, two_outputs),
    "region-bonferroni": ArrayIntervals(core.calibrate_region, two_outputs, {"kind": "bonferroni"}, slack=0.05),
    "local": ArrayIntervals(core.calibrate_local, three_candidates, trials=40),
    "regression": RecordedRegression(None, trials=20),
    **{f"arrays-{score}": ArrayClassifier({"score": score}) for score in ("lac", "aps", "raps", "saps")},
    "arrays-groups": ArrayClassifier(grouped=True),
    "arrays-classes": ArrayClassifier({"per_class": True, "score": "aps"}),
    "arrays-groups-and-classes": ArrayClassifier({"per_class": True}, grouped=True),
    "choice-lac": RecordedChoice(),
    "choice-raps": RecordedChoice({"score": "raps"}),
    "choice-groups": RecordedChoice({"score": "saps"}, grouped=True),
    "choice-classes": RecordedChoice({"per_class": True}),
    "choice-embeddings": EmbeddedChoice(),
    "rating": RecordedRating(),
    "pairwise": RecordedPairwise(),
    "sampling-frequency": RecordedSampling(),
    "sampling-groups": RecordedSampling({"group_by": "group"}),
    "sampling-few-draws": RecordedSampling({"prefer": "few_draws"}),
    "sampling-fixed-count": RecordedSampling({"method": "fixed_count"}, slack=0.1),
    "extraction": RecordedExtraction(),
    "claims": RecordedClaims(),
    "claims-groups": RecordedClaims({"group_by": "group"}),
    "claims-one-false": RecordedClaims({"max_false": 1}),
    "claims-share": RecordedClaims({"promise": "false_share"}, slack=0.05),
}


@dataclass
class TestedSampling(RecordedSampling):
    """Always has a delta, which is 0.1 unless given."""

    __test__ = False

    def misses(self, calibrated, sample):
        outputs = self.outputs(calibrated, sample)
        return np.array([np.nan if reason == "abstained" else "right" not in kept for kept, _, reason in outputs])

    def is_trivial(self, output):
        return output[2] in ("too_few_labels", "abstained")


@dataclass
class RecordedEscalation(RecordedSampling):
    """A miss is a wrong automatic answer, out of all automatic ones."""

    def draw(self, rng, n, ties=False):
        rows = rated(rng, n, ties)
        if "costs" in self.options:
            for row, other in zip(rows, rated(rng, n, ties), strict=True):
                row |= {name: {"small": row[name], "large": other[name]} for name in ("confidence", "correct")}
        return np.array([row | {"id": int(rng.integers(2**60))} for row in rows])

    def calibrate(self, sample, alpha, delta=None, seed=0):
        costs, group_by = self.options.get("costs"), self.options.get("group_by")
        return Escalation(costs and ["small", "large"], costs=costs).calibrate(
            sample, alpha, delta, seed=seed, group_by=group_by
        )

    def outputs(self, calibrated, sample):
        return [(each.tier, each.reason) for each in calibrated.predict_many(sample)]

    def misses(self, calibrated, sample):
        pairs = zip(sample, self.outputs(calibrated, sample), strict=True)
        return np.array([np.nan if tier is None else not self._right(row, tier) for row, (tier, _) in pairs])

    def _right(self, row, tier):
        return row["correct"][["small", "large"][tier]] if "costs" in self.options else row["correct"]

    def is_trivial(self, output):
        return output == (None, "nothing_certified")


@dataclass
class GateOverSampling(RecordedEscalation):
    """It has votes alone, so many rows tie at the top."""

    def draw(self, rng, n, ties=False):
        rows = sampled(rng, n, draws=12, ties=ties)
        return np.array([{"samples": row["samples"], "answer": "right", "group": row["group"]} for row in rows])

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Escalation(Sampling()).calibrate(sample, alpha, delta, seed=seed)

    def misses(self, calibrated, sample):
        return np.array(
            [np.nan if each.escalate else each.answer != "right" for each in calibrated.predict_many(sample)]
        )

    def is_trivial(self, output):
        return output in ((None, "nothing_certified"), (None, "ambiguous"))


@dataclass
class FinalAnswers(RecordedEscalation):
    """A miss is a wrong automatic answer, out of all rows."""

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Escalation().calibrate(sample, alpha, delta, seed=seed, bound="final")

    def misses(self, calibrated, sample):
        return np.nan_to_num(super().misses(calibrated, sample))


@dataclass
class LabelledFromTheTop(RecordedEscalation):
    """The sample is the pool. Its labels are for one level alone."""

    trials = 4
    takes_another_level = takes_a_delta_later = False

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Escalation().calibrate_from(
            list(sample), lambda row: row["correct"], len(sample), alpha, delta, seed=seed
        )


WITH_DELTA = {
    "escalation-final": FinalAnswers(slack=0.03),
    "escalation-from-the-top": LabelledFromTheTop(slack=0.04),
    "escalation-sampling": GateOverSampling(slack=0.06),
    "escalation": RecordedEscalation(slack=0.04),
    "escalation-groups": RecordedEscalation({"group_by": "group"}, slack=0.06),
    "escalation-cascade": RecordedEscalation({"costs": [1, 2, 9]}, slack=0.05),
    "escalation-embeddings": EmbeddedGate(slack=0.05),
    "sampling-clm": TestedSampling({"method": "clm"}, slack=0.04),
    "sampling-abstaining": TestedSampling({"abstain": True}, slack=0.05),
}
