"""What the rows of every task have in common: a question, and what a prompt may show with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, is_missing, text
from llmconf.data.columns import Bools, Columns, DictColumns, Same, any_true, column_of, truthy, where
from llmconf.data.conversations import Message, read_messages
from llmconf.data.json_columns import digests, json_of, json_of_lists
from llmconf.data.other_columns import OtherColumns, cells_in
from llmconf.data.row_faults import RowFaults
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import digest

COMMON_FIELDS = frozenset({"id", "question", "context", "messages", "answer", "format_version", "fingerprint", FAILURE})

EMPTY_QUESTION = "the question is empty."
SHORT_HASH_BYTES = 6
_ASKED = ("text", "context", "history", "shown")  # the fields that say what a row asks
_FIELD_OF_COLUMN = {"id": "id", "question": "text", "context": "context"}

Parsed = TypeVar("Parsed")
ExampleT = TypeVar("ExampleT", bound="Example")


@dataclass
class Example:
    """One row of a task's data, checked.

    `columns` are the row's other columns, without its labels; `shown` are those that a template uses.
    `repeat` counts the earlier rows that ask the same, where a model will be called for them.
    """

    place: str
    position: int
    id: Any
    text: str
    context: str
    history: tuple[Message, ...]
    columns: Row
    shown: Row
    repeat: int = field(default=0, kw_only=True)
    known_hash: str = field(default="", init=False, repr=False, compare=False)

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.context or self.history or self.shown)

    @property
    def name(self) -> Any:
        """What a prediction carries as its id."""
        return self.position if self.id is None else self.id

    def identity(self) -> bytes:
        """A hash that is equal for rows that ask the same."""
        return digest([getattr(self, name) for name in _ASKED])

    @classmethod
    def identities(cls, rows: Sequence[Self]) -> list[bytes]:
        """The `identity` of each row."""
        return [row.identity() for row in rows]

    def short_hash(self) -> str:
        if not self.known_hash:
            self.known_hash = self.identity()[:SHORT_HASH_BYTES].hex()
        return self.known_hash

    def category(self, column: str) -> str:
        """The row's group, unit or slice by that column."""
        own = _FIELD_OF_COLUMN.get(column)
        try:
            name = category(getattr(self, own) if own else self.columns.get(column))
        except InputError as error:
            raise InputError(f"{self.place}, column {column!r}: {error}") from error
        if not name:
            others = "" if column in self.columns else f" Its other columns are: {', '.join(self.columns) or 'none'}."
            raise InputError(f"{self.place}: there is no value for {column!r}.{others}")
        return name

    @classmethod
    def categories(cls, rows: Sequence[Self], column: str) -> Sequence[str]:
        """The `category` of each row, or an empty text where that is an error."""
        own = _FIELD_OF_COLUMN.get(column)
        cells = column_of(rows, own) if own else cells_in(column_of(rows, "columns"), column)
        return RowFaults().read_distinct(category, cells, otherwise="")

    def prompt_values(self) -> Row:
        return {**self.shown, "question": self.text, "context": self.context}

    def row_with(self, **fields: object) -> Row:
        """A row that reads back as this one, given the task's own fields."""
        messages = [turn._asdict() for turn in self.history] or None
        row = {"id": self.id, "question": self.text, "context": self.context, "messages": messages, **fields}
        return {name: value for name, value in row.items() if not is_missing(value)} | self.shown


class ColumnarExample(Example, ABC):
    """A row of a kind that is hashed by columns. One row is a batch of one."""

    def identity(self) -> bytes:
        return self.identities([self])[0]

    @classmethod
    def identities(cls, rows: Sequence[Self]) -> list[bytes]:
        asking = ask_something(rows)
        if asking.all():
            return digests(json_of_lists(*cls._asked_as_json(rows)))
        recorded = where(rows, ~asking)
        bad = RowFaults()
        ids = bad.read(category, column_of(recorded, "id"), otherwise="")
        if bad.causes:
            refuse([Fault(place, f"id: {cause}") for place, cause in bad.at(column_of(recorded, "place"))])
        of_recorded = digests(json_of_lists(*cls._recorded_as_json(recorded), json_of(ids)))
        if len(recorded) == len(rows):
            return of_recorded
        by_kind = [iter(of_recorded), iter(cls.identities(where(rows, asking)))]
        return [next(by_kind[asks]) for asks in asking.tolist()]

    @classmethod
    def _asked_as_json(cls, rows: Sequence[Self]) -> list[Sequence[str]]:
        """The columns that tell apart the rows that ask something."""
        return [json_of(column_of(rows, name)) for name in _ASKED]

    @classmethod
    @abstractmethod
    def _recorded_as_json(cls, rows: Sequence[Self]) -> list[Sequence[str]]:
        """The columns that, with their ids, tell apart the rows that have only scores."""


