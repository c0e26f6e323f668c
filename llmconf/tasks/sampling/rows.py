"""Open-ended questions, with the draws that they carry or have been given."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Self

from llmconf.data import limits
from llmconf.data.bad_rows import refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import excerpt, is_missing, items, listed, structure, text, truth_value
from llmconf.data.columns import Columns, Computed, Ints, Same, column_of, ints_of, truthy, where
from llmconf.data.draw_lists import lists_by_draw
from llmconf.data.examples import (
    COMMON_FIELDS,
    EMPTY_QUESTION,
    ColumnarExample,
    common_columns,
    require_question_column,
)
from llmconf.data.json_columns import json_of
from llmconf.data.recorded import has_scores, is_record
from llmconf.data.row_faults import RowFaults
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

    Many questions are kept by column. A question shares its `samples`, `same_as` and `correct` with those columns, so
    these lists are only ever changed in place.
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
        return [json_of(column_of(rows, "samples"))]

    def to_row(self) -> Row:
        answer, *aliases = self.references or (None,)
        return self.row_with(answer=answer, aliases=aliases or None)


def without_verdicts(questions: Sequence[OpenQuestion]) -> Sequence[OpenQuestion]:
    """Give the questions of which no draw has been judged."""
    return where(questions, ~truthy(column_of(questions, "correct")))


def file_order(questions: Sequence[OpenQuestion]) -> Ints:
    """Give the order in which shuffled questions were read. They lie so in memory, and are quicker to go through."""
    return ints_of(questions, "position").argsort()


class _AboutDraws(NamedTuple):
    """The fields of an `OpenQuestion` that tell more of its samples."""

    logprobs: list[float | None]
    confidences: list[float | None]
    correct: list[bool]
    same_as: list[int]
    failed_draws: list[str]


def read_open_questions(
    table: Table, variables: Collection[str], most_draws: int | None, recorded_verdicts: bool
) -> Sequence[OpenQuestion]:
    """`recorded_verdicts` says that the `correct` of rows from elsewhere is to be believed."""
    if table.rows and not any(has_scores(row, SCORE_FIELDS) for row in table.rows):
        require_question_column(table, variables, "samples")
    bad = RowFaults()
    columns = common_columns(table, FIELDS, variables, bad)
    columns["references"] = bad.read(_references, table.column("answer"), table.column("aliases"), otherwise=())
    cells = table.column("samples"), table.column(FAILURE)
    columns["samples"] = bad.read(partial(_samples, most_draws), *cells, otherwise=[])
    taken = list(map(len, columns["samples"]))
    if "question" in variables and not all(taken):
        bad.read(_require_question, cells[0], taken, columns["text"], columns["history"], otherwise=None)
    columns |= _columns_about_draws(table, taken, recorded_verdicts, bad)
    refuse([*table.unreadable, *bad.at(table.places)])
    return Columns(OpenQuestion, columns)


def _samples(most_draws: int | None, cell: object, failure: object) -> list[str]:
    """A request that failed counts as a failure of every draw."""
    if not is_missing(failure):
        return [""] * (most_draws or 1)
    samples = list(map(text, listed(cell, "samples")))[:most_draws]
    limits.check(len(samples), limits.SAMPLES, "samples")
    return samples


def _require_question(samples: object, taken: int, asked: str, history: Sequence[object]) -> None:
    if is_missing(samples) and not (taken or asked or history):
        raise InputError(EMPTY_QUESTION)


def _columns_about_draws(
    table: Table, taken: list[int], recorded_verdicts: bool, bad: RowFaults
) -> dict[str, Sequence[Any]]:
    """`taken` counts the samples that each question has of its row."""
    if table.names.isdisjoint([FAILURE, *_ABOUT_DRAWS]):
        unknown = Computed(_unknown, taken)
        return {
            "logprobs": unknown,
            "confidences": unknown,
            "correct": [[] for _ in taken],
            "same_as": [[] for _ in taken],
            "failed_draws": Computed(list, Same((), len(taken))),
        }
    nothing = _AboutDraws([], [], [], [], [])
    about = bad.read(partial(_about_draws, recorded_verdicts), table.rows, taken, otherwise=nothing)
    return {name: list(map(itemgetter(at), about)) for at, name in enumerate(_AboutDraws._fields)}


def _unknown(draws: int) -> list[float | None]:
    return [None] * draws


def _about_draws(recorded_verdicts: bool, row: Row, taken: int) -> _AboutDraws:
    """Read what a row says of each of its draws, for those that its question has `taken`."""
    about = _AboutDraws(_unknown(taken), _unknown(taken), [], [], [])
    if not is_missing(row.get(FAILURE)):
        verdicts = [False] * taken if recorded_verdicts else []
        return about._replace(correct=verdicts, failed_draws=[text(row[FAILURE])] * taken)
    if is_missing(row.get("samples")):
        return about
    per_draw = lists_by_draw(row, _PER_DRAW, len(listed(row["samples"], "samples")))
    if logprobs := per_draw.get("logprobs"):
        about.logprobs[:] = list(map(_logprob, logprobs))[:taken]
    if confidences := per_draw.get("confidences"):
        about.confidences[:] = list(map(_confidence, confidences))[:taken]
    if recorded_verdicts or is_record(row):
        given = per_draw.get("correct", ())
        about.correct[:] = [each if type(each) is bool else truth_value(each, "correct") for each in given][:taken]
    if is_record(row):
        about.same_as[:] = per_draw.get("same_as", [])[:taken]
        about.failed_draws[:] = map(text, listed(row.get("failed_draws"), "failed_draws"))
        if not all(type(first) is int and -1 <= first <= at for at, first in enumerate(about.same_as)):
            raise InputError("same_as was changed. Remove it, and it is worked out again.")
    return about


def _references(answer: object, aliases: object) -> tuple[str, ...]:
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
        *([aliases] if single else listed(aliases, "aliases")),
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
