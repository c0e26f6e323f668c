"""A calibrated multiple-choice task: predict, evaluate, save."""

import asyncio
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self, Unpack

from llmconf.adapters.options import OptionScorer, count_failures
from llmconf.core.arrays import Floats
from llmconf.core.classification import rule_from_dict, rule_to_dict
from llmconf.core.combiner import Combiner
from llmconf.core.label_scores import LabelScore
from llmconf.core.thresholds import Thresholds
from llmconf.data.cells import column_name
from llmconf.data.questions import Question
from llmconf.data.recorded import has_scores, shared_fingerprint
from llmconf.data.tables import Row, is_file
from llmconf.errors import FingerprintError, warn
from llmconf.evaluation.sets import Evaluation, Outcome, slice_figures
from llmconf.storage.calibrations import Calibration
from llmconf.storage.fingerprints import Fingerprint, require_match
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.reading import Reading, table_of, unit_of

_ROWS_PER_BATCH = 4096


@dataclass(frozen=True, slots=True)
class ChoicePrediction:
    """`set` and `top` are option texts, or positions from 0 for rows without texts. `probs` follows the order
    of the options. `escalate` is true unless the set has exactly one member.

    Where the model refused or its reply was unusable, `failure` says why, the set is full and there are no `probs`.
    """

    id: Any
    set: list[Any]
    top: Any
    probs: list[float] | None
    escalate: bool
    failure: str | None
    calibration_id: str

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}


@dataclass(frozen=True)
class Provenance:
    """How the labelled rows were used. `row_hashes` follows the order of the calibration scores."""

    group_by: str | None
    unit: str | None
    columns: dict[str, str]
    repeated_rows: int
    failed_rows: dict[str, int]
    letter_mass: float | None
    row_hashes: list[str]
    tuning_hashes: list[str]


def row_hash(question: Question) -> str:
    return question.identity().hex()[:12]


