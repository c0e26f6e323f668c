"""A calibrated gate or cascade."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from llmconf.backends import JOB, Run
from llmconf.backends.specs import shared
from llmconf.core.arrays import Ints, check_rate
from llmconf.core.partitions import few
from llmconf.core.risk.cascades import Cascade
from llmconf.core.risk.gates import SHUT, Gate
from llmconf.core.statements import Subject, most_likely, on_average, percent
from llmconf.core.strata import Stratum, certified_stratum
from llmconf.data.tables import PART_ROWS, Row, Table
from llmconf.errors import InputError
from llmconf.tasks.calibrated import CalibratedTask, Fields
from llmconf.tasks.choice.adapter import OptionScorer
from llmconf.tasks.choice.layout import only_as_laid_out
from llmconf.tasks.escalation.adapter import Case, CaseReader
from llmconf.tasks.escalation.proposals import held_to
from llmconf.tasks.escalation.tiers import ChoiceTier, Opinion, RecordedTier, Tier
from llmconf.tasks.evaluation import EscalationFigures, Miss, Outcome
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.row_draws import RowDraws

_NOBODY_ASKED = Opinion(None, [], -math.inf, "nothing_certified")
_NOT_A_BATCH = "Selection is for a batch, and says nothing of a single row. For one row at a time, use the gate itself."
_PLAIN_FIELDS = frozenset({"confidence", "prediction", "id", "question"})


@dataclass(frozen=True, slots=True)
class EscalationPrediction(Fields):
    """`answer` and `tier`, which counts from 0, are None where the row is escalated. `reason` is then low_confidence,
    nothing_certified, ambiguous (the top options tie), disagrees or no_call (for a proposed call), or why the model
    failed. `candidates` and `confidence` are those of the last tier asked."""

    id: Any
    answer: Any
    candidates: list[Any]
    confidence: float | None
    escalate: bool
    reason: str | None
    tier: int | None
    calibration_id: str


class _Routed(NamedTuple):
    opinion: Opinion
    tier: int | None
    reason: str = "low_confidence"
    cost: float | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedEscalation(CalibratedTask[Case, EscalationPrediction]):
    """A gate or a cascade. `guards` says that its bound is on the proposed tool calls that it lets proceed, and
    `layout` is as for `CalibratedChoice`."""

    task = "escalation"
    selects: ClassVar[bool] = False
    _figures_type = EscalationFigures

    tiers: Sequence[Tier]
    rule: Gate | Cascade
    guards: bool = False
    layout: str | None = None

    @property
    def alpha(self) -> float:
        return self.rule.alpha

    @property
    def delta(self) -> float | None:
        return self.rule.delta

    @property
    def strata(self) -> Sequence[Stratum]:
        """No rows stand behind a part that answers nothing."""
        if isinstance(self.rule, Cascade) or self.rule.groups is None:
            return [certified_stratum(None, self.n if self.certified else 0, self.alpha, self.rule.delta)]
        parts = zip(self.rule.groups.names, self.rule.groups.members(), self.rule.walks, strict=True)
        return [
            certified_stratum(group, 0 if walk.shut else len(rows), self.alpha, self.rule.delta)
            for group, rows, walk in parts
        ]

    @property
    def truth_field(self) -> str:
        return self.tiers[0].truth_field

    @property
    def method(self) -> str:
        if isinstance(self.rule, Gate):
            return "a rank walk over the confidences"
        used = [str(tier) for tier, step in enumerate(self.rule.policy) if not step.skipped]
        return f"a cascade that asks tier {', then '.join(used)}" if used else "a cascade that asks no tier"

    @property
    def certified(self) -> bool:
        """Whether it answers anything at all."""
        if isinstance(self.rule, Gate):
            return not all(walk.shut for walk in self.rule.walks)
        return not all(step.skipped for step in self.rule.policy)

    @property
    def threshold(self) -> float | dict[str, float] | list[float]:
        """The confidence that an answer must exceed, or a map of them by group. For a cascade, the confidence that
        each tier must reach. It is infinite where nothing is answered."""
        if isinstance(self.rule, Cascade):
            return [step.answer_from for step in self.rule.policy]
        thresholds = [walk.threshold for walk in self.rule.walks]
        return dict(zip(self.rule.groups.names, thresholds, strict=True)) if self.rule.groups else thresholds[0]

    @property
    def expected_automation(self) -> float:
        """The share of the labelled rows that it answers, and so about that of new ones."""
        return self.rule.automated

    @property
    def outdated(self) -> str | None:
        return super().outdated or ("it settles ties by the order of the options" if self._answers_ties() else None)

    def summary(self) -> dict[str, object]:
        own = ("certified", "threshold", "expected_automation")
        return super().summary() | {name: getattr(self, name) for name in own}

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
            low and isinstance(tier, ChoiceTier) and not tier.scorer.reader.labels
            for tier, low in zip(self.tiers, answers_a_half, strict=True)
        )

    def _promise(self, subject: Subject) -> str:
        answers = "tool calls that the guard lets proceed for" if self.guards else "automatic answers to"
        claim = f"at most {percent(self.alpha)} of the {answers} {subject.many} are wrong"
        if not self.certified:
            return (
                "Nothing could be certified, so every row is escalated. Taken as independent, the labelled rows do not "
                f"show with probability {percent(1 - self.rule.delta)} that {claim}."
            )
        scope = ", within each group taken alone" if self.provenance.group_by else ""
        told = [most_likely(claim, self.rule.delta, self.n, scope)]
        if self.rule.tries > 1:
            told.append(f"That allows for up to {self.rule.tries} tries in all, as the labels grow.")
        if not self.guards:
            told.append("A part of those answers, such as the tool calls that a guard lets proceed, can be worse.")
        told.append(self._what_it_answers())
        if self.layout:
            told.append(only_as_laid_out(self.layout))
        return " ".join(told)

    def _what_it_answers(self) -> str:
        threshold = self.threshold
        share = f"It expects to answer {self.expected_automation:.0%} of the rows"
        if isinstance(threshold, list):
            tiers = [f"{value:.4g} at tier {tier}" for tier, value in enumerate(threshold) if value < math.inf]
            return f"{share}: those with a confidence of at least {', or '.join(tiers)}."
        if not isinstance(threshold, dict):
            return f"{share}: those with {_confidence_above(threshold)}."
        answered = [f"{_confidence_above(value)} in {name!r}" for name, value in threshold.items() if value < math.inf]
        shut = [repr(name) for name, value in threshold.items() if value == math.inf]
        escalated = f" Nothing could be certified for group {few(shut)}, whose rows are all escalated." if shut else ""
        return f"{share}: those with {few(answered)}.{escalated}"

    def predict(
        self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any
    ) -> EscalationPrediction:
        """One row. `fields` are the rest of it: messages, context, id, group, confidence, probs and so on."""
        return self.predict_row(self.as_row(question, choices, **fields))

    def as_row(self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any) -> Row:
        row = self._row(question=question, choices=choices, **fields)
        return row | {"confidence": None} if fields.get("confidence", 0) is None else row

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        return replace(self, rule=self.rule.at(alpha, delta), holdout=None)

    def for_batches(self) -> "BatchSelection":
        """The same labels, used to decide the rows of each call to `predict_many` together."""
        if not isinstance(self.rule, Gate):
            raise InputError("Selection within a batch is for one tier, and this is a cascade.")
        parts: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(BatchSelection(**parts), holdout=None)

    @property
    def usual_confidences(self) -> Sequence[float]:
        known = self.rule.confidences if isinstance(self.rule, Gate) else np.empty(0)
        return list(known[known > -math.inf].tolist())

    def options_for(self, row: Row) -> list[Any]:
        first = self.tiers[0].scorer
        return first.reader.options_of(row) if isinstance(first, OptionScorer) else []

    def predict_row(self, row: Row) -> EscalationPrediction:
        # Serving a recorded confidence: nothing else about the row matters.
        confidence, threshold = row.get("confidence"), self._only_threshold
        plain = type(confidence) is float and math.isfinite(confidence) and row.keys() <= _PLAIN_FIELDS
        if threshold is None or not plain:
            return super().predict_row(row)
        opinion = RecordedTier.opinion(row.get("prediction"), row["confidence"])
        return self._prediction(row.get("id", 0), _Routed(opinion, 0 if opinion.confidence > threshold else None))

    @cached_property
    def _only_threshold(self) -> float | None:
        """That of an open gate that needs no more of a row than its confidence."""
        plain = isinstance(self.tiers[0], RecordedTier) and self.certified and not self.guards
        return self.threshold if plain and isinstance(self.threshold, float) else None

    def _predict(self, rows: Sequence[Case], run: Run) -> list[EscalationPrediction]:
        routes = self._route(rows, False, run)
        return [self._prediction(row.name, routed) for row, routed in zip(rows, routes, strict=True)]

    def _prediction(self, name: Any, routed: _Routed) -> EscalationPrediction:
        opinion, escalate = routed.opinion, routed.tier is None
        answer, reason = (
            (None, opinion.failure or opinion.barred or routed.reason) if escalate else (opinion.answer, None)
        )
        confidence = None if opinion.failure else opinion.confidence
        return EscalationPrediction(
            name, answer, opinion.candidates, confidence, escalate, reason, routed.tier, self.calibration_id
        )

    def _route(self, rows: Sequence[Case], labelled: bool, run: Run) -> list[_Routed]:
        if isinstance(self.rule, Cascade):
            return self._through_cascade(self.rule, rows, labelled, run)
        strata = self.rule.strata_of(self._groups(rows), len(rows))
        return self._through_gate(self.rule, self._opinions(0, rows, labelled, run), strata)

    def _opinions(self, tier: int, rows: Sequence[Case], labelled: bool, run: Run) -> list[Opinion]:
        opinions = self.tiers[tier].opinions([row.views[tier] for row in rows], labelled, run)
        if self.format_version == 1:  # whose thresholds were set with ties among the answers
            return [opinion._replace(barred=None) for opinion in opinions]
        return list(map(held_to, opinions, rows)) if self.guards else opinions

    def _through_gate(self, rule: Gate, opinions: Sequence[Opinion], strata: Ints) -> list[_Routed]:
        walks, routes = [*rule.walks, SHUT], []  # an unseen group is -1
        for opinion, stratum in zip(opinions, strata.tolist(), strict=True):
            walk = walks[stratum]
            reason = "nothing_certified" if walk.shut else "low_confidence"
            routes.append(_Routed(opinion, 0 if opinion.standing > walk.threshold else None, reason))
        return routes

    def _through_cascade(self, rule: Cascade, rows: Sequence[Case], labelled: bool, run: Run) -> list[_Routed]:
        routes, waiting = [_Routed(_NOBODY_ASKED, None, cost=0.0)] * len(rows), list(range(len(rows)))
        for tier, step in enumerate(rule.policy):
            if step.skipped or not waiting:
                continue
            opinions = self._opinions(tier, [rows[at] for at in waiting], labelled, run)
            for at, opinion in zip(waiting, opinions, strict=True):
                answered = tier if opinion.standing >= step.answer_from else None
                routes[at] = _Routed(opinion, answered, cost=(routes[at].cost or 0) + rule.costs[tier])
            waiting = [at for at in waiting if step.pass_from <= routes[at].opinion.standing < step.answer_from]
        return routes

    def _outcomes(self, rows: Sequence[Case]) -> list[Outcome]:
        outcomes = []
        for row, (opinion, tier, _, cost) in zip(rows, self._route(rows, True, run=JOB), strict=True):
            right, escalated = opinion.correct, tier is None
            miss = None if right or escalated else Miss.of(row, opinion.answer, opinion.truth, opinion.confidence)
            failed = bool(opinion.failure) and opinion is not _NOBODY_ASKED
            basics = (right, len(opinion.candidates), escalated, failed, miss, right)
            outcomes.append(Outcome(*basics, abstained=escalated, tier=tier, cost=cost))
        return outcomes

    def _content(self) -> dict[str, Any]:
        level = {"alpha": self.alpha, "delta": self.rule.delta, "n": self.n, "seed": self.seed}
        tiers: dict[str, object] = {"tiers": [tier.to_dict() for tier in self.tiers]}
        optional = {"guards": self.guards, "layout": self.layout, "selects": self.selects}
        tiers |= {name: value for name, value in optional.items() if value}
        return {"fingerprint": self.fingerprint, **level, **self.rule.to_dict(), **tiers, **self.provenance.to_dict()}

    @classmethod
    def from_dict(
        cls,
        document: Mapping[str, Any],
        model: Any = None,
        *,
        then: Sequence[Any] = (),
        then_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "CalibratedEscalation":
        """`then` has the models of the later tiers. They get `then_options`, never the first one's address or key."""
        fingerprints = document["fingerprint"]["tiers"]
        if len(then) >= len(fingerprints):
            raise InputError(f"This calibration has {len(fingerprints)} tier(s), and {len(then) + 1} models are named.")
        models, later = [model, *then, *[None] * len(fingerprints)], shared(options) | dict(then_options or {})
        draws = RowDraws(document["seed"], format_1=document["format_version"] == 1)
        tiers = [
            Tier.from_dict(fingerprint, stored, draws, models[at], **(later if at else options))
            for at, (fingerprint, stored) in enumerate(zip(fingerprints, document["tiers"], strict=True))
        ]
        loaded = cls(
            scorer=CaseReader([tier.scorer for tier in tiers]),
            tiers=tiers,
            rule=(Cascade if document["rule"]["name"] == "cascade" else Gate).from_dict(document),
            guards=document.get("guards", False),
            layout=document.get("layout"),
            seed=document["seed"],
            provenance=Provenance.from_dict(document),
        )
        return loaded.for_batches() if document.get("selects") else loaded


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BatchSelection(CalibratedEscalation):
    """Decides the rows of a batch together, by conformal selection. `for_batches` makes one from a gate.

    It answers more than the gate, but bounds only a batch's expected share of wrong answers, and a row's decision
    depends on the other rows.
    """

    selects = True

    rule: Gate

    @property
    def delta(self) -> None:
        return None

    @property
    def method(self) -> str:
        return "conformal selection"

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        if delta is not None:
            raise InputError("Selection within a batch bounds an expected share, and takes no delta.")
        level = self.alpha if alpha is None else check_rate("alpha", alpha)
        return replace(self, rule=replace(self.rule, alpha=level), holdout=None)

    def summary(self) -> dict[str, object]:
        """Without the gate's threshold, which a batch does not use."""
        return CalibratedTask.summary(self)

    def parts(self, data: Any, reading: Reading, size: int = PART_ROWS) -> Iterator[Table]:
        return super().parts(data, reading, sys.maxsize)

    def predict_row(self, row: Row) -> EscalationPrediction:
        raise InputError(_NOT_A_BATCH)

    def _promise(self, subject: Subject) -> str:
        scope = ", within each group" if self.provenance.group_by else ""
        share = f"the expected share of wrong answers among the batch's automatic ones is at most {percent(self.alpha)}"
        told = [
            on_average(f"For a batch of {subject.many}, {share}{scope}", self.n),
            "A batch with no automatic answer counts as 0%, so of all the answers given to many small batches, far "
            "more can be wrong.",
        ]
        if self.layout or self.rule.resample is not None:
            told.append(only_as_laid_out(self.layout or "the right options favour a position"))
        return " ".join(told)

    def _through_gate(self, rule: Gate, opinions: Sequence[Opinion], strata: Ints) -> list[_Routed]:
        if len(opinions) == 1:
            raise InputError(_NOT_A_BATCH)
        selected = rule.select(np.array([opinion.standing for opinion in opinions]), strata).tolist()
        return [_Routed(opinion, 0 if chosen else None) for opinion, chosen in zip(opinions, selected, strict=True)]


def _confidence_above(threshold: float) -> str:
    return "any confidence" if threshold == -math.inf else f"a confidence above {threshold:.4g}"
