"""Conformal selection: which rows of one batch to answer."""

import numpy as np
from numpy.typing import ArrayLike

from llmconf.core.arrays import Bools, check_rate, check_scores, one_per_row
from llmconf.errors import InputError


def select_batch(confidences: ArrayLike, correct: ArrayLike, new: ArrayLike, alpha: float = 0.05) -> Bools:
    """Select the rows of a batch to answer, so that the expected share of wrong answers among them is at most `alpha`.

    The batch and the labelled rows must be random samples of the same traffic. The method is conformal selection (Jin
    and Candes 2023, arXiv 2210.01408): the Benjamini-Hochberg procedure on p = (1 + the wrong labelled rows that are at
    least as confident) / (n + 1).

    Args:
        confidences: How sure the model was of its answer to each labelled row.
        correct: Whether each of those answers was right.
        new: How sure it is of its answer to each row of the batch.

    >>> select_batch(range(99), np.arange(99) >= 30, [80, 10], alpha=0.1).tolist()
    [True, False]
    """
    values = check_scores(confidences)
    wrong = np.sort(values[~check_correct(correct, len(values))])
    p_values = (1 + len(wrong) - np.searchsorted(wrong, check_scores(new))) / (len(values) + 1)
    ordered = np.sort(p_values)
    levels = check_rate("alpha", alpha) * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)
    return np.asarray(p_values <= ordered[ordered <= levels].max(initial=-1))


def check_correct(correct: ArrayLike, rows: int) -> Bools:
    """Return `correct` as booleans, if it is true or false in each of the rows."""
    flags = one_per_row("correct", correct, rows)
    if not np.isin(flags, (0, 1)).all():
        raise InputError("correct must be true or false in every row.")
    return flags.astype(np.bool_)