@dataclass(frozen=True, eq=False, repr=False)
class CalibratedChoice(Calibration):
    """What `MultipleChoice.calibrate` and `llmconf.load` return. `guarantee` says what it bounds.

    `holdout` is the evaluation on the held-out rows, if `calibrate` was asked for one. It is not saved.
    """

    task = "choice"

    scorer: OptionScorer
    combiner: Combiner
    score: LabelScore
    thresholds: Thresholds
    seed: int
    provenance: Provenance
    holdout: Evaluation | None = None

    @property
    def alpha(self) -> float:
        return self.thresholds.alpha

    @property
    def delta(self) -> float | None:
        return self.thresholds.delta

    @property
    def n(self) -> int:
        """The rows that set the threshold."""
        return len(self.thresholds.scores)

    @property
    def readouts(self) -> list[str]:
        """The read-outs, or recorded prompts, that a prediction needs."""
        return self.combiner.sources

    @property
    def fingerprint(self) -> Fingerprint:
        return dict(self.scorer.fingerprint)

    @property
    def guarantee(self) -> str:
        unit = self.provenance.unit
        sentence = self.thresholds.guarantee(
            "the set holds the right option", f"question of a new {unit}" if unit else "question"
        )
        if self.fingerprint["pools"] and (self.thresholds.groups or math.inf in self.thresholds.table):
            sentence += " Where labels are too few the set is the whole pool, which may lack the truth."
        return sentence

    def predict(
        self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any
    ) -> ChoicePrediction:
        """One question. `fields` are the rest of its row: context, messages, id, group, probs and so on."""
        return self.predict_many([self.as_row(question, choices, **fields)], columns={})[0]

    async def apredict(self, *arguments: Any, **fields: Any) -> ChoicePrediction:
        return await asyncio.to_thread(self.predict, *arguments, **fields)

    def as_row(self, question: str | None = None, choices: Sequence[Any] | None = None, **fields: Any) -> Row:
        """The row that the arguments of `predict` stand for."""
        if self.provenance.group_by and "group" in fields:
            fields.setdefault(self.provenance.group_by, fields["group"])
        row = {"question": question, "choices": choices, **fields}
        return {name: value for name, value in row.items() if value is not None}

    def predict_many(self, data: Any, **reading: Unpack[Reading]) -> list[ChoicePrediction]:
        """In input order. A row without an id gets its position, from 0. A file goes through the cache."""
        return self._predict(self._read(data, reading, labelled=False), batch_work=is_file(data))

    def evaluate(self, data: Any, by: str | None = None, **reading: Unpack[Reading]) -> Evaluation:
        """Figures on labelled rows, also for each value of the column `by`, by default the group's."""
        questions = self._read(data, reading, labelled=True)
        used = [*self.provenance.row_hashes, *self.provenance.tuning_hashes]
        seen = set(used)
        # Rows of bare scores can be equal by chance, as vote shares often are.
        telling = [q for q in questions if q.has_content or q.id is not None or len(seen) == len(used)]
        if overlap := sum(row_hash(question) in seen for question in telling):
            warn(f"{overlap} of these {len(questions)} rows were used to calibrate, so this is no fair test.")
        return self.evaluate_questions(questions, by)

    def evaluate_questions(self, questions: Sequence[Question], by: str | None = None) -> Evaluation:
        by = column_name(by) if by else self.provenance.group_by
        names = [question.category(by) for question in questions] if by else []
        column = self.provenance.unit
        units = [unit_of(question, column if column in question.columns else None) for question in questions]
        outcomes = []
        for question, prediction, unit in zip(questions, self._predict(questions, True), units, strict=True):
            assert question.truth is not None
            truth = question.truth if question.truth < 0 else _members(question)[question.truth]
            covered, failed = truth in prediction.set, prediction.failure is not None
            outcomes.append(Outcome(covered, len(prediction.set), truth == prediction.top, failed, unit))
        slices = slice_figures(outcomes, names) if by else {}
        return Evaluation.of(outcomes, alpha=self.alpha, calibration_id=self.calibration_id, by=by, slices=slices)

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Another level from the stored scores, with no model call. What is not given stays."""
        return replace(self, thresholds=self.thresholds.at(alpha, delta), holdout=None)

    def __repr__(self) -> str:
        return f"<CalibratedChoice {self.calibration_id}: {self.guarantee}>"

    def _read(self, data: Any, reading: Reading, labelled: bool) -> list[Question]:
        table = table_of(data, reading, self.provenance.columns)
        if (recorded := shared_fingerprint(table)) is not None:
            expected = self.scorer.fingerprint
            require_match(expected, dict.fromkeys(expected) | recorded, table.name, "the calibration")
        elif self.scorer.live and any(map(has_scores, table.rows)):
            raise FingerprintError(
                f"{table.name} has scores without a fingerprint, and the calibration is for the model "
                f"{self.fingerprint['model']}. Remove them, or score the rows with `llmconf score`."
            )
        return self.scorer.reader.read(table, labelled, reading.get("answer_format"))

    def _predict(self, questions: Sequence[Question], batch_work: bool) -> list[ChoicePrediction]:
        column = self.provenance.group_by
        groups = [question.category(column) for question in questions] if column else None
        thresholds = self.thresholds.for_rows(groups, len(questions))
        self.scorer.complete(questions, self.readouts, batch_work)
        count_failures(questions, self.readouts, tell=batch_work)
        predictions: list[ChoicePrediction] = []
        for start in range(0, len(questions), _ROWS_PER_BATCH):
            rows = slice(start, start + _ROWS_PER_BATCH)
            predictions += self._decide(questions[rows], thresholds[rows] if column else thresholds, start)
        return predictions

    def _decide(self, questions: Sequence[Question], thresholds: Floats, start: int) -> Iterator[ChoicePrediction]:
        batch, readouts = Batch(questions, self.scorer.live), self.readouts
        probs = batch.probabilities(self.combiner)
        sets = self.score.within(probs, thresholds, batch.draws(self.score, self.seed)) & batch.offered
        rows = zip(questions, probs.tolist(), sets.tolist(), probs.argmax(axis=1).tolist(), strict=True)
        for position, (question, row, kept, top) in enumerate(rows, start):
            members, failure = _members(question), question.failure(readouts)
            chosen = list(dict.fromkeys(members) if failure else compress(members, kept))
            yield ChoicePrediction(
                id=position if question.id is None else question.id,
                set=chosen,
                top=members[top] if members and not failure else None,
                probs=None if failure else row[: question.width],
                escalate=len(chosen) != 1 or failure is not None,
                failure=failure,
                calibration_id=self.calibration_id,
            )

    def _content(self) -> dict[str, Any]:
        rule = rule_to_dict(self.score, self.thresholds, self.seed, combiner=self.combiner.to_dict())
        return {"fingerprint": self.fingerprint, **rule, **vars(self.provenance)}

    @classmethod
    def from_dict(cls, document: Mapping[str, Any], model: Any = None, **backend_options: Any) -> Self:
        return cls(
            OptionScorer(document["fingerprint"], model, **backend_options),
            Combiner(**document["rule"]["combiner"]),
            *rule_from_dict(document),
            Provenance(**{name: document[name] for name in Provenance.__annotations__}),
        )


def _members(question: Question) -> Sequence[Any]:
    return range(question.width) if question.options is None else question.options
