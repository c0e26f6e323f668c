"""Which tiers learn from labels, and how many labels it pays to give them.

Every label that tunes is one fewer to certify with. Whether to tune must not depend on the rows that certify, so it is
decided from the kind of model, the number of labels, and the scores of a few rows that are set aside for that.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from llmconf.data.columns import truthy, where
from llmconf.tasks.adapter import Adapter
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.questions import failures_of
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.judges.pairwise import PairwiseAdapter
from llmconf.tasks.splits import FEWEST_TUNING_ROWS, MOST_TUNING_ROWS, TUNING_SHARE

_ROWS_TO_COMPARE = 10
_LEAST_CORRELATION = 0.8
_LABELS_TO_BEAT_THE_MEAN = 1500  # of recorded prompts that agree; benchmarks/budget.py measures it
_FEWEST_ROWS_PER_LABEL = 5  # to learn how much a model favours each label of a list


class TuningShare(NamedTuple):
    """How many of the first random rows `tune`, and how many may not certify because they `tune` or were looked at."""

    tune: int
    set_aside: int


NO_TUNING = TuningShare(0, 0)


def is_taught(adapter: Adapter[Any, Any]) -> TypeGuard[ChoiceAdapter]:
    """Tell whether a tier learns its answers from labels, as an embedding read-out does."""
    return isinstance(adapter, ChoiceAdapter) and adapter.learns_from_labels


def can_learn(adapter: Adapter[Any, Any], readouts: Sequence[str]) -> TypeGuard[ChoiceAdapter]:
    """Tell whether labels could improve a tier. One list of probabilities is already in the order that matters."""
    if not isinstance(adapter, ChoiceAdapter) or isinstance(adapter, PairwiseAdapter):  # which must stay even-handed
        return False
    if len(readouts) > 1 or is_taught(adapter):
        return True
    return adapter.live and ("text" in readouts or bool(adapter.spec.labels))


def tuning_share(
    adapter: Adapter[Any, Any], readouts: Sequence[str], labels: int, rows: Sequence[Question]
) -> TuningShare:
    """Say how many of so many `labels` a gate gives up to tuning. `rows` are the first that would tune."""
    if not can_learn(adapter, readouts):
        return NO_TUNING
    if adapter.learns_from_labels:
        return TuningShare(labels // 2, labels // 2)
    wanted = min(round(TUNING_SHARE * labels), MOST_TUNING_ROWS)
    learns_only_taste = len(readouts) == 1 and "text" not in readouts
    fewest = _FEWEST_ROWS_PER_LABEL * len(adapter.spec.labels or ()) if learns_only_taste else 0
    if wanted < max(fewest, FEWEST_TUNING_ROWS):
        return NO_TUNING
    if not adapter.live and labels < _LABELS_TO_BEAT_THE_MEAN and _agree(rows[:_ROWS_TO_COMPARE], readouts):
        return TuningShare(0, _ROWS_TO_COMPARE)
    return TuningShare(wanted, wanted)


def _agree(rows: Sequence[Question], readouts: Sequence[str]) -> bool:
    """Tell whether recorded read-outs score these rows alike, so that their plain mean is hard to beat."""
    scored = where(rows, ~truthy(failures_of(rows, readouts)))
    if 2 * len(scored) < _ROWS_TO_COMPARE:
        return False
    batch = Batch(scored, live=False)
    centred = []
    for features in batch.features(readouts).values():
        logs = features["logprob"]
        centred.append((logs - logs.mean(axis=1, where=batch.present, keepdims=True))[batch.present])
    with np.errstate(invalid="ignore", divide="ignore"):  # a read-out that is flat agrees with none
        return bool(np.corrcoef(centred).min() >= _LEAST_CORRELATION)
