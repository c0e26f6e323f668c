"""Labelling a gate's pool from the most confident row down: which rows to ask about next."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from llmconf.core.arrays import Ints
from llmconf.core.risk.gates import Gate
from llmconf.core.risk.walks import first_test, most_errors


class Wanted(NamedTuple):
    """The `rows` whose labels may still lower the threshold, from the top. However they turn out, the walk goes on
    through the first `at_once` of them."""

    rows: Ints
    at_once: int


def wanted_labels(gate: Gate, budget: int) -> Wanted:
    """List the rows to label next, of a gate without groups. There are none if `budget` more labels cannot help.

    >>> unlabelled = Gate(np.arange(100.0), np.ones(100, bool), 0.1, 0.1, labelled=np.zeros(100, bool))
    >>> wanted_labels(unlabelled, 60).rows[:3].tolist(), len(wanted_labels(unlabelled, 20).rows)
    ([99, 98, 97], 0)
    """
    assert gate.labelled is not None
    order = gate.order
    open_ranks = np.flatnonzero(~gate.labelled[order])[: max(budget, 0)]
    at_best = gate.wrong.copy()
    at_best[order[open_ranks]] = False
    best = replace(gate, wrong=at_best).walks[0].threshold
    if best >= gate.walks[0].threshold:
        return Wanted(order[:0], 0)
    rows = order[open_ranks]
    rows = rows[gate.confidences[rows] > best]
    first = int(open_ranks[0])
    if gate.bound == "final":
        tested = len(gate.wrong)
    else:
        start = gate.start or first_test(len(order), gate.alpha, gate.delta)
        tested = min(max(first + 1, start), len(order))
    spare_errors = int(most_errors(tested, gate.alpha, gate.delta)) - int(gate.wrong[order[:first]].sum())
    return Wanted(rows, min(max(spare_errors, 0) + 1, len(rows)))
