"""Multiple-choice rows, checked before any model sees them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Any

from llmconf.data.answer_keys import Key, read_keys
from llmconf.data.cells import category, excerpt, is_missing, letters, structure, text
from llmconf.data.conversations import Message, read_messages
from llmconf.data.recorded import Scores, has_scores, read_failures, read_scores
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.documents import digest

FIELDS = frozenset({
    "id", "question", "context", "messages", "choices", "answer", "answer_format",
    "probs", "logits", "mass", "failures", "format_version", "fingerprint",
})  # fmt: skip
_OPTION_PREFIXES = ("", "option_", "choice_")


@dataclass(slots=True)
class Question:
    """`options` is None where a row has only scores. `columns` are its other columns, without its labels."""

    place: str
    id: Any
    text: str
    context: str
    history: tuple[Message, ...]
    options: tuple[str, ...] | None
    width: int
    columns: Row
    scores: Scores
    shown: Row = field(default_factory=dict)  # the columns that a template shows to the model
    failures: dict[str, str] = field(default_factory=dict)  # by read-out
    truth: int | None = None

    def failure(self, readouts: Sequence[str]) -> str | None:
        """Why the model failed on one of these read-outs, if it did."""
        return next(filter(None, map(self.failures.get, readouts)), None) if self.failures else None

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.context or self.history or self.shown)

    def identity(self) -> bytes:
        """Equal for rows that ask the same, in any order of options."""
        if self.has_content:
            return digest([self.text, self.context, self.history, sorted(self.options or ()), self.shown])
        return digest([self.scores, self.options, category(self.id)])

    def category(self, column: str) -> str:
        """The row's group, unit or slice by that column."""
        if column == "answer" and self.truth is not None:
            return "(outside)" if self.truth < 0 else self.options[self.truth] if self.options else str(self.truth)
        own = {"id": self.id, "question": self.text, "context": self.context}
        try:
            name = category(own.get(column, self.columns.get(column)))
        except InputError as error:
            raise InputError(f"{self.place}, column {column!r}: {error}") from error
        if not name:
            others = "" if column in self.columns else f" Its other columns are: {', '.join(self.columns) or 'none'}."
            raise InputError(f"{self.place}: there is no value for {column!r}.{others}")
        return name

    def to_row(self, with_options: bool) -> Row:
        """A row that reads back as this question."""
        row = {
            "id": self.id,
            "question": self.text,
            "context": self.context,
            "messages": [turn._asdict() for turn in self.history] or None,
            "choices": list(self.options) if with_options and self.options is not None else None,
            "answer": self.truth,
            "answer_format": None if self.truth is None else "index0",
        }
        return {name: value for name, value in row.items() if not is_missing(value)}


@dataclass(frozen=True)
class QuestionReader:
    """`labels` is the fixed list, if there is one, and `variables` are the names that the templates use."""

    labels: tuple[str, ...] | None = None
    pools: bool = False
    variables: Collection[str] = ("question",)

    def read(self, table: Table, labelled: bool, answer_format: str | None = None) -> list[Question]:
        self.check_columns(table, labelled)
        option_columns = [] if self.labels or all("choices" in row for row in table.rows) else _option_columns(table)
        reserved = FIELDS.union(option_columns)
        shown = [name for name in sorted(set(self.variables) - reserved) if table.has(name)]
        questions = []
        for row, place in zip(table.rows, table.places, strict=True):
            try:
                questions.append(self._question(row, place, option_columns, reserved, shown))
            except InputError as error:
                raise InputError(f"{place}: {error}") from error
        if labelled:
            self.add_answers(table, questions, answer_format, required=True)
        return questions

    def add_answers(
        self, table: Table, questions: Sequence[Question], answer_format: str | None, required: bool
    ) -> None:
        """Rows that state their own `answer_format`, as score records do, are read by it."""
        by_format: dict[str | None, list[tuple[Question, Key]]] = {}
        for row, question in zip(table.rows, questions, strict=True):
            try:
                key = Key(text(row.get("answer")), question.options, question.width, question.place)
            except InputError as error:
                raise InputError(f"{question.place}, answer: {error}") from error
            if key.value:
                by_format.setdefault(text(row.get("answer_format")) or answer_format, []).append((question, key))
            elif required:
                raise InputError(f"{question.place}: the answer is empty. Every row needs one here.")
        for name, pairs in by_format.items():
            truths = read_keys([key for _, key in pairs], name, self.pools)
            for (question, _), truth in zip(pairs, truths, strict=True):
                question.truth = truth

    def check_columns(self, table: Table, labelled: bool) -> None:
        if labelled and not table.rows:
            raise InputError(f"{table.name} has no rows.")
        if table.rows and not any(map(has_scores, table.rows)):
            if "question" in self.variables and not (table.has("question") or table.has("messages")):
                raise table.missing_column("question", " (nor messages, probs or logits)")
            if self.labels is None and not (table.has("choices") or _option_columns(table)):
                raise table.missing_column("choices", f" (nor A, B, ..., nor a label list in {option('choices')})")
        if labelled and not table.has("answer"):
            raise table.missing_column("answer")

    def _question(
        self, row: Row, place: str, option_columns: Sequence[str], reserved: Collection[str], shown: Sequence[str]
    ) -> Question:
        asked, history = text(row.get("question")), tuple[Message, ...]()
        if not is_missing(row.get("messages")):
            history = read_messages(row["messages"])
            if not asked and history and history[-1].role == "user":
                asked, history = history[-1].content, history[:-1]
        scores = read_scores(row)
        options = self._options(row, option_columns)
        width = len(next(iter(scores.values()))) if scores else len(options or ())
        if options is not None and len(options) != width:
            raise InputError(f"it has {len(options)} options and {width} scores.")
        if width < 2 and not (self.pools and (scores or options is not None)):
            raise InputError(f"it has {width} option(s), and needs two or more unless you pass {option('pools')}.")
        if not (scores or asked or history) and "question" in self.variables:
            raise InputError("the question is empty.")
        columns = {name: value for name, value in row.items() if name not in reserved}
        identifier = None if is_missing(row.get("id")) else row["id"]
        question = Question(
            place, identifier, asked, text(row.get("context")), history, options, width, columns, scores
        )
        question.shown = {name: _shown(columns.get(name)) for name in shown}
        question.failures = read_failures(row)
        return question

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
                return self.labels or (() if option_columns and not has_scores(row) else None)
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


def _shown(value: Any) -> Any:
    """A template gets the same text from a CSV cell as from a JSON number."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | dict | bool) else text(value)
