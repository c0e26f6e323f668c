"""A tier whose answer is a whole object or tool call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from llmconf.backends import Run
from llmconf.data.cells import structure
from llmconf.data.tables import Table
from llmconf.tasks.escalation.tiers.base import Tier, TierOutput
from llmconf.tasks.evaluation import FieldOutcome
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.confidence import FIXED, FieldScorer, object_confidence
from llmconf.tasks.extraction.consensus import Extracted
from llmconf.tasks.extraction.loss import logged_labels
from llmconf.tasks.extraction.paths import COMPLETE
from llmconf.tasks.extraction.rows import FormRow
from llmconf.tasks.predictions import failure_reason
from llmconf.text.json_replies import plain_json

_MOST_CANDIDATES = 4


@dataclass(frozen=True)
class ExtractionTier(Tier[FormRow]):
    """The answer is an object, which is wrong if any field is. Its confidence combines those of its fields.

    One document is one row of the gate: its fields are far from independent, and must not be counted as rows.
    """

    adapter: Extractor
    scorer: FieldScorer = FIXED

    def outputs(self, rows: Sequence[FormRow], run: Run) -> list[TierOutput]:
        return list(map(self._output, rows, self.adapter.extract(rows, run)))

    def _output(self, row: FormRow, extracted: Extracted) -> TierOutput:
        if row.proposes_no_call:
            return TierOutput(None, [], 0.0, barred="no_call")
        if extracted.value is None:
            return TierOutput(None, [], -math.inf, failure_reason(extracted.failure))
        candidates = [extracted.value, *extracted.others][:_MOST_CANDIDATES]
        of_fields = self.scorer.confidences(extracted.fields)
        confidence = object_confidence(extracted, of_fields)
        if self.adapter.spec.max_samples == 1 and self.adapter.spec.origin == "draws":
            own = row.draws[0].confidence  # with no other draw to compare, a pipeline knows best
            confidence = confidence if own is None else own
        return TierOutput(extracted.value, candidates, confidence, doubtful=_weak(extracted, of_fields))

    def losses(self, rows: Sequence[FormRow], answers: Sequence[object]) -> list[float]:
        pairs = zip(rows, answers, strict=True)
        return [float(self.adapter.is_wrong(answer, row.label, row.place, row.tree)) for row, answer in pairs]

    def logged_losses(self, table: Table, answers: Sequence[object], answer_format: str | None) -> list[float]:
        cases = zip(map(structure, answers), logged_labels(self.adapter, table), table.places, strict=True)
        return [float(self.adapter.is_wrong(answer, label, place)) for answer, label, place in cases]

    def field_outcomes(self, row: FormRow, answer: object, automatic: bool) -> list[FieldOutcome]:
        """Tell which fields of an answer are right. A gate vouches for all of an automatic answer, and no others."""
        label = row.label
        if answer is None or not label.judges_fields:
            return []
        tree = self.adapter.comparison.tree(plain_json(answer), row.tree)
        wrong = set() if label.correct else self.adapter.differences(answer, label.truth, row.place, tree)
        fields = tree.fields()
        outcomes = [FieldOutcome(node.pattern or COMPLETE, node.name not in wrong, automatic) for node in fields]
        if wrong.difference(node.name for node in fields):
            outcomes.append(FieldOutcome(COMPLETE, False, automatic))
        return outcomes

    def truth_of(self, row: FormRow) -> object:
        return "another answer" if row.label.truth is None else row.label.truth

    def to_dict(self) -> dict[str, object]:
        return {"scorer": self.scorer.dump()}


def _weak(extracted: Extracted, confidences: Sequence[float]) -> list[str]:
    """The fields that hold at least half as much doubt as the least sure one, which comes first."""
    doubts = {field.path: 1 - confidence for field, confidence in zip(extracted.fields, confidences, strict=True)}
    most = max(doubts.values())
    return sorted((path for path, doubt in doubts.items() if 2 * doubt >= most), key=doubts.__getitem__, reverse=True)
