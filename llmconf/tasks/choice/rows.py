"""Multiple-choice rows, checked before any model sees them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import count, takewhile
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmconf.data import limits
from llmconf.data.bad_rows import BadRowsError, Fault, refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, excerpt, is_missing, items, letters, structure, text
from llmconf.data.examples import COMMON_FIELDS, Example, read_examples, require_question, require_question_column
from llmconf.data.fine_tuning import SpokenLabel
from llmconf.data.recorded import Scores, has_scores, read_failures, read_scores
from llmconf.data.tables import Row, Table, read_table
from llmconf.errors import InputError, option
from llmconf.storage.documents import digest
from llmconf.tasks.choice.answer_keys import OUTSIDE, Key, key_values, read_answers
from llmconf.tasks.choice.label_lists import NO_TOOL

SCORE_FIELDS = ("probs", "logits")
FIELDS = COMMON_FIELDS | {"choices", "choice_labels", "answer_format", "mass", "failures", *SCORE_FIELDS}
_LABEL = re.compile(r"\(?(?:[A-Za-z]|\d{1,4})[.):]?")
_OPTION_PREFIXES = ("", "option_", "choice_")
Member = str | int


class LabelledText(NamedTuple):
    """A labelled row, as a prompt shows it."""

    text: str
    label: str


@dataclass
class Question(Example):
    """A multiple-choice row. `options` is None where it has only scores. `scores` and `failures` are by read-out.

    `truths` are the positions of all right options, in the order given, and are empty if none is among the options.
    `truth` is the first of them, OUTSIDE without one, and None for a row that is not labelled.
    """

    options: tuple[str, ...] | None
    width: int
    scores: Scores
    failures: dict[str, str]
    truth: int | None = None
    truths: tuple[int, ...] = ()
    choice_labels: tuple[str, ...] | None = None  # the row's own names for its options, which its answer may use
    # What the embedding read-out gives it. `scored_by` is what had been learnt when it was scored.
    vector: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    scored_by: object = field(default=None, repr=False, compare=False)
    shortlist: list[int] | None = None
    examples: Sequence[LabelledText] = ()

    @property
    def members(self) -> Sequence[Member]:
        """What a set is made of: texts, or positions without them."""
        return range(self.width) if self.options is None else self.options

    @property
    def right_options(self) -> list[Member]:
        return [self.members[truth] for truth in self.truths]

    @property
    def shown_truth(self) -> object:
        """Its truth, as a report quotes it."""
        right = self.right_options
        return right[0] if len(right) == 1 else right or "none of the options"

    def failure(self, readouts: Sequence[str]) -> str | None:
        """Why the model failed on one of these read-outs, if it did."""
        return next(filter(None, map(self.failures.get, readouts)), None) if self.failures else None

    def identity(self) -> bytes:
        """Equal for rows that ask the same, in any order of options."""
        if self.has_content:
            return digest([self.text, self.context, self.history, sorted(self.options or ()), self.shown])
        return digest([self.scores, self.options, category(self.id)])

    def category(self, column: str) -> str:
        if column == "answer" and self.truth is not None:
            return "(outside)" if self.truth == OUTSIDE else str(self.members[self.truth])
        return super().category(column)

    def to_row(self, with_options: bool) -> Row:
        return self.row_with(
            choices=list(self.options) if with_options and self.options is not None else None,
            answer=list(self.truths) if len(self.truths) > 1 else self.truth,
            answer_format=None if self.truth is None else "index0",
        )


@dataclass(frozen=True)
class QuestionReader:
    """`labels` is the fixed list, if there is one, and `variables` are the names that the templates use."""

    labels: tuple[str, ...] | None = None
    pools: bool = False
    variables: Collection[str] = ("question",)

    def read(self, table: Table, labelled: bool, answer_format: str | None = None) -> list[Question]:
        self.check_columns(table, labelled)
        option_columns = [] if self.labels or all("choices" in row for row in table.rows) else _option_columns(table)
        parse = partial(self._question, option_columns, _first_scores(table) if table.has(FAILURE) else {})
        faults: list[Fault] = []
        questions = read_examples(table, FIELDS.union(option_columns), self.variables, parse, faults)
        if labelled:
            try:
                self.add_answers(table, questions, answer_format, required=True)
            except BadRowsError as error:
                faults += error.faults
            except InputError:  # the bad rows may hold the answers that would settle how all are read
                refuse(faults)
                raise
        refuse(faults)
        return questions

    def options_of(self, row: Row) -> list[Member]:
        (question,) = self.read(read_table([row]), labelled=False)
        return list(question.members)

    def add_answers(
        self, table: Table, questions: Sequence[Question], answer_format: str | None, required: bool
    ) -> None:
        """Rows that state their own `answer_format`, as score records do, are read by it."""
        by_format: dict[str | None, tuple[list[Question], list[list[Key]]]] = {}
        faults = []
        for question in questions:
            row = table.rows[question.position - table.start]
            try:
                values = key_values(self._answer(row), question.options)
                stated = text(row["answer_format"]) if "answer_format" in row else None
            except InputError as error:
                faults.append(Fault(question.place, f"answer: {error}"))
                continue
            if values or (values is not None and self.pools):
                asked, keys = by_format.setdefault(stated or answer_format, ([], []))
                asked.append(question)
                about = question.options, question.width, question.place, question.choice_labels
                keys.append([Key(value, *about) for value in values])
            elif required:
                faults.append(Fault(question.place, "the answer is empty. Every row needs one here."))
        for name, (asked, keys) in by_format.items():
            try:
                answers = read_answers(keys, name, self.pools)
            except BadRowsError as error:
                faults += error.faults
                continue
            except InputError:
                refuse(faults)
                raise
            for question, truths in zip(asked, answers, strict=True):
                question.truths = truths
                question.truth = truths[0] if truths else OUTSIDE
        refuse(faults)

    def _answer(self, row: Row) -> object:
        """In a fine-tuning row for tools, a reply in words is the choice to call none."""
        answer = row.get("answer")
        if type(answer) is SpokenLabel and answer and self.labels and NO_TOOL in self.labels:
            return answer if answer in self.labels else NO_TOOL
        return answer

    def check_columns(self, table: Table, labelled: bool) -> None:
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        if table.rows and not any(has_scores(row, SCORE_FIELDS) for row in table.rows):
            require_question_column(table, self.variables, "probs or logits")
            if self.labels is None and not (table.has("choices") or _option_columns(table)):
                label_list = f"a label list that `calibrate` is given as {option('choices')}"
                raise table.missing_column("choices", f" (nor A, B, ..., nor {label_list})")
        if labelled and not table.has("answer"):
            raise table.missing_column("answer")

    def _question(self, option_columns: Sequence[str], usual: Scores, row: Row, common: Row) -> Question:
        cell, labels = _labelled_choices(row) if "choices" in row else (None, None)
        options = self._options(row, cell, option_columns)
        row, options = _with_scores_in_order(row, options)
        scores = read_scores(row)
        if FAILURE in row and not (scores or is_missing(row[FAILURE])) and usual:
            width = len(options or next(iter(usual.values())))
            failures = dict.fromkeys(usual, text(row[FAILURE]))
            return Question(**common, options=options, width=width, scores={}, failures=failures, choice_labels=labels)
        width = len(next(iter(scores.values()))) if scores else len(options or ())
        limits.check(width, limits.OPTIONS, "options")
        if options is not None and len(options) != width:
            raise InputError(f"it has {len(options)} options and {width} scores.")
        if width < 2 and not (self.pools and (scores or options is not None)):
            unless = f"unless `calibrate` is given {option('pools')}"
            raise InputError(f"it has {width} option(s), and needs two or more {unless}.")
        if not scores:
            require_question(common, self.variables)
        return Question(
            **common, options=options, width=width, scores=scores, failures=read_failures(row), choice_labels=labels
        )

    def _options(self, row: Row, cell: object, option_columns: Sequence[str]) -> tuple[str, ...] | None:
        if cell is not None:
            if not isinstance(cell, list | tuple):
                raise InputError(
                    f'choices must be a list, such as ["Lima", "Quito"], or columns A, B, ...; found {excerpt(cell)}.'
                )
            options = list(map(text, cell))
        elif not option_columns:
            return self.labels or None
        else:
            options = [text(row.get(column)) for column in option_columns]
            if not any(options):
                return self.labels or (None if has_scores(row, SCORE_FIELDS) else ())
        while options and not options[-1]:
            options.pop()
        if "" in options:
            raise InputError(
                f"option {letters(options.index(''))} is empty, and a later one is not. If it was None or NA, "
                "pass the file itself: pandas reads those as missing."
            )
        if self.labels and tuple(options) != self.labels:
            raise InputError("it has choices of its own, which differ from the fixed label list.")
        return tuple(options)


def _labelled_choices(row: Row) -> tuple[object, tuple[str, ...] | None]:
    """The value of `choices`, and the options' own labels, from any of these forms or from `choice_labels`.

    {"A": "red"}    {"label": ["A"], "text": ["red"]}    [{"label": "A", "text": "red"}]
    """
    cell, labels = None if is_missing(row["choices"]) else structure(row["choices"]), row.get("choice_labels")
    if type(cell) is list and labels is None and not (cell and isinstance(cell[0], dict)):
        return cell, None
    if isinstance(cell, Mapping) and all(_LABEL.fullmatch(str(name)) for name in cell):
        labels = sorted(cell, key=lambda name: (len(str(name)), str(name).upper()))
        cell = [cell[name] for name in labels]
    elif isinstance(cell, Mapping) and "text" in cell:
        cell, labels = structure(cell["text"]), cell.get("label")
    elif isinstance(cell, list | tuple) and cell and all(isinstance(each, Mapping) and "text" in each for each in cell):
        cell, labels = [each["text"] for each in cell], [each.get("label") for each in cell]
    names = tuple(category(label).strip("().:").upper() for label in items(labels) or ())
    usable = isinstance(cell, list | tuple) and len(set(names)) == len(cell) and all(map(_LABEL.fullmatch, names))
    return cell, names if usable else None


def gives_options(row: Row) -> bool:
    return any(not is_missing(row.get(name)) for name in ("choices", *(f"{prefix}a" for prefix in _OPTION_PREFIXES)))


def _with_scores_in_order(row: Row, options: tuple[str, ...] | None) -> tuple[Row, tuple[str, ...] | None]:
    """Turn scores by label, such as {"yes": 0.9, "no": 0.1}, into a list. Without other options, its keys are those."""
    for column, unlisted in (("probs", 0.0), ("logits", -math.inf)):
        cell = row.get(column)
        if isinstance(cell, str) and cell.lstrip().startswith("{"):
            cell = structure(cell)
            row = row | {column: cell}
        if isinstance(cell, dict) and any(isinstance(score, Real | Decimal) for score in cell.values()):
            by_label = {text(label): score for label, score in cell.items() if score is not None}
            options = options or tuple(map(text, cell))
            if unknown := [label for label in by_label if label not in options]:
                raise InputError(f"{column} has the label {excerpt(unknown[0])}, which is none of {excerpt(options)}.")
            row = row | {column: [by_label.get(label, unlisted) for label in options]}
    return row, options


def _first_scores(table: Table) -> Scores:
    """The read-outs that a row whose request failed is without."""
    for row in table.rows:
        if has_scores(row, SCORE_FIELDS):
            with suppress(InputError):  # which is reported for that row
                return read_scores(_with_scores_in_order(row, None)[0])
    return {}


def _option_columns(table: Table) -> list[str]:
    present = set[str]().union(*table.rows)
    for prefix in _OPTION_PREFIXES:
        if f"{prefix}a" in present and f"{prefix}b" in present:
            return list(takewhile(present.__contains__, (prefix + letters(at).lower() for at in count())))
    return []
