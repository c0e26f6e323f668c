"""Which tiers learn from labels, and how many labels it pays to give them."""

from collections.abc import Sequence
from typing import Any, TypeGuard

from llmconf.tasks.adapter import Adapter
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.judges.pairwise import PairwiseAdapter
from llmconf.tasks.splits import FEWEST_TUNING_ROWS, MOST_TUNING_ROWS, TUNING_SHARE


def is_taught(adapter: Adapter[Any, Any]) -> TypeGuard[ChoiceAdapter]:
    """Tell whether a tier learns its answers from labels, as an embedding read-out does."""
    return isinstance(adapter, ChoiceAdapter) and adapter.learns_from_labels


def can_learn(adapter: Adapter[Any, Any], readouts: Sequence[str]) -> bool:
    """Tell whether labels could improve a tier. One list of probabilities is already in the order that matters."""
    if not isinstance(adapter, ChoiceAdapter) or isinstance(adapter, PairwiseAdapter):  # which must stay even-handed
        return False
    if len(readouts) > 1 or is_taught(adapter):
        return True
    return adapter.live and ("text" in readouts or bool(adapter.spec.labels))


def tuning_rows(adapter: Adapter[Any, Any], readouts: Sequence[str], labels: int) -> int:
    """Say how many of these labels a gate gives up to tuning."""
    if is_taught(adapter):
        return labels // 2
    wanted = min(round(TUNING_SHARE * labels), MOST_TUNING_ROWS)
    return wanted if wanted >= FEWEST_TUNING_ROWS and can_learn(adapter, readouts) else 0