def kind_of(rows: Sequence[ExampleT]) -> type[ExampleT]:
    """The class of some rows, of which there is at least one."""
    return rows.kind if isinstance(rows, Columns) else type(rows[0])


def ask_something(rows: Sequence[Example]) -> Bools:
    """Tell which rows have a question, or anything else that a prompt would show."""
    asking = np.zeros(len(rows), dtype=np.bool_)
    for name in _ASKED:
        if any_true(column := column_of(rows, name)):
            asking |= truthy(column)
    return asking


def have_content(rows: Sequence[Example]) -> Bools:
    """Give `has_content` for each row. A task may count more than what a row asks."""
    if rows and kind_of(rows).has_content is not Example.has_content:
        return truthy([row.has_content for row in rows])
    return ask_something(rows)


def names_of(rows: Sequence[Example]) -> Sequence[Any]:
    """Give the `name` of each row."""
    pairs = zip(column_of(rows, "id"), column_of(rows, "position"), strict=True)
    return [position if given is None else given for given, position in pairs]


def categories_of(rows: Sequence[Example], column: str) -> Sequence[str]:
    """Give each row's group, unit or slice by that column. Every row must have one."""
    names = kind_of(rows).categories(rows, column) if rows else []
    if "" in names:
        rows[names.index("")].category(column)  # which says what is wrong
    return names


def read_examples(
    table: Table,
    reserved: Collection[str],
    variables: Collection[str],
    parse: Callable[[Row, Row], Parsed],
    faults: list[Fault] | None = None,
) -> list[Parsed]:
    """What `parse` makes of each row and the fields of its `Example`. The rows that it refuses are reported together.

    A caller that has more to check passes `faults`, gets the good rows only, and reports the list itself.
    """
    bad = RowFaults()
    common = common_columns(table, reserved, variables, bad)
    parsed = []
    for at, (row, fields) in enumerate(zip(table.rows, DictColumns(common), strict=True)):
        try:
            if at not in bad.causes:
                parsed.append(parse(row, fields))
        except InputError as error:
            bad.causes[at] = str(error)
    found = [*table.unreadable, *bad.at(table.places)]
    if faults is None:
        refuse(found)
    else:
        faults += found
    return parsed


def require_question_column(table: Table, variables: Collection[str], recorded: str) -> None:
    if "question" in variables and not (table.has("question") or table.has("messages")):
        raise table.missing_column("question", f" (nor messages, nor {recorded})")


def common_columns(
    table: Table, reserved: Collection[str], variables: Collection[str], faults: RowFaults
) -> dict[str, Sequence[Any]]:
    """The fields of an `Example` for all the rows. `reserved` are the columns that have a meaning to the task."""
    rows = len(table.rows)
    asked = faults.read(text, table.column("question"), otherwise="")
    history: Sequence[tuple[Message, ...]] = Same((), rows)
    if table.has("messages"):
        pairs = faults.read(_question_and_history, asked, table.column("messages"), otherwise=("", ()))
        asked = [question for question, _ in pairs]
        history = [turns for _, turns in pairs]
    context: Sequence[str] = Same("", rows)
    if table.has("context"):
        context = faults.read(lambda cell: "\n\n".join(passages(cell)), table.column("context"), otherwise="")
    others = table.names.difference(reserved)
    shown: Sequence[Row] = Same({}, rows)
    if names := sorted(others.intersection(variables)):
        shown = faults.read(lambda row: {name: _shown(row.get(name)) for name in names}, table.rows, otherwise={})
    return {
        "place": table.places,
        "position": range(table.start, table.start + rows),
        "id": _without_missing(table.column("id")),
        "text": asked,
        "context": context,
        "history": history,
        "columns": OtherColumns(table.rows, others) if others else Same({}, rows),
        "shown": shown,
    }


def _without_missing(cells: Sequence[object]) -> Sequence[object]:
    if type(cells) is Same or set(map(type, cells)) == {int}:
        return cells
    return [None if is_missing(cell) else cell for cell in cells]


def _question_and_history(asked: str, messages: object) -> tuple[str, tuple[Message, ...]]:
    history = () if is_missing(messages) else read_messages(messages)
    if not asked and history and history[-1].role == "user":
        return history[-1].content, history[:-1]
    return asked, history


def passages(cell: object) -> tuple[str, ...]:
    """One text, or a list of them."""
    if cell is None:
        return ()
    texts = cell.tolist() if hasattr(cell, "tolist") else cell
    texts = texts if isinstance(texts, list | tuple) else [texts]
    return tuple(filter(None, (text(getattr(each, "page_content", each)) for each in texts)))  # LangChain's Document


def _shown(value: object) -> object:
    """A cell as a template gets it: the same text from a CSV file as from a JSON number."""
    value = _plain(value)
    return value if isinstance(value, list | dict | bool) else text(value)


def _plain(value: object) -> object:
    """A nested value without NumPy's arrays or pandas' mark for no value, whose names a template would print."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return None if not isinstance(value, str) and is_missing(value) else value
