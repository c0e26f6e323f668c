"""A calibrated claim filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, Unpack

from llmconf.backends import JOB, Backend, BackendOptions, Model, Run
from llmconf.core.risk.claims import ClaimRule
from llmconf.core.statements import Subject
from llmconf.data.tables import Row
from llmconf.storage.documents import Document
from llmconf.tasks.calibrated import CalibratedTask, common_fields
from llmconf.tasks.claims.adapter import ClaimsAdapter, Retriever, Scorer, count_unscored, why_unscored
from llmconf.tasks.claims.batch import claims_of
from llmconf.tasks.claims.decomposition import assemble
from llmconf.tasks.claims.loss import ClaimsLoss, GivenClaims, false_kept
from llmconf.tasks.claims.rows import Response
from llmconf.tasks.claims.spec import ClaimsSpec
from llmconf.tasks.evaluation import ClaimEvaluation, Miss, Outcome
from llmconf.tasks.predictions import Prediction, Reason, failure_reason

JUDGE = "judge:"


class FilteredClaim(NamedTuple):
    """One claim of a response. An unscored one has no `confidence`, and `failure` says why."""

    text: str
    span: tuple[int, int] | None
    confidence: float | None
    kept: bool
    failure: str | None


@dataclass(frozen=True, slots=True)
class ClaimsPrediction(Prediction):
    """A response with its doubtful claims removed.

    `kept` and `dropped` are claims, or positions from 0 for claims without text. `text` is made of the kept claims
    alone. `escalate` is true where none is kept, and `reason` is then empty_set, too_few_labels or a failure.
    `unguaranteed_rewrite` is there only if it was asked for. A model wrote it, and may have added claims.
    """

    id: object
    kept: list[str | int]
    dropped: list[str | int]
    text: str
    retention: float
    unscored: int
    response: str | None
    claims: list[FilteredClaim]
    escalate: bool
    reason: Reason | None
    calibration_id: str
    unguaranteed_rewrite: str | None = None

    @property
    def answer(self) -> str:
        """The filtered text."""
        return self.text

    @property
    def candidates(self) -> list[str | int]:
        """The kept claims, as they are offered to whoever takes over."""
        return self.kept

    def to_dict(self) -> Row:
        return Prediction.to_dict(self) | {"claims": [claim._asdict() for claim in self.claims]}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedClaims(CalibratedTask[Response, ClaimsPrediction, ClaimEvaluation]):
    """A calibration of `ClaimFilter`, which removes the doubtful claims of each response.

    `labelled_by` counts the labels by who gave them. `rewrites` is not saved.
    """

    task = "claims"
    evaluation_type = ClaimEvaluation
    _row_noun = "response"
    _if_too_few = "no claim is kept"

    adapter: ClaimsAdapter
    rule: ClaimRule
    scorers: list[str]
    labelled_by: dict[str, int]
    rewrites: bool = False

    @property
    def method(self) -> str:
        if len(self.scorers) == 1:
            return f"a threshold on {self.scorers[0]}"
        learnt = len(self.rule.weights or ()) > len(self.scorers)
        return f"a threshold on {'a learnt sum' if learnt else 'the mean z-score'} of {', '.join(self.scorers)}"

    @cached_property
    def loss(self) -> ClaimsLoss:
        return ClaimsLoss(self.rule.promise)

    def predict(self, question: str | None = None, response: str | None = None, **fields: object) -> ClaimsPrediction:
        """Filter one answer. `fields` are the rest of its row: context, claims, messages, id, group and so on."""
        return self.predict_row(self.row_of(question, response, **fields))

    def row_of(self, question: str | None = None, response: str | None = None, **fields: object) -> Row:
        return self._row({"question": question, "response": response}, fields)

    def rewriting(self) -> Self:
        """The same filter, whose predictions also have an `unguaranteed_rewrite`."""
        return replace(self, rewrites=True)

    def decide(self, rows: Sequence[Response], run: Run) -> list[ClaimsPrediction]:
        predictions = self._filter(rows, run)
        if not self.rewrites:
            return predictions
        texts = self.adapter.rewrite(rows, [prediction.kept for prediction in predictions], run)
        return [replace(each, unguaranteed_rewrite=text) for each, text in zip(predictions, texts, strict=True)]

    def outcomes(self, rows: Sequence[Response]) -> list[Outcome]:
        """A promise on the share has no event to meet, so its coverage is one minus that share."""
        predictions = self._filter(rows, JOB)
        given = [GivenClaims((), [claim.kept for claim in prediction.claims]) for prediction in predictions]
        outcomes = []
        for row, prediction, own, loss in zip(rows, predictions, given, self.loss.of(rows, given), strict=True):
            false = false_kept(row, own)
            share = len(false) / max(len(prediction.kept), 1)
            outcome = Outcome(
                covered=1 - loss,
                size=prediction.retention,
                escalated=prediction.escalate,
                failed=bool(prediction.unscored or row.failure),
                miss=Miss.of(row, false, "false, or not labelled", len(false) + share) if loss else None,
                false_share=share,
            )
            outcomes.append(outcome)
        return outcomes

    def _filter(self, rows: Sequence[Response], run: Run) -> list[ClaimsPrediction]:
        strata = self.rule.strata_of(self._groups(rows), len(rows))
        self.adapter.complete(rows, self.scorers, run)
        if run.cache:
            count_unscored(rows, self.scorers)
        confidences, kept = self.rule.filter(claims_of(rows, self.scorers, self._draws)[0], strata)
        decided = zip(confidences.tolist(), kept.tolist(), strict=True)
        predictions = []
        for row, stratum in zip(rows, strata.tolist(), strict=True):
            claims = []
            for claim in row.claims or ():
                failure = why_unscored(claim, self.scorers)
                confidence, keep = (None, False) if failure else next(decided)
                claims.append(FilteredClaim(claim.text, claim.span, confidence, keep, failure))
            predictions.append(self._prediction(row, claims, enough_labels=stratum >= 0))
        return predictions

    def _prediction(self, row: Response, claims: list[FilteredClaim], enough_labels: bool) -> ClaimsPrediction:
        kept = [claim.text or at for at, claim in enumerate(claims) if claim.kept]
        failures = [claim.failure for claim in claims if claim.failure]
        reason: Reason | None
        if kept:
            reason = None
        elif row.failure or (claims and len(failures) == len(claims)):
            reason = failure_reason(row.failure or failures[0])
        else:
            reason = "empty_set" if enough_labels else "too_few_labels"
        return ClaimsPrediction(
            id=row.name,
            kept=kept,
            dropped=[claim.text or at for at, claim in enumerate(claims) if not claim.kept],
            text=assemble(row.claims or (), [claim.kept for claim in claims], row.response or ""),
            retention=len(kept) / max(len(claims), 1),
            unscored=len(failures),
            response=row.response,
            claims=claims,
            escalate=not kept,
            reason=reason,
            calibration_id=self.calibration_id,
        )

    def _promise(self, subject: Subject) -> str:
        sentence = self.rule.guarantee(subject)
        if judges := [name.removeprefix(JUDGE) for name in self.labelled_by if name.startswith(JUDGE)]:
            sentence += f" This holds relative to the judge {' and '.join(judges)}, whose mistakes it does not cover."
        return sentence

    def _stored(self) -> Mapping[str, object]:
        return {"scorers": self.scorers, "labelled_by": self.labelled_by, **self.rule.to_dict()}

    @classmethod
    def from_dict(
        cls,
        document: Document,
        model: Model | None = None,
        *,
        scorers: Sequence[Scorer] | None = None,
        retriever: Retriever | None = None,
        nli: Backend | None = None,
        **options: Unpack[BackendOptions],
    ) -> Self:
        spec = ClaimsSpec.read(document["fingerprint"], "the calibration")
        return cls(
            adapter=ClaimsAdapter(spec, model, scorers=scorers, retriever=retriever, nli=nli, **options),
            rule=ClaimRule.from_dict(document),
            scorers=document["scorers"],
            labelled_by=document["labelled_by"],
            **common_fields(document),
        )
