"""Multiple-choice rows, checked before any model sees them."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import count, repeat, takewhile
from numbers import Real
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np

from llmconf.data import limits
from llmconf.data.bad_rows import BadRowsError, Fault, refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, excerpt, is_missing, items, letters, structure, text
from llmconf.data.columns import (
    Array,
    Columns,
    Ints,
    Same,
    all_or_none,
    column_of,
    ints_of,
    take,
    truthy,
    where,
)
from llmconf.data.distinct import distinct_rows
from llmconf.data.examples import (
    COMMON_FIELDS,
    EMPTY_QUESTION,
    common_columns,
    require_question_column,
)
from llmconf.data.fine_tuning import SpokenLabel
from llmconf.data.recorded import has_scores, read_failures
from llmconf.data.row_faults import RowFaults
from llmconf.data.score_lists import Scores, read_score_lists
from llmconf.data.tables import Row, Table, read_table
from llmconf.errors import InputError, option
from llmconf.tasks.choice.answer_keys import OUTSIDE, Key, key_values, read_answers
from llmconf.tasks.choice.label_lists import NO_TOOL
from llmconf.tasks.choice.questions import LabelledText as LabelledText
from llmconf.tasks.choice.questions import Member as Member
from llmconf.tasks.choice.questions import Question as Question

SCORE_FIELDS = ("probs", "logits")
FIELDS = COMMON_FIELDS | {"choices", "choice_labels", "answer_format", "mass", "failures", *SCORE_FIELDS}
_LABEL = re.compile(r"\(?(?:[A-Za-z]|\d{1,4})[.):]?")
_OPTION_PREFIXES = ("", "option_", "choice_")
OPTION_SOURCES = ("choices", *(f"{prefix}a" for prefix in _OPTION_PREFIXES))  # a row with options has one of these
Options = tuple[str, ...] | None


class _Answered(NamedTuple):
    """What a row's answer is read from, by column."""

    place: Sequence[str]
    answer: Sequence[object]
    answer_format: Sequence[object]
    options: Sequence[Options]
    width: Sequence[int]
    labels: Sequence[Options]

    def at(self, rows: Ints) -> "_Answered":
        return _Answered._make(take(column, rows) for column in self)


