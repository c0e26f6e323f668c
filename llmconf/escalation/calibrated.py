"""A calibrated gate or cascade."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from llmconf.adapters.options import OptionScorer
from llmconf.backends.specs import shared
from llmconf.core import gates
from llmconf.core.cascades import Cascade
from llmconf.core.gates import SHUT, Gate
from llmconf.core.randomness import hashes_of_digests, uniforms
from llmconf.core.statements import on_average, percent
from llmconf.core.strata import Stratum, certified_stratum
from llmconf.data.tables import PART_ROWS, Row, Table
from llmconf.errors import InputError
from llmconf.escalation.cases import Case, CaseReader
from llmconf.escalation.tiers import Opinion, RecordedTier, Tier
from llmconf.evaluation import EscalationFigures, Miss, Outcome
from llmconf.tasks.calibrated import CalibratedTask, Fields, Provenance
from llmconf.tasks.reading import Reading

_NOBODY_ASKED = Opinion(None, [], -math.inf, "nothing_certified")
_PLAIN_FIELDS = frozenset({"confidence", "prediction", "id", "question"})


@dataclass(frozen=True, slots=True)
class EscalationPrediction(Fields):
    """`answer` and `tier`, which counts from 0, are None where the row is escalated. `reason` is then low_confidence,
    nothing_certified, or why the model failed. `candidates` and `confidence` are those of the last tier asked."""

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
    """`selects` says that rows are decided as a batch. It is not saved."""

    task, _figures_type = "escalation", EscalationFigures

    tiers: Sequence[Tier]
    rule: Gate | Cascade
    selects: bool = False

    @property
    def alpha(self) -> float:
        return self.rule.alpha

    @property
    def delta(self) -> float | None:
        return None if self.selects else self.rule.delta

    @property
    def strata(self) -> Sequence[Stratum]:
        if isinstance(self.rule, Cascade) or self.rule.groups is None:
            return [certified_stratum(None, self.n, self.alpha, self.rule.delta)]
        sizes = zip(self.rule.groups.names, map(len, self.rule.groups.members()), strict=True)
        return [certified_stratum(group, size, self.alpha, self.rule.delta) for group, size in sizes]

    @property
    def truth_field(self) -> str:
        return self.tiers[0].truth_field

    @property
    def method(self) -> str:
        if isinstance(self.rule, Gate):
            return "conformal selection" if self.selects else "a rank walk over the confidences"
        used = [str(tier) for tier, step in enumerate(self.rule.policy) if not step.skipped]
        return f"a cascade that asks tier {', then '.join(used)}" if used else "a cascade that asks no tier"

    @property
    def guarantee(self) -> str:
        grouped, row = bool(self.provenance.group_by), self.provenance.row_noun
        if self.selects:
            share = f"the expected share of wrong answers among the automatic ones is at most {percent(self.alpha)}"
            return on_average(f"For a new batch, {share}{', within each group' * grouped}", self.n)
        return gates.guarantee(self.alpha, self.rule.delta, self.n, row, grouped)

    def predict(
        self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any
    ) -> EscalationPrediction:
        """One row. `fields` are the rest of it: messages, context, id, group, confidence, probs and so on."""
        return self.predict_row(self.as_row(question, choices, **fields))

    def as_row(self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any) -> Row:
        row = self._row(question=question, choices=choices, **fields)
        return row | {"confidence": None} if fields.get("confidence", 0) is None else row

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        if self.selects:  # which does not depend on what the walk certifies
            return replace(self, rule=replace(self.rule, alpha=alpha or self.alpha), holdout=None)
        return replace(self, rule=self.rule.at(alpha, delta), holdout=None)

    def for_batches(self) -> Self:
        """Decide the rows of each call to `predict_many` together, by conformal selection. That answers more, but
        bounds only the expected wrong share, and a row's decision depends on its batch."""
        if not isinstance(self.rule, Gate):
            raise InputError("Selection within a batch is for one tier, and this is a cascade.")
        return replace(self, selects=True, holdout=None)

    @property
    def usual_confidences(self) -> Sequence[float]:
        known = self.rule.confidences if isinstance(self.rule, Gate) else np.empty(0)
        return list(known[known > -math.inf].tolist())

    def options_for(self, row: Row) -> list[Any]:
        first = self.tiers[0].scorer
        return first.reader.options_of(row) if isinstance(first, OptionScorer) else []

    def parts(self, data: Any, reading: Reading, size: int = PART_ROWS) -> Iterator[Table]:
        return super().parts(data, reading, sys.maxsize if self.selects else size)  # a batch is decided whole

    def predict_row(self, row: Row) -> EscalationPrediction:
        # Serving a recorded confidence: unless it ties with the threshold, nothing else about the row matters.
        if (opening := self._only_opening) and type(row.get("confidence")) is float and row.keys() <= _PLAIN_FIELDS:
            confidence = row["confidence"]
            if math.isfinite(confidence) and confidence != opening.cut.value and opening.untied == opening.cut.value:
                tier = 0 if opening.passes(confidence, None) else None
                opinion = RecordedTier.opinion(row.get("prediction"), confidence)
                return self._prediction(row.get("id", 0), _Routed(opinion, tier))
        return super().predict_row(row)

    @cached_property
    def _only_opening(self) -> gates.Opening | None:
        plain = isinstance(self.tiers[0], RecordedTier) and not (self.selects or self.provenance.group_by)
        return (
            self.rule.openings[0] if plain and isinstance(self.rule, Gate) and self.rule.openings[0] != SHUT else None
        )

    def _predict(self, rows: Sequence[Case], batch_work: bool) -> list[EscalationPrediction]:
        routes = self._route(rows, False, batch_work)
        return [self._prediction(row.name, routed) for row, routed in zip(rows, routes, strict=True)]

    def _prediction(self, name: Any, routed: _Routed) -> EscalationPrediction:
        opinion, escalate = routed.opinion, routed.tier is None
        answer, reason = (None, opinion.failure or routed.reason) if escalate else (opinion.answer, None)
        confidence = None if opinion.failure else opinion.confidence
        return EscalationPrediction(
            name, answer, opinion.candidates, confidence, escalate, reason, routed.tier, self.calibration_id
        )

    def _route(self, rows: Sequence[Case], labelled: bool, batch_work: bool) -> list[_Routed]:
        if isinstance(self.rule, Cascade):
            return self._through_cascade(self.rule, rows, labelled, batch_work)
        strata = self.rule.strata_of(self._groups(rows), len(rows))
        opinions = self.tiers[0].opinions([row.views[0] for row in rows], labelled, batch_work)
        if self.selects:
            selected = self.rule.select(np.array([opinion.confidence for opinion in opinions]), strata).tolist()
            return [_Routed(opinion, 0 if chosen else None) for opinion, chosen in zip(opinions, selected, strict=True)]
        openings, routes = [*self.rule.openings, SHUT], []
        for row, opinion, stratum in zip(rows, opinions, strata.tolist(), strict=True):
            opening, u = openings[stratum], None
            if row.has_content or row.id is not None:  # else equal rows would share their draw
                tied = opinion.confidence == opening.cut.value
                u = float(uniforms(hashes_of_digests([row.draw_key()]), self.seed)[0]) if tied else 0.0
            reason = "nothing_certified" if opening == SHUT else "low_confidence"
            routes.append(_Routed(opinion, 0 if opening.passes(opinion.confidence, u) else None, reason))
        return routes

    def _through_cascade(self, rule: Cascade, rows: Sequence[Case], labelled: bool, batch_work: bool) -> list[_Routed]:
        routes, waiting = [_Routed(_NOBODY_ASKED, None, cost=0.0)] * len(rows), list(range(len(rows)))
        for tier, step in enumerate(rule.policy):
            if step.skipped or not waiting:
                continue
            opinions = self.tiers[tier].opinions([rows[at].views[tier] for at in waiting], labelled, batch_work)
            for at, opinion in zip(waiting, opinions, strict=True):
                answered = tier if opinion.confidence >= step.answer_from else None
                routes[at] = _Routed(opinion, answered, cost=(routes[at].cost or 0) + rule.costs[tier])
            waiting = [at for at in waiting if step.pass_from <= routes[at].opinion.confidence < step.answer_from]
        return routes

    def _outcomes(self, rows: Sequence[Case]) -> list[Outcome]:
        outcomes = []
        for row, (opinion, tier, _, cost) in zip(rows, self._route(rows, True, batch_work=True), strict=True):
            right, escalated = opinion.correct, tier is None
            miss = None if right or escalated else Miss.of(row, opinion.answer, opinion.truth, opinion.confidence)
            failed = bool(opinion.failure) and opinion is not _NOBODY_ASKED
            basics = (right, len(opinion.candidates), escalated, failed, miss, right)
            outcomes.append(Outcome(*basics, abstained=escalated, tier=tier, cost=cost))
        return outcomes

    def to_dict(self) -> dict[str, Any]:
        return replace(self, selects=False).to_dict() if self.selects else super().to_dict()

    def _content(self) -> dict[str, Any]:
        level = {"alpha": self.alpha, "delta": self.rule.delta, "n": self.n, "seed": self.seed}
        tiers = {"tiers": [tier.to_dict() for tier in self.tiers]}
        return {"fingerprint": self.fingerprint, **level, **self.rule.to_dict(), **tiers, **vars(self.provenance)}

    @classmethod
    def from_dict(
        cls,
        document: Mapping[str, Any],
        model: Any = None,
        *,
        then: Sequence[Any] = (),
        then_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """`then` has the models of the later tiers. They get `then_options`, never the first one's address or key."""
        fingerprints = document["fingerprint"]["tiers"]
        if len(then) >= len(fingerprints):
            raise InputError(f"This calibration has {len(fingerprints)} tier(s), and {len(then) + 1} models are named.")
        models, later = [model, *then, *[None] * len(fingerprints)], shared(options) | dict(then_options or {})
        tiers = [
            Tier.from_dict(fingerprint, stored, models[at], **(later if at else options))
            for at, (fingerprint, stored) in enumerate(zip(fingerprints, document["tiers"], strict=True))
        ]
        return cls(
            scorer=CaseReader([tier.scorer for tier in tiers]),
            tiers=tiers,
            rule=(Cascade if document["rule"]["name"] == "cascade" else Gate).from_dict(document),
            seed=document["seed"],
            provenance=Provenance.from_dict(document),
        )
