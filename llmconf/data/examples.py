"""What the rows of every task have in common: a question, and what a prompt may show with it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, is_missing, text
from llmconf.data.conversations import Message, read_messages
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import digest

COMMON_FIELDS = frozenset({"id", "question", "context", "messages", "answer", "format_version", "fingerprint", FAILURE})

Parsed = TypeVar("Parsed")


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
    _short_hash: str = field(default="", init=False, repr=False, compare=False)

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.context or self.history or self.shown)

    @property
    def name(self) -> Any:
        """What a prediction carries as its id."""
        return self.position if self.id is None else self.id

    def identity(self) -> bytes:
        """A hash that is equal for rows that ask the same."""
        return digest([self.text, self.context, self.history, self.shown])

    def draw_key(self) -> bytes:
        """What a randomised rule draws from: the text and the id, never a position or a model's last digits."""
        return digest([self.identity().hex(), category(self.id)])

    def short_hash(self) -> str:
        if not self._short_hash:
            self._short_hash = self.identity().hex()[:12]
        return self._short_hash

    def category(self, column: str) -> str:
        """The row's group, unit or slice by that column."""
        fields = {"id": self.id, "question": self.text, "context": self.context}
        try:
            name = category(fields.get(column, self.columns.get(column)))
        except InputError as error:
            raise InputError(f"{self.place}, column {column!r}: {error}") from error
        if not name:
            others = "" if column in self.columns else f" Its other columns are: {', '.join(self.columns) or 'none'}."
            raise InputError(f"{self.place}: there is no value for {column!r}.{others}")
        return name

    def prompt_values(self) -> Row:
        return {**self.shown, "question": self.text, "context": self.context}

    def row_with(self, **fields: object) -> Row:
        """A row that reads back as this one, given the task's own fields."""
        messages = [turn._asdict() for turn in self.history] or None
        row = {"id": self.id, "question": self.text, "context": self.context, "messages": messages, **fields}
        return {name: value for name, value in row.items() if not is_missing(value)} | self.shown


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
    found = list(table.unreadable)
    shown = [name for name in sorted(variables) if name not in reserved and table.has(name)]
    parsed = []
    for position, (row, place) in enumerate(zip(table.rows, table.places, strict=True), table.start):
        try:
            parsed.append(parse(row, _common_fields(row, place, position, reserved, shown)))
        except InputError as error:
            found.append(Fault(place, str(error)))
    if faults is None:
        refuse(found)
    else:
        faults += found
    return parsed


def require_question_column(table: Table, variables: Collection[str], recorded: str) -> None:
    if "question" in variables and not (table.has("question") or table.has("messages")):
        raise table.missing_column("question", f" (nor messages, nor {recorded})")


def require_question(fields: Row, variables: Collection[str]) -> None:
    if "question" in variables and not (fields["text"] or fields["history"]):
        raise InputError("the question is empty.")


def _common_fields(row: Row, place: str, position: int, reserved: Collection[str], shown: Sequence[str]) -> Row:
    asked = text(row.get("question"))
    history: tuple[Message, ...] = ()
    if "messages" in row and not is_missing(row["messages"]):
        history = read_messages(row["messages"])
        if not asked and history and history[-1].role == "user":
            asked = history[-1].content
            history = history[:-1]
    return {
        "place": place,
        "position": position,
        "id": None if is_missing(row.get("id")) else row["id"],
        "text": asked,
        "context": "\n\n".join(passages(row["context"])) if "context" in row else "",
        "history": history,
        "columns": {name: value for name, value in row.items() if name not in reserved},
        "shown": {name: _shown(row.get(name)) for name in shown} if shown else {},
    }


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
