"""A calibrated claim filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from llmconf.backends import JOB, Run
from llmconf.core.risk.claims import ClaimRule
from llmconf.core.statements import Subject
from llmconf.data.tables import Row
from llmconf.tasks.calibrated import Fields, RuleTask
from llmconf.tasks.claims.adapter import ClaimScorer, count_unscored, why_unscored
from llmconf.tasks.claims.batch import claims_of
from llmconf.tasks.claims.decomposition import assemble
from llmconf.tasks.claims.rows import Response
from llmconf.tasks.evaluation import ClaimFigures, Miss, Outcome
from llmconf.tasks.provenance import Provenance

JUDGE = "judge:"


class Verdict(NamedTuple):
    """One claim of a response. An unscored one has no `confidence`, and `failure` says why."""

    text: str
    span: tuple[int, int] | None
    confidence: float | None
    kept: bool
    failure: str | None


@dataclass(frozen=True, slots=True)
class ClaimsPrediction(Fields):
    """`kept` and `dropped` are claims, or positions from 0 for claims without text. `text` is made of the kept
    claims alone. `escalate` is true where none is kept; `reason` is then empty_set, too_few_labels or a failure.

    `unguaranteed_rewrite` is there only if it was asked for. A model wrote it, and may have added claims.
    """

    id: Any
    kept: list[Any]
    dropped: list[Any]
    text: str
    retention: float
    unscored: int
    response: str | None
    claims: list[Verdict]
    escalate: bool
    reason: str | None
    calibration_id: str
    unguaranteed_rewrite: str | None = None

    @property
    def answer(self) -> str:
        return self.text

    @property
    def candidates(self) -> list[Any]:
        return self.kept

    def to_dict(self) -> dict[str, Any]:
        return Fields.to_dict(self) | {"claims": [claim._asdict() for claim in self.claims]}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedClaims(RuleTask[Response, ClaimsPrediction]):
    """`labelled_by` counts the labels by who gave them. `rewrites` is not saved."""

    task = "claims"
    _figures_type = ClaimFigures
    _row_noun = "response"
    _if_too_few = "no claim is kept"

    scorer: ClaimScorer
    rule: ClaimRule
    scorers: list[str]
    labelled_by: dict[str, int]
    rewrites: bool = False

    @property
    def method(self) -> str:
        learnt = len(self.rule.weights or ()) > len(self.scorers)
        combined = "" if len(self.scorers) == 1 else "a learnt sum of " if learnt else "the mean z-score of "
        return f"a threshold on {combined}{', '.join(self.scorers)}"

    def _promise(self, subject: Subject) -> str:
        sentence = self.rule.guarantee(subject)
        if judges := [name.removeprefix(JUDGE) for name in self.labelled_by if name.startswith(JUDGE)]:
            sentence += f" This holds relative to the judge {' and '.join(judges)}, whose mistakes it does not cover."
        return sentence

    @property
    def truth_field(self) -> str:
        return "claims"

    def predict(self, question: str | None = None, response: str | None = None, **fields: Any) -> ClaimsPrediction:
        """One answer. `fields` are the rest of its row: context, claims, messages, id, group and so on."""
        return self.predict_row(self.as_row(question, response, **fields))

    def as_row(self, question: str | None = None, response: str | None = None, **fields: Any) -> Row:
        return self._row(question=question, response=response, **fields)

    def rewriting(self) -> Self:
        """The same filter, whose predictions also have an `unguaranteed_rewrite`."""
        return replace(self, rewrites=True)

    def _predict(self, rows: Sequence[Response], run: Run) -> list[ClaimsPrediction]:
        predictions = self._filter(rows, run)
        if not self.rewrites:
            return predictions
        texts = self.scorer.rewrite(rows, [prediction.kept for prediction in predictions], run)
        return [replace(each, unguaranteed_rewrite=text) for each, text in zip(predictions, texts, strict=True)]

    def _filter(self, rows: Sequence[Response], run: Run) -> list[ClaimsPrediction]:
        strata = self.rule.strata_of(self._groups(rows), len(rows))
        self.scorer.complete(rows, self.scorers, run)
        if run.cache:
            count_unscored(rows, self.scorers)
        confidences, kept = self.rule.filter(claims_of(rows, self.scorers, self._draws)[0], strata)
        decided, predictions = zip(confidences.tolist(), kept.tolist(), strict=True), []
        for row, stratum in zip(rows, strata.tolist(), strict=True):
            verdicts = []
            for claim in row.claims or ():
                failure = why_unscored(claim, self.scorers)
                confidence, keep = (None, False) if failure else next(decided)
                verdicts.append(Verdict(claim.text, claim.span, confidence, keep, failure))
            predictions.append(self._prediction(row, verdicts, stratum >= 0))
        return predictions

    def _prediction(self, row: Response, verdicts: list[Verdict], enough_labels: bool) -> ClaimsPrediction:
        kept = [verdict.text or at for at, verdict in enumerate(verdicts) if verdict.kept]
        failures = [verdict.failure for verdict in verdicts if verdict.failure]
        failure = row.failure or (failures[0] if failures and len(failures) == len(verdicts) else None)
        return ClaimsPrediction(
            id=row.name,
            kept=kept,
            dropped=[verdict.text or at for at, verdict in enumerate(verdicts) if not verdict.kept],
            text=assemble(row.claims or (), [verdict.kept for verdict in verdicts], row.response or ""),
            retention=len(kept) / (len(verdicts) or 1),
            unscored=len(failures),
            response=row.response,
            claims=verdicts,
            escalate=not kept,
            reason=None if kept else failure or ("empty_set" if enough_labels else "too_few_labels"),
            calibration_id=self.calibration_id,
        )

    def _outcomes(self, rows: Sequence[Response]) -> list[Outcome]:
        outcomes = []
        for row, prediction in zip(rows, self._filter(rows, run=JOB), strict=True):
            pairs = enumerate(zip(row.claims or (), prediction.claims, strict=True))
            false = [claim.text or at for at, (claim, verdict) in pairs if verdict.kept and not claim.label]
            share = len(false) / (len(prediction.kept) or 1)
            # A promise on the share has no event to meet, so its coverage is one minus that share.
            covered = 1 - share if self.rule.promise.on_share else len(false) <= self.rule.promise.max_false
            miss = Miss.of(row, false, "false, or not labelled", len(false) + share) if covered < 1 else None
            failed = bool(prediction.unscored or row.failure)
            outcomes.append(
                Outcome(covered, prediction.retention, prediction.escalate, failed, miss, false_share=share)
            )
        return outcomes

    def _content(self) -> dict[str, Any]:
        own = {"n": self.n, "seed": self.seed, "scorers": self.scorers, "labelled_by": self.labelled_by}
        return {"fingerprint": self.fingerprint, **own, **self.rule.to_dict(), **self.provenance.to_dict()}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], model: Any = None, **options: Any) -> Self:
        return cls(
            scorer=ClaimScorer(document["fingerprint"], model, **options),
            rule=ClaimRule.from_dict(document),
            scorers=document["scorers"],
            labelled_by=document["labelled_by"],
            seed=document["seed"],
            provenance=Provenance.from_dict(document),
        )
