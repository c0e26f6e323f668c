"""Multiple-choice rows, checked before any model sees them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from typing import Any

from llmconf.data import limits
from llmconf.data.answer_keys import OUTSIDE, Key, key_values, read_answers
from llmconf.data.cells import category, excerpt, is_missing, letters, structure, text
from llmconf.data.examples import COMMON_FIELDS, Example, read_examples, require_question, require_question_column
from llmconf.data.recorded import Scores, has_scores, read_failures, read_scores
from llmconf.data.tables import Row, Table, read_table
from llmconf.errors import InputError, option
from llmconf.storage.documents import digest

SCORE_FIELDS = ("probs", "logits")
FIELDS = COMMON_FIELDS | {"choices", "answer_format", "mass", "failures", *SCORE_FIELDS}
_OPTION_PREFIXES = ("", "option_", "choice_")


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

    @property
    def members(self) -> Sequence[Any]:
        """What a set is made of: texts, or positions without them."""
        return range(self.width) if self.options is None else self.options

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
            return "(outside)" if self.truth < 0 else self.options[self.truth] if self.options else str(self.truth)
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
        parse = partial(self._question, option_columns)
        questions = read_examples(table, FIELDS.union(option_columns), self.variables, parse)
        if labelled:
            self.add_answers(table, questions, answer_format, required=True)
        return questions

    def options_of(self, row: Row) -> list[Any]:
        (question,) = self.read(read_table([row]), labelled=False)
        return list(question.members)

    def add_answers(
        self, table: Table, questions: Sequence[Question], answer_format: str | None, required: bool
    ) -> None:
        """Rows that state their own `answer_format`, as score records do, are read by it."""
        by_format: dict[str | None, list[tuple[Question, list[Key]]]] = {}
        for row, question in zip(table.rows, questions, strict=True):
            try:
                values = key_values(row.get("answer"), question.options)
            except InputError as error:
                raise InputError(f"{question.place}, answer: {error}") from error
            if values or (values is not None and self.pools):
                keys = [Key(value, question.options, question.width, question.place) for value in values]
                by_format.setdefault(text(row.get("answer_format")) or answer_format, []).append((question, keys))
            elif required:
                raise InputError(f"{question.place}: the answer is empty. Every row needs one here.")
        for name, pairs in by_format.items():
            answers = read_answers([keys for _, keys in pairs], name, self.pools)
            for (question, _), truths in zip(pairs, answers, strict=True):
                question.truths = truths
                question.truth = truths[0] if truths else OUTSIDE

    def check_columns(self, table: Table, labelled: bool) -> None:
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        if table.rows and not any(has_scores(row, SCORE_FIELDS) for row in table.rows):
            require_question_column(table, self.variables, "probs or logits")
            if self.labels is None and not (table.has("choices") or _option_columns(table)):
                raise table.missing_column("choices", f" (nor A, B, ..., nor a label list in {option('choices')})")
        if labelled and not table.has("answer"):
            raise table.missing_column("answer")

    def _question(self, option_columns: Sequence[str], row: Row, common: Row) -> Question:
        scores = read_scores(row)
        options = self._options(row, option_columns)
        width = len(next(iter(scores.values()))) if scores else len(options or ())
        limits.check(width, limits.OPTIONS, "options")
        if options is not None and len(options) != width:
            raise InputError(f"it has {len(options)} options and {width} scores.")
        if width < 2 and not (self.pools and (scores or options is not None)):
            raise InputError(f"it has {width} option(s), and needs two or more unless you pass {option('pools')}.")
        if not scores:
            require_question(common, self.variables)
        return Question(**common, options=options, width=width, scores=scores, failures=read_failures(row))

    def _options(self, row: Row, option_columns: Sequence[str]) -> tuple[str, ...] | None:
        if not is_missing(row.get("choices")):
            cell = structure(row["choices"])
            if not isinstance(cell, list | tuple):
                raise InputError(
                    f'choices must be a list, such as ["Lima", "Quito"], or columns A, B, ...; found {excerpt(cell)}.'
                )
            options = list(map(text, cell))
        else:
            options = [text(row.get(column)) for column in option_columns]
            if not any(options):
                return self.labels or (() if option_columns and not has_scores(row, SCORE_FIELDS) else None)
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


def _option_columns(table: Table) -> list[str]:
    present = {name for row in table.rows for name in row}
    for prefix in _OPTION_PREFIXES:
        names = list(takewhile(present.__contains__, (prefix + letters(at).lower() for at in count())))
        if len(names) > 1:
            return names
    return []
