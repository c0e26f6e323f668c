"""A calibrated extraction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np

from llmconf.backends import JOB, BackendOptions, Model, Run
from llmconf.core.risk.claims import ClaimRule, Claims
from llmconf.core.statements import Subject
from llmconf.data.tables import Row
from llmconf.storage.documents import Document
from llmconf.tasks.calibrated import CalibratedTask, common_fields
from llmconf.tasks.evaluation import ExtractionEvaluation, FieldOutcome, Miss, Outcome
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.comparing import Compare
from llmconf.tasks.extraction.confidence import FIXED, FieldScorer
from llmconf.tasks.extraction.consensus import Extracted
from llmconf.tasks.extraction.loss import ExtractionLoss, GivenObject
from llmconf.tasks.extraction.paths import COMPLETE, below, steps_in, value_at
from llmconf.tasks.extraction.rows import FormRow
from llmconf.tasks.extraction.schemas import SchemaSource
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.tasks.predictions import Prediction, Reason, failure_reason
from llmconf.tasks.row_draws import RowDraws
from llmconf.text.json_replies import plain_json


@dataclass(frozen=True, slots=True)
class ExtractionPrediction(Prediction):
    """An extracted object, and those of its fields that a person should check.

    Attributes:
        value: The object, as an instance of your pydantic model or else as a dict. It is None if no reply fitted.
        doubtful: The paths of the fields to check, such as total or items.0.price. A list's own path means that it may
            have too few items or too many, and `*` that a field may be missing altogether.
        confidences: A number for each path, which is higher where the field is more likely to be right.
        retention: The share of the paths that are not doubtful.
        escalate: Whether any field is doubtful.
        reason: Why it escalates: "low_confidence", "too_few_labels" or, if `value` is None, why no reply fitted.
    """

    id: object
    value: Any
    doubtful: list[str]
    confidences: dict[str, float]
    retention: float
    escalate: bool
    reason: Reason | None
    calibration_id: str

    @property
    def answer(self) -> object:
        """The object."""
        return self.value

    @property
    def candidates(self) -> list[object]:
        """The object, as it is offered to whoever checks the doubtful fields."""
        return [] if self.value is None else [self.value]

    def to_dict(self) -> Row:
        return Prediction.to_dict(self) | {"value": plain_json(self.value)}


def fields_as_claims(rows: Sequence[FormRow], extracted: Sequence[Extracted], scorer: FieldScorer, seed: int) -> Claims:
    """Each field is a claim, and its document the response. Calibration and prediction both go through here."""
    confidences = scorer.confidences(field for each in extracted for field in each.fields)
    owners = np.repeat(np.arange(len(rows)), [len(each.fields) for each in extracted])
    return Claims(np.array(confidences, dtype=np.float64).reshape(-1, 1), owners, RowDraws(seed).of_rows(rows))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CalibratedExtraction(CalibratedTask[FormRow, ExtractionPrediction, ExtractionEvaluation]):
    """A calibration of `Extraction`, which gives each document an object and names its doubtful fields.

    Attributes:
        usual_keys: Where no schema lists the keys, those that the labels had in each part of the object. They decide
            nothing, and only name what may be missing where `*` is doubtful.
    """

    task = "extraction"
    evaluation_type = ExtractionEvaluation
    _row_noun = "document"
    _if_too_few = "every field is doubtful"

    adapter: Extractor
    rule: ClaimRule
    scorer: FieldScorer
    usual_keys: Mapping[str, Sequence[str]]

    @property
    def method(self) -> str:
        weights = "fixed" if self.scorer == FIXED else "learnt"
        return f"a threshold on each field's agreement, grounding and probability, with {weights} weights"

    @cached_property
    def loss(self) -> ExtractionLoss:
        return ExtractionLoss(self.adapter, self.rule.promise)

    def predict(self, document: str | None = None, /, **fields: object) -> ExtractionPrediction:
        """Extract the object from one document.

        Args:
            document: The text of the document, which may also be given as `context`. With tools, it is the request.
            fields: The rest of its row, such as `question`, `messages`, `id` or recorded `samples`.
        """
        return self.predict_row(self.row_of(document, **fields))

    def row_of(self, document: str | None = None, /, **fields: object) -> Row:
        if document is None:
            named: Row = {}
        else:  # beside a context, a bare text is the question about it
            named = {"question": document} if "context" in fields else self.adapter.row_of_text(document)
        failed = {name: None for name in ("prediction", "samples") if name in fields}
        return failed | self._row(named, fields)

    def decide(self, rows: Sequence[FormRow], run: Run) -> list[ExtractionPrediction]:
        return self._predictions(rows, self.adapter.extract(rows, run))

    def outcomes(self, rows: Sequence[FormRow]) -> list[Outcome]:
        extracted = self.adapter.extract(rows, JOB)
        outcomes = []
        for row, found, result in zip(rows, extracted, self._predictions(rows, extracted), strict=True):
            given = GivenObject(result.value, result.confidences.keys(), set(result.doubtful), found.tree)
            wrong = self.loss.wrong(row.label, given, row.place)
            loss = self.loss.by_fields(wrong, given)
            missed = sorted(wrong.difference(given.doubtful))
            patterns = {field.path: field.pattern for field in found.fields}
            outcome = Outcome(
                covered=1 - loss,
                size=result.retention,
                escalated=result.escalate,
                failed=result.value is None,
                miss=_miss(row, result, missed) if loss else None,
                top_is_right=result.value is not None and not wrong,
                fields=[FieldOutcome(name, at not in wrong, at not in given.doubtful) for at, name in patterns.items()],
            )
            outcomes.append(outcome)
        return outcomes

    def _predictions(self, rows: Sequence[FormRow], extracted: Sequence[Extracted]) -> list[ExtractionPrediction]:
        strata = self.rule.strata_of(self._groups(rows), len(rows))
        confidences, vouched = self.rule.filter(fields_as_claims(rows, extracted, self.scorer, self.seed), strata)
        decided = zip(confidences.tolist(), vouched.tolist(), strict=True)
        return [
            self._prediction(row, each, {field.path: next(decided) for field in each.fields}, stratum >= 0)
            for row, each, stratum in zip(rows, extracted, strata.tolist(), strict=True)
        ]

    def _prediction(
        self, row: FormRow, extracted: Extracted, decided: Mapping[str, tuple[float, bool]], enough_labels: bool
    ) -> ExtractionPrediction:
        doubtful = [path for path, (_, vouched) in decided.items() if not vouched]
        retention = 1 - len(doubtful) / len(decided) if decided else 0.0
        if extracted.tree is None:
            keys = self.adapter.schema.shape.properties or self.usual_keys.get("", ())
            doubtful = [below("", key) for key in keys] or [COMPLETE]
        elif COMPLETE in doubtful:
            nodes = extracted.tree.walk()
            objects = [node for node in nodes if node.kind == "object"]
            usual = (below(node.path, key) for node in objects for key in self.usual_keys.get(node.pattern, ()))
            present = {node.path for node in nodes}.union(decided)
            doubtful += [path for path in usual if path not in present]
        reason: Reason | None = None
        if doubtful:
            reason = failure_reason(extracted.failure) or ("low_confidence" if enough_labels else "too_few_labels")
        return ExtractionPrediction(
            id=row.name,
            value=extracted.value,
            doubtful=doubtful,
            confidences={path: confidence for path, (confidence, _) in decided.items()},
            retention=retention,
            escalate=bool(doubtful),
            reason=reason,
            calibration_id=self.calibration_id,
        )

    def _promise(self, subject: Subject) -> str:
        return self.rule.guarantee(subject, "wrong field", "outside `doubtful`")

    def _stored(self) -> Mapping[str, object]:
        return {"scorer": self.scorer.dump(), "usual_keys": self.usual_keys, **self.rule.to_dict()}

    @classmethod
    def from_dict(
        cls,
        document: Document,
        model: Model | None = None,
        *,
        schema: SchemaSource | None = None,
        compare: Compare | None = None,
        **options: Unpack[BackendOptions],
    ) -> Self:
        spec = ExtractionSpec.read(document["fingerprint"], "the calibration")
        return cls(
            adapter=Extractor(spec, model, schema=schema, compare=compare, **options),
            rule=ClaimRule.from_dict(document),
            scorer=FieldScorer.model_validate(document["scorer"]),
            usual_keys=document["usual_keys"],
            **common_fields(document),
        )


def _miss(row: FormRow, result: ExtractionPrediction, missed: Sequence[str]) -> Miss:
    value = plain_json(result.value)
    given = [f"{path}: {value_at(value, steps_in(value, path))!r}" for path in missed]
    surest = max(result.confidences.get(path, 0.0) for path in missed)
    return Miss(row.name, row.document, given, row.label.truth, surest)
