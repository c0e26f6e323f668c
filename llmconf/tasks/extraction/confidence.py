"""From the evidence for a field to one confidence."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import mul
from typing import Self

import numpy as np

from llmconf.core.logistic import fit_logistic
from llmconf.tasks.extraction.consensus import Evidence, Extracted, Signals
from llmconf.tasks.spec import Stored

_FEWEST_OF_EACH_LABEL = 20
_FEWEST_OF_A_KIND = 15
_MOST_KINDS = 60
_WEIGHT_OF_FIXED = 0.25  # in a learnt sum, so that a signal which seldom varied in the tuning rows still counts
_POWER_OF_THE_PRODUCT = 0.1  # fields go wrong together, so a plain product would count against every long object
_SUREST_FIELD = 0.97  # any field can be wrong, so of two undisputed objects the shorter is the surer
_LEAST_SUPPORT = 0.05  # so that objects with no support are still ordered by their fields


class FieldScorer(Stored):
    """A weighted sum of a field's signals, as a number from 0 to 1. It orders fields, and is no exact probability.

    `kinds` has what is added for each kind of field, such as a null under `tax`.
    """

    intercept: float
    signals: dict[str, float]
    kinds: dict[str, float]

    @classmethod
    def learn(cls, fields: Sequence[Evidence], wrong: Sequence[bool]) -> Self | None:
        """Fit a logistic regression, or return None where wrong or right fields are too few to learn from."""
        if min(sum(wrong), len(wrong) - sum(wrong)) < _FEWEST_OF_EACH_LABEL:
            return None
        names = Signals._fields
        counts = Counter(each.kind for each in fields).most_common(_MOST_KINDS)
        kinds = [kind for kind, count in counts if count >= _FEWEST_OF_A_KIND]
        signals = np.array([each.signals for each in fields])
        of_kind = np.array([[each.kind] for each in fields], dtype=object) == np.array(kinds, dtype=object)
        fitted, intercept = fit_logistic(np.hstack([signals, of_kind]), ~np.array(wrong))
        weights: list[float] = ((1 - _WEIGHT_OF_FIXED) * fitted).tolist()
        return cls(
            intercept=(1 - _WEIGHT_OF_FIXED) * intercept + _WEIGHT_OF_FIXED * FIXED.intercept,
            signals={name: weights[at] + _WEIGHT_OF_FIXED * FIXED.signals[name] for at, name in enumerate(names)},
            kinds=dict(zip(kinds, weights[len(names) :], strict=True)),
        )

    def confidences(self, fields: Iterable[Evidence]) -> list[float]:
        weights = [self.signals[name] for name in Signals._fields]
        intercept = self.intercept
        kinds = self.kinds
        totals = (
            math.fsum([intercept, kinds.get(each.kind, 0.0), *map(mul, weights, each.signals)]) for each in fields
        )
        return [(1 + math.tanh(total / 2)) / 2 for total in totals]


def object_confidence(extracted: Extracted, confidences: Sequence[float]) -> float:
    """The confidence that all its fields are right, from that of each.

    It rests on the draws that agree with the whole object and with its most disputed field, and less on the product
    of the fields' confidences.
    """
    most_disputed = min(field.signals.near_agreement for field in extracted.fields)
    support = _LEAST_SUPPORT + (1 - _LEAST_SUPPORT) * (extracted.agreement + most_disputed) / 2
    return support * math.prod(math.pow(min(each, _SUREST_FIELD), _POWER_OF_THE_PRODUCT) for each in confidences)


# The weights where nothing is learnt. A calibration stores those that it uses.
FIXED = FieldScorer(
    intercept=-7.25,
    signals={
        "agreement": 3.0,
        "near_agreement": 2.0,
        "rival": -1.0,
        "object_agreement": 1.0,
        "grounded": 3.0,
        "token_probability": 2.0,
        "own_confidence": 5.0,
    },
    kinds={},
)
