"""A calibrated claim filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Self, Unpack

import numpy as np

from llmconf.backends import JOB, Backend, BackendOptions, Model, Run
from llmconf.core.risk.claims import ClaimRule
from llmconf.core.statements import Subject
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.tables import Row
from llmconf.storage.documents import Document
from llmconf.tasks.calibrated import CalibratedTask, common_fields
from llmconf.tasks.claims.adapter import ClaimsAdapter, Retriever, Scorer, count_unscored, why_unscored
from llmconf.tasks.claims.batch import ClaimBatcher
from llmconf.tasks.claims.layout import FilteredText, ResponseLayout, has_places, joined
from llmconf.tasks.claims.loss import ClaimsLoss, GivenClaims, false_kept
from llmconf.tasks.claims.predictions import ClaimsPrediction, FilteredClaim
from llmconf.tasks.claims.rows import Response, claims_in
from llmconf.tasks.claims.spec import ClaimsSpec
from llmconf.tasks.evaluation import ClaimEvaluation, Miss, Outcome
from llmconf.tasks.predictions import Reason, failure_reason
from llmconf.text.grounding import GroundingWeights

JUDGE = "judge:"
_NO_PLACES = (
    "its claims have no places in a response, unlike those of every calibration row. Give the response too, and the "
    "span of each claim that is not in it word for word, or calibrate on claims without spans."
)


class _Filtered(NamedTuple):
    """What the rule makes of one row's claims. One that could never be kept has no confidence."""

    confidences: list[float | None]
    kept: list[bool]
    enough_labels: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedClaims(CalibratedTask[Response, ClaimsPrediction, ClaimEvaluation]):
    """A calibration of `ClaimFilter`, which removes the doubtful claims of each response.

    Attributes:
        scorers: The names of the scorers that it uses.
        labelled_by: How many of its labels each person or model gave.
        grounding: The weights that were learnt within the scorer of that name.
        reads_in_place: Whether a claim can depend on an earlier one, and text that is no claim passes unchecked. It is
            false for a calibration of llmconf 0.1.
        needs_responses: Whether its threshold rests on how claims depended on each other in their responses. Claims
            without a place in a response are then refused.
        rewrites: Whether it came from `rewriting`. That is not saved.
    """

    task = "claims"
    evaluation_type = ClaimEvaluation
    _row_noun = "response"
    _if_too_few = "no claim is kept"

    adapter: ClaimsAdapter
    rule: ClaimRule
    scorers: list[str]
    labelled_by: dict[str, int]
    grounding: GroundingWeights | None = None
    reads_in_place: bool = True
    needs_responses: bool = False
    rewrites: bool = False

    @property
    def method(self) -> str:
        if len(self.scorers) == 1:
            score = self.scorers[0]
        elif len(self.rule.weights or ()) > len(self.scorers):
            score = f"a learnt sum of the scores {', '.join(self.scorers)}"
        elif self.rule.intercept is None:
            score = f"the standardised mean of the scores {', '.join(self.scorers)}"
        else:
            score = f"a fixed sum of the scores {', '.join(self.scorers)}"
        if self.rule.product:
            return f"a threshold on the chance that all kept claims are true, from {score}"
        return f"a threshold on {score}"

    @cached_property
    def loss(self) -> ClaimsLoss:
        return ClaimsLoss(self.rule.promise)

    def predict(self, question: str | None = None, response: str | None = None, **fields: object) -> ClaimsPrediction:
        """Remove the doubtful claims from one response.

        Args:
            question: What was asked.
            response: The answer to check. Without one, the task's model writes it.
            fields: The rest of its row, such as `context`, `claims`, `messages`, `id` or `group`.
        """
        return self.predict_row(self.row_of(question, response, **fields))

    def row_of(self, question: str | None = None, response: str | None = None, **fields: object) -> Row:
        return self._row({"question": question, "response": response}, fields)

    def rewriting(self) -> Self:
        """Return the same filter, but with a model's fluent `unguaranteed_rewrite` in each prediction."""
        return replace(self, rewrites=True)

    def decide(self, rows: Sequence[Response], run: Run) -> list[ClaimsPrediction]:
        predictions = list(map(self._prediction, rows, self._filter(rows, run)))
        if not self.rewrites:
            return predictions
        texts = self.adapter.rewrite(rows, [prediction.kept for prediction in predictions], run)
        return [replace(each, unguaranteed_rewrite=text) for each, text in zip(predictions, texts, strict=True)]

    def outcomes(self, rows: Sequence[Response]) -> list[Outcome]:
        """A promise on the share has no event to meet, so its coverage is one minus that share."""
        filtered = self._filter(rows, JOB)
        losses = self.loss.of(rows, [GivenClaims((), own.kept) for own in filtered])
        outcomes = []
        for row, own, loss in zip(rows, filtered, losses, strict=True):
            false = false_kept(row, own.kept)
            kept = sum(own.kept)
            share = len(false) / max(kept, 1)
            outcome = Outcome(
                covered=1 - loss,
                size=kept / max(len(own.kept), 1),
                escalated=not kept,
                failed=bool(row.failure or any(self._failures(row, own))),
                miss=Miss.of(row, false, "false, or not labelled", len(false) + share) if loss else None,
                false_share=share,
            )
            outcomes.append(outcome)
        return outcomes

    def _filter(self, rows: Sequence[Response], run: Run) -> list[_Filtered]:
        if self.needs_responses:
            refuse([Fault(row.place, _NO_PLACES) for row in rows if row.claims and not has_places(row)])
            for claim in claims_in(rows):
                claim.is_loose = False  # it must lean as those of the calibration did
        strata = self.rule.strata_of(self._groups(rows), len(rows))
        self.adapter.complete(rows, self.scorers, run)
        if run.cache:
            count_unscored(rows, self.scorers)
        batch = ClaimBatcher(self.scorers, self._draws, self.grounding, self.reads_in_place).claims_of(rows)
        ends = list(accumulate((len(row.claims or ()) for row in rows), initial=0))
        of_all = np.full(ends[-1], None)
        is_kept = np.zeros(ends[-1], dtype=np.bool_)
        of_all[batch.positions], is_kept[batch.positions] = self.rule.filter(batch.claims, strata)
        confidences = of_all.tolist()
        kept = is_kept.tolist()
        return [
            _Filtered(confidences[start:end], kept[start:end], stratum >= 0)
            for (start, end), stratum in zip(pairwise(ends), strata.tolist(), strict=True)
        ]

    def _failures(self, row: Response, filtered: _Filtered) -> list[str | None]:
        """Why each claim could not be scored, if it could not."""
        if None not in filtered.confidences:
            return [None] * len(filtered.confidences)
        return [why_unscored(claim, self.scorers) for claim in row.claims or ()]

    def _text(self, row: Response, kept: list[bool]) -> FilteredText:
        layout = ResponseLayout.of(row)
        if layout and ((self.reads_in_place and not row.has_loose_claims) or layout.is_all_claims):
            return layout.filtered(kept)
        return FilteredText(joined(row.claims or (), kept, row.response or ""), [])

    def _prediction(self, row: Response, filtered: _Filtered) -> ClaimsPrediction:
        claims: list[FilteredClaim] = []
        kept: list[str | int] = []
        dropped: list[str | int] = []
        failures = self._failures(row, filtered)
        decided = zip(row.claims or (), filtered.confidences, filtered.kept, failures, strict=True)
        for claim, confidence, keep, failure in decided:
            (kept if keep else dropped).append(claim.text or len(claims))
            leans_on = tuple(claim.reading.leans_on) if claim.reading and self.reads_in_place else ()
            claims.append(FilteredClaim(claim.text, claim.span, confidence, keep, failure, claim.passage, leans_on))
        text, unchecked = self._text(row, filtered.kept)
        return ClaimsPrediction(
            id=row.name,
            kept=kept,
            dropped=dropped,
            text=text,
            retention=len(kept) / max(len(claims), 1),
            unscored=len(failures) - failures.count(None),
            response=row.response,
            claims=claims,
            escalate=not kept,
            reason=None if kept else _why_none_is_kept(row, filtered, failures),
            calibration_id=self.calibration_id,
            unchecked=unchecked if self.reads_in_place else None,
        )

    def _promise(self, subject: Subject) -> str:
        sentence = self.rule.guarantee(subject)
        if self.reads_in_place:
            sentence += f" {self._scope()}"
        if judges := [name.removeprefix(JUDGE) for name in self.labelled_by if name.startswith(JUDGE)]:
            sentence += f" The labels came from the judge {' and '.join(judges)}, whose own mistakes are not covered."
        return sentence

    def _scope(self) -> str:
        """What the guarantee takes a claim to be, and what it does not cover."""
        spec = self.adapter.spec
        by_sentence = spec.live and spec.decomposer == "sentences"
        left_out = "" if by_sentence else ", and any text that no claim states,"
        return (
            "Each claim is judged as it reads in the original response. Headings, table headers, code, displayed "
            f"formulas, link addresses and citation marks{left_out} are not checked."
        )

    def _stored(self) -> Mapping[str, object]:
        stored: dict[str, object] = {"scorers": self.scorers, "labelled_by": self.labelled_by, **self.rule.to_dict()}
        if self.reads_in_place:
            stored["reads_in_place"] = True
            stored["needs_responses"] = self.needs_responses
            stored["grounding"] = self.grounding.to_dict() if self.grounding else None
        return stored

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
            grounding=GroundingWeights.from_dict(document["grounding"]) if document.get("grounding") else None,
            reads_in_place=document.get("reads_in_place", False),
            needs_responses=document.get("needs_responses", False),
            **common_fields(document),
        )


def _why_none_is_kept(row: Response, filtered: _Filtered, failures: Sequence[str | None]) -> Reason | None:
    none_is_scored = any(failures) and all(confidence is None for confidence in filtered.confidences)
    if row.failure or none_is_scored:
        return failure_reason(row.failure or next(filter(None, failures)))
    return "empty_set" if filtered.enough_labels else "too_few_labels"
