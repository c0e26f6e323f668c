"""Open-ended questions, with the draws that they carry or have been given."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Self

from llmconf.data import limits
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import excerpt, is_missing, items, listed, structure, text, truth_value
from llmconf.data.draw_lists import lists_by_draw
from llmconf.data.examples import (
    COMMON_FIELDS,
    ColumnarExample,
    read_examples,
    require_question,
    require_question_column,
)
from llmconf.data.json_columns import json_of
from llmconf.data.recorded import has_scores, is_record
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option

SCORE_FIELDS = ("samples",)
_PER_DRAW = ("correct", "logprobs", "confidences", "same_as")
_ABOUT_DRAWS = (*_PER_DRAW, "failed_draws")
FIELDS = COMMON_FIELDS | {"aliases", "samples", *_ABOUT_DRAWS}


@dataclass
class OpenQuestion(ColumnarExample):
    """`references` are the answer and its aliases. The lists follow the order of the draws.

    `same_as` gives each draw the first with the same answer. A failed draw is an empty sample.
    `confidences` are those that a pipeline gave with its replies.
    """

    references: tuple[str, ...]
    samples: list[str] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)
    confidences: list[float | None] = field(default_factory=list)
    correct: list[bool] = field(default_factory=list)
    same_as: list[int] = field(default_factory=list)
    failed_draws: list[str] = field(default_factory=list)

    def add_draw(
        self, sample: str, *, logprob: float | None = None, confidence: float | None = None, failure: str | None = None
    ) -> None:
        self.samples.append(sample)
        self.logprobs.append(logprob)
        self.confidences.append(confidence)
        if failure:
            self.failed_draws.append(failure)

    @classmethod
    def _recorded_as_json(cls, rows: Sequence[Self]) -> list[Sequence[str]]:
        return [json_of([row.samples for row in rows])]

    def to_row(self) -> Row:
        answer, *aliases = self.references or (None,)
        return self.row_with(answer=answer, aliases=aliases or None)


def read_open_questions(
    table: Table, variables: Collection[str], most_draws: int | None, recorded_verdicts: bool
) -> list[OpenQuestion]:
    """`recorded_verdicts` says that the `correct` of rows from elsewhere is to be believed."""
    if table.rows and not any(has_scores(row, SCORE_FIELDS) for row in table.rows):
        require_question_column(table, variables, "samples")
    return read_examples(table, FIELDS, variables, partial(_question, variables, most_draws, recorded_verdicts))


def _question(
    variables: Collection[str], most_draws: int | None, recorded_verdicts: bool, row: Row, common: Row
) -> OpenQuestion:
    question = OpenQuestion(**common, references=_references(row))
    if FAILURE in row and not is_missing(row[FAILURE]):
        return _failed(question, text(row[FAILURE]), most_draws or 1, recorded_verdicts)
    if is_missing(row.get("samples")):
        require_question(common, variables)
        return question
    samples = list(map(text, listed(row["samples"], "samples")))
    question.samples = samples[:most_draws]
    limits.check(len(question.samples), limits.SAMPLES, "samples")
    question.logprobs = [None] * len(question.samples)
    question.confidences = [None] * len(question.samples)
    if not row.keys().isdisjoint(_ABOUT_DRAWS):
        _read_about_draws(question, row, len(samples), recorded_verdicts)
    return question


def _read_about_draws(question: OpenQuestion, row: Row, draws: int, recorded_verdicts: bool) -> None:
    """Read what a row says of each of its `draws`, for those that the question has taken."""
    taken = len(question.samples)
    per_draw = lists_by_draw(row, _PER_DRAW, draws)
    if logprobs := per_draw.get("logprobs"):
        question.logprobs = list(map(_logprob, logprobs))[:taken]
    if confidences := per_draw.get("confidences"):
        question.confidences = list(map(_confidence, confidences))[:taken]
    if recorded_verdicts or is_record(row):
        verdicts = per_draw.get("correct", ())
        question.correct = [each if type(each) is bool else truth_value(each, "correct") for each in verdicts][:taken]
    if is_record(row):
        question.same_as = per_draw.get("same_as", [])
        question.failed_draws = list(map(text, listed(row.get("failed_draws"), "failed_draws")))
        if not all(type(first) is int and -1 <= first <= at for at, first in enumerate(question.same_as)):
            raise InputError("same_as was changed. Remove it, and it is worked out again.")


def _failed(question: OpenQuestion, reason: str, draws: int, recorded_verdicts: bool) -> OpenQuestion:
    """A request that failed counts as a failure of every draw."""
    for _ in range(draws):
        question.add_draw("", failure=reason)
    if recorded_verdicts:
        question.correct = [False] * draws
    return question


def _references(row: Row) -> tuple[str, ...]:
    answer = row.get("answer")
    aliases = row.get("aliases")
    if aliases is None and isinstance(answer, str):
        return (only,) if (only := text(answer)) else ()
    answers = structure(answer) if hasattr(answer, "tolist") else answer
    single = isinstance(aliases, str) and items(aliases) is None
    if single and (marks := set(text(aliases)) & set("[|;,\n")):
        example = next((mark for mark in "|;," if mark in marks), ";")
        raise InputError(
            f'aliases must be a list, written in a spreadsheet as ["a", "b"]; found {excerpt(aliases)}. Or name what '
            f"separates them, such as {example!r}, with {option('alias_separator')}."
        )
    single = single or isinstance(aliases, int | float | Decimal)
    texts = [
        *(answers if isinstance(answers, list | tuple) else [answers]),
        *([aliases] if single else listed(row.get("aliases"), "aliases")),
    ]
    return tuple(dict.fromkeys(filter(None, map(text, texts))))


def _logprob(value: object) -> float | None:
    try:
        logprob = None if value is None else float(value if isinstance(value, float) else str(value))
    except (TypeError, ValueError):
        logprob = math.nan
    if logprob is not None and not logprob <= 1e-4:
        raise InputError(f"logprobs holds {excerpt(value)}. Each is a draw's log-probability, or null if unknown.")
    return logprob


def _confidence(value: object) -> float | None:
    try:
        return None if is_missing(value) else float(str(value))
    except ValueError:
        raise InputError(f"confidences holds {excerpt(value)}. Each is a number, or null if unknown.") from None
