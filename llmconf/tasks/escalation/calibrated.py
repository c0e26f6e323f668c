"""A calibrated gate or cascade."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Self, Unpack

import numpy as np

from llmconf.backends import JOB, BackendOptions, Model, Run
from llmconf.core.arrays import Ints
from llmconf.core.risk.cascades import Cascade
from llmconf.core.risk.gates import Gate
from llmconf.core.risk.walks import Bound
from llmconf.core.statements import Subject
from llmconf.data.cells import column_name, is_missing
from llmconf.data.columns import (
    Array,
    Columns,
    Computed,
    DictColumns,
    Ragged,
    Same,
    any_true,
    column_of,
    only_where,
    sizes_of,
    take,
    truthy,
    with_fields,
)
from llmconf.data.examples import names_of
from llmconf.data.tables import Row
from llmconf.errors import InputError, option
from llmconf.storage.documents import Document
from llmconf.tasks.calibrated import OF_OTHER_SOURCES, CalibratedTask, common_fields
from llmconf.tasks.escalation.adapter import EscalationAdapter
from llmconf.tasks.escalation.details import EscalationDetails
from llmconf.tasks.escalation.loss import EscalationLoss, GivenAnswer
from llmconf.tasks.escalation.proposals import held_to
from llmconf.tasks.escalation.restoring import TierOptions, restore_tiers
from llmconf.tasks.escalation.routes import NO_TIER, Routes, through_cascade, through_gate
from llmconf.tasks.escalation.rows import FIELDS, Case, views_of
from llmconf.tasks.escalation.sentences import guarantee_of
from llmconf.tasks.escalation.tiers import AnyTier, ChoiceTier, RecordedTier, TierOutput
from llmconf.tasks.escalation.tiers.extraction import ExtractionTier
from llmconf.tasks.escalation.tiers.recorded import candidates_for
from llmconf.tasks.evaluation import EscalationEvaluation, FieldOutcome, Miss, Outcome
from llmconf.tasks.predictions import Prediction, Reason
from llmconf.text.json_replies import storable

if TYPE_CHECKING:
    from llmconf.tasks.escalation.batches import BatchSelection

# The columns that must be read and checked, beside a confidence.
_NOT_PLAIN = FIELDS.union(OF_OTHER_SOURCES) - {"confidence", "prediction", "id", "question"}
_SIMPLE = frozenset({str, int, float, bool, type(None)})


@dataclass(frozen=True, slots=True)
class EscalationPrediction(Prediction):
    """An automatic answer to one row, or its escalation.

    Attributes:
        answer: The automatic answer, or None if the row is escalated.
        candidates: The answers that the last tier to be asked considered.
        confidence: How sure that tier was.
        escalate: Whether a person, or whatever else you escalate to, should answer.
        reason: Why it escalates: "low_confidence", "nothing_certified", "ambiguous" if the top answers tie, "disagrees"
            or "no_call" for a proposed call, or the way in which the model failed.
        tier: Which tier of a cascade answered, from 0. It is None if the row is escalated.
        doubtful: For an escalated object or tool call, the paths of the fields to ask about, the least sure first.
    """

    id: object
    answer: object
    candidates: Sequence[object]
    confidence: float | None
    escalate: bool
    reason: Reason | None
    tier: int | None
    calibration_id: str
    doubtful: Sequence[str] = ()

    def to_dict(self) -> Row:
        fields = Prediction.to_dict(self) | {"answer": storable(self.answer), "candidates": storable(self.candidates)}
        if not self.doubtful:
            del fields["doubtful"]
        return fields

    @classmethod
    def _to_dicts(cls, predictions: Sequence[Self]) -> Sequence[Row]:
        """Texts and numbers are written as they are. An answer is one of its row's candidates."""
        offered = column_of(predictions, "candidates")
        members = offered.flat().tolist() if isinstance(offered, Ragged) else chain.from_iterable(offered)
        if any_true(column_of(predictions, "doubtful")) or not _SIMPLE.issuperset(map(type, members)):
            return [prediction.to_dict() for prediction in predictions]
        return DictColumns({name: column_of(predictions, name) for name in cls.__slots__ if name != "doubtful"})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedEscalation(CalibratedTask[Case, EscalationPrediction, EscalationEvaluation]):
    """A calibration of `Escalation`: a gate that answers or escalates each row, or a cascade of such gates.

    Attributes:
        labelled: After `calibrate_from`, the rows that it drew, with their labels. They are not saved.
    """

    task = "escalation"
    evaluation_type = EscalationEvaluation

    adapter: EscalationAdapter
    rule: Gate | Cascade
    tiers: Sequence[AnyTier]
    details: EscalationDetails
    labelled: Sequence[Row] = ()

    @property
    def bound(self) -> Bound:
        """Whether alpha bounds the wrong share of the "automatic" answers, or of the "final" answers to all rows."""
        return self.rule.bound if isinstance(self.rule, Gate) else "automatic"

    @property
    def labels_used(self) -> int:
        """The number of labels that it rests on, with those that trained or tuned."""
        return self.certifying_labels + len(self.provenance.tuning_hashes)

    @property
    def from_the_top(self) -> bool:
        """Whether only the most confident rows of its pool were labelled, as `calibrate_from` does."""
        return isinstance(self.rule, Gate) and self.rule.labelled is not None

    @property
    def certifying_labels(self) -> int:
        """The number of labels that set the threshold."""
        labelled = self.rule.labelled if isinstance(self.rule, Gate) else None
        return self.n if labelled is None else int(labelled.sum())

    @property
    def method(self) -> str:
        if isinstance(self.rule, Gate):
            labels = "the most confident rows" if self.from_the_top else "a random sample"
            return f"a confidence threshold from the labels of {labels}"
        used = [str(tier) for tier, step in enumerate(self.rule.policy) if not step.skipped]
        return f"a cascade that asks tier {', then '.join(used)}" if used else "a cascade that asks no tier"

    @property
    def threshold(self) -> float | dict[str, float] | list[float]:
        """The confidence that an answer must exceed, or a map of them by group.

        For a cascade it is the confidence that each tier must reach. It is infinite where nothing is answered.
        """
        if isinstance(self.rule, Cascade):
            return [step.answer_from for step in self.rule.policy]
        thresholds = [walk.threshold for walk in self.rule.walks]
        return dict(zip(self.rule.groups.names, thresholds, strict=True)) if self.rule.groups else thresholds[0]

    @property
    def certified(self) -> bool:
        """Whether the labels were enough to let it answer anything. If not, it escalates every row."""
        return any(stratum.size for stratum in self.rule.strata)

    @property
    def expected_automation(self) -> float:
        """The share of the calibration rows that it answers, and so about that of new ones."""
        return self.rule.automated

    @property
    def outdated(self) -> str | None:
        return super().outdated or ("it settles ties by the order of the options" if self._answers_ties() else None)

    @property
    def usual_confidences(self) -> Sequence[float]:
        known = self.rule.confidences.tolist() if isinstance(self.rule, Gate) else []
        return [confidence for confidence in known if confidence > -math.inf]

    @cached_property
    def loss(self) -> EscalationLoss:
        return EscalationLoss(self.tiers, self.tiers[0].truth_field, self.bound)

    def summary(self) -> dict[str, object]:
        names = ("certified", "threshold", "expected_automation", "labels_used")
        return super().summary() | {name: getattr(self, name) for name in names}

    def for_batches(self) -> "BatchSelection":
        """Return a calibration on the same labels that decides the rows of each call to `predict_many` together."""
        from llmconf.tasks.escalation.batches import BatchSelection

        if not isinstance(self.rule, Gate):
            raise InputError("Deciding a batch together works with one model, and this is a cascade of several.")
        if self.from_the_top:
            raise InputError(
                "Selection within a batch needs the labels of a random sample, and this gate's pool was labelled from "
                "the top. Use the gate itself, or calibrate on a random sample."
            )
        if self.bound == "final":
            raise InputError(f"A batch's guarantee is about its automatic answers. Leave out {option('bound')}.")
        return BatchSelection(
            adapter=self.adapter,
            rule=self.rule,
            tiers=self.tiers,
            details=self.details,
            seed=self.seed,
            provenance=self.provenance,
        )

    def predict(
        self, question: str | None = None, choices: Iterable[object] | None = None, **fields: object
    ) -> EscalationPrediction:
        """Answer or escalate one row.

        Args:
            question: The text of the question or message.
            choices: Its options, if each row has its own.
            fields: The rest of its row, such as `messages`, `context`, `id` or a recorded `confidence`.
        """
        return self.predict_row(self.row_of(question, choices, **fields))

    def row_of(self, question: str | None = None, choices: Iterable[object] | None = None, **fields: object) -> Row:
        # A bare text is an extraction's document, unless there is a context that it asks about.
        asked: Row = {"question": question}
        if question is not None and "context" not in fields:
            asked = self.adapter.row_of_text(question)
        row = self._row(asked | {"choices": choices}, fields)
        failed = {name: None for name in ("confidence", "prediction", "samples") if name in fields}
        return failed | row

    def predict_rows(self, rows: Sequence[Row]) -> list[EscalationPrediction]:
        # Serving a recorded confidence: nothing else about the row matters.
        threshold = self._only_threshold
        if threshold is None or not all(map(_is_a_plain_confidence, rows)):
            return super().predict_rows(rows)
        return [self._at_threshold(row, at, threshold) for at, row in enumerate(rows)]

    def decide(self, rows: Sequence[Case], run: Run) -> Sequence[EscalationPrediction]:
        routes = self._routes(rows, run)
        outputs, answered = routes.outputs, routes.answered
        columns = {
            "id": names_of(rows),
            "answer": only_where(answered, column_of(outputs, "answer")),
            "candidates": column_of(outputs, "candidates"),
            "confidence": only_where(~truthy(column_of(outputs, "failure")), column_of(outputs, "confidence")),
            "escalate": Array(~answered),
            "reason": Array(routes.reasons()),
            "tier": only_where(answered, Array(routes.last_tiers)),
            "calibration_id": self._ids(len(rows)),
        }
        if any_true(doubtful := column_of(outputs, "doubtful")):
            columns["doubtful"] = [
                () if is_given else paths for is_given, paths in zip(answered, doubtful, strict=True)
            ]
        return Columns(EscalationPrediction, columns)

    def outcomes(self, rows: Sequence[Case]) -> Sequence[Outcome]:
        """An escalated row's answer is judged too, for the accuracy, though it is no miss."""
        last_tiers, outputs, answered, _, costs = self._routes(rows, JOB)
        asked = last_tiers != NO_TIER
        tiers = Array(np.maximum(last_tiers, 0))
        answers = column_of(outputs, "answer")
        right = asked & ~truthy(self.loss.of(rows, Columns(GivenAnswer, {"tier": tiers, "answer": answers})))
        is_final = self.bound == "final"
        missed = Array(answered & ~right)
        columns = {
            "covered": Array(right | ~answered if is_final else right),
            "size": Array(sizes_of(column_of(outputs, "candidates"))),
            "escalated": Array(~answered),
            "failed": Array(asked & truthy(column_of(outputs, "failure"))),
            "miss": Computed(self._miss, missed, rows, tiers, answers, column_of(outputs, "confidence")),
            "top_is_right": Array(right),
            "abstained": Array(~answered & (not is_final)),
            "tier": only_where(answered, tiers),
            "cost": Same(None, len(rows)) if costs is None else Array(costs),
        }
        if any(isinstance(tier, ExtractionTier) for tier in self.tiers):
            columns["fields"] = list(map(self._field_outcomes, rows, tiers, answers, answered.tolist()))
        return Columns(Outcome, columns)

    def _miss(self, missed: bool, row: Case, tier: int, answer: object, confidence: float) -> Miss | None:
        return Miss.of(row, answer, self.tiers[tier].truth_of(row.views[tier]), confidence) if missed else None

    def _field_outcomes(self, row: Case, tier: int, answer: object, automatic: bool) -> Sequence[FieldOutcome]:
        if isinstance(asked := self.tiers[tier], ExtractionTier):
            return asked.field_outcomes(views_of([row], tier)[0], answer, automatic=automatic)
        return ()

    @cached_property
    def _only_threshold(self) -> float | None:
        """That of an open gate which needs no more of a row than its confidence."""
        plain = isinstance(self.tiers[0], RecordedTier) and self.certified and not self.details.guards
        return self.threshold if plain and isinstance(self.threshold, float) else None

    def _at_threshold(self, row: Row, position: int, threshold: float) -> EscalationPrediction:
        answer, confidence = row.get("prediction"), row["confidence"]
        escalate = confidence <= threshold
        return EscalationPrediction(
            id=position if is_missing(row.get("id")) else row["id"],
            answer=None if escalate else answer,
            candidates=candidates_for(answer),
            confidence=confidence,
            escalate=escalate,
            reason="low_confidence" if escalate else None,
            tier=None if escalate else 0,
            calibration_id=self.calibration_id,
        )

    def _routes(self, rows: Sequence[Case], run: Run) -> Routes:
        if isinstance(self.rule, Cascade):
            return through_cascade(self.rule, len(rows), lambda tier, at: self._outputs(tier, take(rows, at), run))
        groups, codes = self._distinct_groups(rows)
        strata = codes if groups is None else self.rule.strata_of(groups, len(groups))[codes]
        return self._through_gate(self.rule, self._outputs(0, rows, run), strata)

    def _outputs(self, tier: int, rows: Sequence[Case], run: Run) -> Sequence[TierOutput]:
        outputs = self.tiers[tier].outputs(views_of(rows, tier), run)
        if self.format_version == 1:  # whose thresholds were set with ties among the answers
            return with_fields(TierOutput, outputs, barred=Same(None, len(outputs)))
        return list(map(held_to, outputs, rows)) if self.details.guards else outputs

    def _through_gate(self, rule: Gate, outputs: Sequence[TierOutput], strata: Ints) -> Routes:
        return through_gate(rule, outputs, strata)

    def _answers_ties(self) -> bool:
        """Format 1 answers a tie with its first option. That matters where the order is the row's own, and where a
        threshold is low enough for two options to share the top."""
        if self.format_version > 1:
            return False
        if isinstance(self.rule, Gate):
            answers_a_half = [any(walk.threshold < 0.5 for walk in self.rule.walks)]
        else:
            answers_a_half = [step.answer_from <= 0.5 for step in self.rule.policy]
        return any(
            low and isinstance(tier, ChoiceTier) and not tier.adapter.spec.labels
            for tier, low in zip(self.tiers, answers_a_half, strict=True)
        )

    def _promise(self, subject: Subject) -> str:
        return guarantee_of(self, subject)

    def _stored(self) -> Mapping[str, object]:
        return {**self.rule.to_dict(), "tiers": [tier.to_dict() for tier in self.tiers], **self.details.dump()}

    @classmethod
    def from_dict(
        cls,
        document: Document,
        model: Model | None = None,
        *,
        then: Sequence[Model] = (),
        then_options: BackendOptions | None = None,
        **options: Unpack[TierOptions],
    ) -> "CalibratedEscalation":
        """`then` has the models of the later tiers. They get `then_options`, never the first one's address or key."""
        tiers = restore_tiers(document, [model, *then], options, then_options or {})
        loaded = cls(
            adapter=EscalationAdapter([tier.adapter for tier in tiers], document["fingerprint"]["depends_on"]),
            rule=(Cascade if document["rule"]["name"] == "cascade" else Gate).from_dict(document),
            tiers=tiers,
            details=EscalationDetails.model_validate(document),
            **common_fields(document),
        )
        return loaded.for_batches() if document.get("selects") else loaded


def _is_a_plain_confidence(row: Row) -> bool:
    confidence = row.get("confidence")
    return type(confidence) is float and math.isfinite(confidence) and _are_plain(tuple(row))


@lru_cache(maxsize=64)
def _are_plain(names: tuple[str, ...]) -> bool:
    return all(column_name(name) == name and name not in _NOT_PLAIN for name in names)
