"""Sets of ordered labels that have no gaps."""

import numpy as np

from llmconf.core.arrays import Floats
from llmconf.core.sets.label_scores import SharedTies


class UnbrokenRanges(SharedTies):
    """A score for ordered labels: 1 - p, where a label between two likelier ones takes the lesser of their p.

    Scores then fall to the likeliest label and rise after it, so every threshold gives one run of labels.

    >>> UnbrokenRanges().of_all(np.array([[0.5, 0.0, 0.375, 0.125]]), u=np.empty(0))
    array([[0.5  , 0.625, 0.625, 0.875]])
    """

    def of_all(self, probs: Floats, u: Floats) -> Floats:
        """Score every label of every row."""
        from_below = np.maximum.accumulate(probs, axis=1)
        from_above = np.maximum.accumulate(probs[:, ::-1], axis=1)[:, ::-1]
        return np.asarray(1 - np.minimum(from_below, from_above))
