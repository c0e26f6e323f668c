"""What a gate's page says, for a reader who knows no statistics: the promise, the threshold and the counts."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from llmconf.core.statements import percent
from llmconf.data.columns import take
from llmconf.data.distinct import rows_by_name
from llmconf.tasks.escalation import BatchSelection, CalibratedEscalation
from llmconf.tasks.escalation.tiers.rating import tolerance_sentences
from llmconf.tasks.evaluation import Evaluation, Outcome, Sweep
from llmconf.tasks.evaluation.means import flags_of
from llmconf.terminal import abridged

CellTable = tuple[Sequence[str], list[list[str]]]


class GateCounts(NamedTuple):
    """How many `rows` there were, how many of them were `automated`, and how many of those were `wrong`."""

    rows: int
    automated: int
    wrong: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Self:
        automated = ~flags_of(outcomes, "escalated")
        return cls(len(outcomes), int(automated.sum()), int((automated & ~flags_of(outcomes, "covered")).sum()))

    def cells(self) -> dict[str, str]:
        """The counts with their shares, by title."""
        return {
            "rows tested": f"{self.rows:,}",
            "automated": _count_of(self.automated, self.rows),
            "wrong of those": _count_of(self.wrong, self.automated),
            "escalated": _count_of(self.rows - self.automated, self.rows),
        }


def tally_table(evaluation: Evaluation, slice_names: Sequence[str]) -> CellTable:
    """The counts of all rows, and of each slice."""
    rows = rows_by_name(slice_names)
    parts = {name: take(evaluation.outcomes, rows[name]) for name in evaluation.slices}
    header, (overall, *slices) = _table(evaluation.by or "", [("all", evaluation.outcomes), *parts.items()])
    return header, [overall, *evaluation.worst_slices(slices)]


def trade_off_table(sweep: Sweep[Evaluation]) -> CellTable:
    """The counts that the same rows would have had under other promises."""
    levels = [(f"at most {percent(alpha)} wrong", level.outcomes) for alpha, level in sweep.levels.items() if level]
    return _table("promise", levels)


def plain_promise(gate: CalibratedEscalation) -> str:
    """The bound in one short sentence. How sure it is, and what it assumes, is for the page to say beside it."""
    if gate.outdated or isinstance(gate, BatchSelection):
        return gate.guarantee
    if not gate.certified:
        return "Nothing is answered automatically: the labelled rows do not support a promise."
    answers = "the answers that are given automatically"
    if gate.details.guards:
        answers = "the tool calls that are let through"
    elif gate.bound == "final":
        answers = "all answers"
    model = gate.details.labelled_by
    parts = [f"At most {percent(gate.alpha)} of {answers} {f'differ from those of {model}' if model else 'are wrong'}"]
    if gate.provenance.group_by:
        parts.append(f"for each {gate.provenance.group_by} taken alone")
    if gate.provenance.unit:
        parts.append(f"counting one random row of each {gate.provenance.unit}")
    elif gate.provenance.merged:
        parts.append("counting each distinct question once")
    if gate.bound == "final":
        parts.append("if no escalated row is answered wrongly")
    return " ".join([", ".join(parts) + ".", *tolerance_sentences(gate.tiers[0])])


def thresholds(gate: CalibratedEscalation) -> Sequence[Sequence[str]]:
    """When a row is automated: of all rows, of each group, or at each tier of a cascade."""
    if isinstance(gate, BatchSelection):
        return [("any", "if it is among the most confident of its batch")]
    threshold = gate.threshold
    if isinstance(threshold, list):
        return [(f"at tier {tier}", _confidence("of at least", value)) for tier, value in enumerate(threshold)]
    if isinstance(threshold, dict):
        column = gate.provenance.group_by
        known = [[f"of {column} {name}", _confidence("above", value)] for name, value in threshold.items()]
        shown = abridged(known, [(value,) for value in threshold.values()], "lowest")
        return [*shown, (f"of any other {column}", _confidence("above", math.inf))]
    return [("any", _confidence("above", threshold))]


def _confidence(relation: str, threshold: float) -> str:
    if threshold == math.inf:
        return "never"
    return "at any confidence" if threshold == -math.inf else f"at a confidence {relation} {threshold:.4g}"


def _table(title: str, parts: Sequence[tuple[str, Sequence[Outcome]]]) -> CellTable:
    cells = [(name, GateCounts.of(outcomes).cells()) for name, outcomes in parts]
    return (title, *GateCounts(0, 0, 0).cells()), [[name, *own.values()] for name, own in cells]


def _count_of(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if total else "0"