@dataclass(frozen=True)
class QuestionReader:
    """`labels` is the fixed list, if there is one, and `variables` are the names that the templates use."""

    labels: tuple[str, ...] | None = None
    pools: bool = False
    variables: Collection[str] = ("question",)
    usual_answer_format: ClassVar[str | None] = None

    def read(self, table: Table, labelled: bool, answer_format: str | None = None) -> Sequence[Question]:
        self.check_columns(table, labelled)
        bad = RowFaults()
        columns = self._columns(table, bad)
        faults = [*table.unreadable, *bad.at(table.places)]
        if labelled:
            questions = Columns(Question, columns)
            try:
                truths = self._truths(table, where(questions, bad.good(len(questions))), answer_format, required=True)
            except BadRowsError as error:
                raise BadRowsError([*faults, *error.faults]) from None
            except InputError:  # the bad rows may hold the answers that would settle how all are read
                refuse(faults)
                raise
            columns |= {"truths": truths, "truth": list(map(_first_truth, truths))}
        refuse(faults)
        return Columns(Question, columns)

    def options_of(self, row: Row) -> list[Member]:
        (question,) = self.read(read_table([row]), labelled=False)
        return list(question.members)

    def add_answers(
        self, table: Table, questions: Sequence[Question], answer_format: str | None, required: bool
    ) -> None:
        """Give rows that were read without labels the answers that they have."""
        for question, truths in zip(questions, self._truths(table, questions, answer_format, required), strict=True):
            if truths is not None:
                question.truths = truths
                question.truth = _first_truth(truths)

    def _truths(
        self, table: Table, questions: Sequence[Question], answer_format: str | None, required: bool
    ) -> Sequence[tuple[int, ...] | None]:
        """The positions of each row's right options. Rows that are answered alike are read once."""
        cells = [table.column("answer"), table.column("answer_format")]
        if len(questions) < len(table.rows):
            cells = [take(column, ints_of(questions, "position") - table.start) for column in cells]
        about = [column_of(questions, name) for name in ("options", "width", "choice_labels")]
        answered = _Answered(column_of(questions, "place"), *cells, *about)
        firsts, codes = distinct_rows(*answered[1:])
        answer_format = answer_format or self.usual_answer_format
        if len(firsts) < len(codes):
            with suppress(InputError):  # which is told below, with every row that has it
                return take(self._read_answers(answered.at(firsts), answer_format, required), codes)
        return self._read_answers(answered, answer_format, required)

    def _read_answers(self, answered: _Answered, answer_format: str | None, required: bool) -> list[Any]:
        """Rows that state their own `answer_format`, as score records do, are read by it."""
        by_format: dict[str | None, tuple[list[int], list[list[Key]]]] = defaultdict(lambda: ([], []))
        faults = []
        for at, (place, answer, own_format, options, width, labels) in enumerate(zip(*answered, strict=True)):
            try:
                values = key_values(self._answer(answer, own_format), options)
                stated = None if own_format is None else text(own_format)
            except InputError as error:
                faults.append(Fault(place, f"answer: {error}"))
                continue
            if values or (values is not None and self.pools):
                rows, keys = by_format[stated or answer_format]
                rows.append(at)
                keys.append([Key(value, options, width, place, labels) for value in values])
            elif required:
                faults.append(Fault(place, "the answer is empty. Give it one, since leaving rows out biases a sample."))
        truths: list[tuple[int, ...] | None] = [None] * len(answered.place)
        for name, (rows, keys) in by_format.items():
            try:
                for at, right in zip(rows, read_answers(keys, name, self.pools), strict=True):
                    truths[at] = right
            except BadRowsError as error:
                faults += error.faults
            except InputError:
                refuse(faults)
                raise
        refuse(faults)
        return truths

    def _answer(self, answer: object, own_format: object) -> object:
        """In a fine-tuning row for tools, a reply in words is the choice to call none."""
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

    def _columns(self, table: Table, bad: RowFaults) -> dict[str, Sequence[Any]]:
        """The fields of all the rows' questions, but for their answers."""
        rows = len(table.rows)
        option_columns = [] if self.labels else _option_columns(table)
        if option_columns and all("choices" in row for row in table.rows):
            option_columns = []
        common = common_columns(table, FIELDS.union(option_columns) if option_columns else FIELDS, self.variables, bad)
        options, labels = self._options_and_labels(table, option_columns, bad)
        probs, options = _in_order_of_options("probs", table.column("probs"), options, bad)
        logits, options = _in_order_of_options("logits", table.column("logits"), options, bad)
        scores = read_score_lists(probs, logits, bad)
        widths = scores.widths()
        counts = _counts(options)
        failures: Sequence[dict[str, str]] = Same({}, rows)
        unscored = widths < 0
        asked = unscored  # the rows that a model is to score
        answered = all_or_none(rows, True)  # all but those whose request failed
        if np.count_nonzero(unscored):
            widths = np.where(unscored, np.maximum(counts, 0), widths)
            if table.has(FAILURE) and not unscored.all():
                answered = ~unscored | truthy(list(map(is_missing, table.column(FAILURE))))
                asked = unscored & answered
                widths[~answered & (counts <= 0)] = widths[unscored.argmin()]
        faulty = answered & ((widths > limits.OPTIONS) | (widths < 2) | ((counts >= 0) & (counts != widths)))
        for at in faulty.nonzero()[0].tolist():
            if cause := self._fault_of_width(widths[at], counts[at], is_scored=not unscored[at]):
                bad.causes.setdefault(at, cause)
        if np.count_nonzero(asked) and "question" in self.variables:
            bad.add(asked & ~(truthy(common["text"]) | truthy(common["history"])), lambda at: EMPTY_QUESTION)
        if table.has("failures") or table.has(FAILURE):
            usual = scores[int(unscored.argmin())]  # the read-outs that a row whose request failed is without
            failures = bad.read(partial(_failures, usual), table.rows, answered.tolist(), otherwise={})
        own = {"options": options, "width": Array(widths), "scores": scores, "failures": failures}
        return common | own | {"choice_labels": labels}

    def _fault_of_width(self, width: int, texts: int, is_scored: bool) -> str | None:
        """`texts` is the number of the options' texts, and -1 for a row that has none."""
        if width > limits.OPTIONS:
            return limits.too_many(limits.OPTIONS, "options")
        if texts not in (-1, width):
            return f"it has {texts} options and {width} scores."
        if self.pools and (is_scored or texts >= 0):
            return None
        return f"it has {width} option(s), and needs two or more unless `calibrate` is given {option('pools')}."

    def _options_and_labels(
        self, table: Table, option_columns: Sequence[str], bad: RowFaults
    ) -> tuple[Sequence[Options], Sequence[Options]]:
        """Each row's options, and its own names for them."""
        rows = len(table.rows)
        if not (table.has("choices") or option_columns):
            return Same(self.labels or None, rows), Same(None, rows)
        cells = list(map(table.column, ("choices", "choice_labels", *option_columns)))
        with_scores: Sequence[bool] = Same(False, rows)
        if option_columns:
            with_scores = [has_scores(row, SCORE_FIELDS) for row in table.rows]
        pairs = bad.read_distinct(self._labelled_options, with_scores, *cells, otherwise=(None, None))
        if type(pairs) is Same:
            return Same(pairs.value[0], rows), Same(pairs.value[1], rows)
        labels = list(map(itemgetter(1), pairs))
        return list(map(itemgetter(0), pairs)), labels if any(labels) else Same(None, rows)

    def _labelled_options(
        self, with_scores: bool, choices: object, choice_labels: object, *by_column: object
    ) -> tuple[Options, Options]:
        cell, labels = _labelled_choices(choices, choice_labels)
        return self._options(cell, by_column, with_scores), labels

    def _options(self, cell: object, by_column: Sequence[object], with_scores: bool) -> Options:
        if cell is not None:
            if type(cell) is not list and not isinstance(cell, list | tuple):
                raise InputError(
                    f'choices must be a list, such as ["Lima", "Quito"], or columns A, B, ...; found {excerpt(cell)}.'
                )
            options = list(map(text, cell))
        elif not by_column:
            return self.labels or None
        else:
            options = list(map(text, by_column))
            if not any(options):
                return self.labels or (None if with_scores else ())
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


def _first_truth(truths: tuple[int, ...] | None) -> int:
    return truths[0] if truths else OUTSIDE


def _counts(options: Sequence[Options]) -> Ints:
    if type(options) is Same:
        return _counts([options.value]).repeat(len(options))
    return np.array([-1 if texts is None else len(texts) for texts in options], dtype=np.int64)


def _failures(usual: Scores, row: Row, was_answered: bool) -> dict[str, str]:
    return read_failures(row) if was_answered else dict.fromkeys(usual, text(row[FAILURE]))


def _labelled_choices(choices: object, labels: Any) -> tuple[object, Options]:
    """The value of `choices`, and the options' own labels, from any of these forms or from `choice_labels`.

    {"A": "red"}    {"label": ["A"], "text": ["red"]}    [{"label": "A", "text": "red"}]
    """
    cell: Any = choices
    if type(cell) is not list:
        cell = None if is_missing(choices) else structure(choices)
    if cell is None:
        return None, None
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
    return any(not is_missing(row.get(name)) for name in OPTION_SOURCES if name in row)


def _in_order_of_options(
    column: str, cells: Sequence[object], options: Sequence[Options], bad: RowFaults
) -> tuple[Sequence[object], Sequence[Options]]:
    """Turn scores by label, such as {"yes": 0.9, "no": 0.1}, into lists. Without other options, the keys are those."""
    if type(cells) is Same or set(map(type, cells)) == {list}:
        return cells, options
    pairs = bad.read(partial(_as_list, column), cells, options, otherwise=(None, None))
    ordered = list(map(itemgetter(1), pairs))
    is_one_list = bool(ordered) and ordered.count(ordered[0]) == len(ordered)
    return list(map(itemgetter(0), pairs)), Same(ordered[0], len(ordered)) if is_one_list else ordered


def _as_list(column: str, given: object, options: Options) -> tuple[object, Options]:
    cell = structure(given)
    if not isinstance(cell, dict):
        return cell if type(cell) is list else given, options
    if float not in map(type, cell.values()) and not any(isinstance(each, Real | Decimal) for each in cell.values()):
        return cell, options
    labels = tuple(map(text, cell))
    by_label = {label: score for label, score in zip(labels, cell.values(), strict=True) if score is not None}
    options = options or labels
    if unknown := by_label.keys() - options:
        label = next(filter(unknown.__contains__, by_label))
        raise InputError(f"{column} has the label {excerpt(label)}, which is none of {excerpt(options)}.")
    return list(map(by_label.get, options, repeat(0.0 if column == "probs" else -math.inf))), options


def _option_columns(table: Table) -> list[str]:
    present = table.names
    for prefix in _OPTION_PREFIXES:
        if f"{prefix}a" in present and f"{prefix}b" in present:
            return list(takewhile(present.__contains__, (prefix + letters(at).lower() for at in count())))
    return []
