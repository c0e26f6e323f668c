"""A row as its source gave it, brought under llmconf's column names."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from llmconf.data import limits
from llmconf.data.batch_outputs import FAILURE, from_batch, is_from_batch
from llmconf.data.cells import at_path, column_name, excerpt
from llmconf.data.fine_tuning import drop_picked_turns
from llmconf.data.harness_logs import from_harness, is_from_harness
from llmconf.errors import InputError

_HEADERS_REMEMBERED = 256
_PICKED_FROM_TURNS = ("question", "answer", "response", "reference")


class Renaming:
    """The renaming by `columns`, which maps llmconf's name for a column to the data's name or to a path into a value.

    `found` are those of the data's names that some row had, and `benchmark` says that a row was from a harness log.
    """

    def __init__(self, columns: Mapping[str, str]) -> None:
        self.sources = {column_name(source): column_name(target) for target, source in columns.items()}
        self.found: set[str] = set()
        self.benchmark = False
        self._paths = [(source, column_name(target)) for target, source in columns.items() if "." in str(source)]
        self._into_batch = any(column_name(path).startswith(("response.", "result.")) for path, _ in self._paths)
        self._turns = self._picked_turns()
        self._names: dict[tuple[object, ...], list[str | None] | None] = {}
        self._filters: dict[int, object] = {}

    def leaves_as_they_are(self, rows: list[Any]) -> bool:
        """Whether all these rows are dicts that `apply` would not change, which their names tell."""
        if self._paths or set(map(type, rows)) != {dict}:
            return False
        names = set().union(*rows)
        if len(names) > limits.COLUMNS or "doc_id" in names or "custom_id" in names:
            return False
        return all(column_name(name) == name and name not in self.sources for name in names)

    def name_for(self, column: str) -> str:
        """What one of the data's columns is called from now on."""
        name = column_name(column)
        return self.sources.get(name, name)

    def apply(self, given: object) -> dict[str, object] | None:
        """The row, or None if it repeats a harness log's document under another filter."""
        if type(given) is not dict and not isinstance(given, Mapping):
            raise InputError(f"expected an object with named fields, and found {excerpt(given)}.")
        if "doc_id" in given and is_from_harness(given):
            used = given.get("filter")
            given = from_harness(given)
            self.benchmark = True
            if self._filters.setdefault(hash(repr((given["id"], given["question"]))), used) != used:
                return None
        elif "custom_id" in given and is_from_batch(given):
            given = from_batch(given, with_replies=not self._into_batch)
        if (header := tuple(given)) not in self._names:
            if len(self._names) > _HEADERS_REMEMBERED:
                self._names.clear()
            self._names[header] = self._renamed(header)
        if (names := self._names[header]) is None:
            row = dict(given)
        else:
            row = {name: value for name, value in zip(names, given.values(), strict=True) if name is not None}
        if self._paths:
            self._follow_paths(given, row)
        return row

    def _follow_paths(self, given: Mapping[str, object], row: dict[str, object]) -> None:
        for path, target in self._paths:
            if path in given:
                continue
            if (value := at_path(given, path)) is not None:
                row[target] = value
                if target == "choices" and path.endswith(".text"):
                    row["choice_labels"] = at_path(given, path.removesuffix("text") + "label")
            elif given.get(FAILURE):
                row.setdefault(target, None)
            else:
                continue
            self.found.add(column_name(path))
        if self._turns and "messages" in row:
            with suppress(InputError):  # the task reports messages that cannot be read
                drop_picked_turns(row, self._turns)

    def _picked_turns(self) -> dict[str, int]:
        """For each field that a path takes out of `messages`, the position of its turn."""
        positions = {}
        for path, target in self._paths:
            column, position, *_ = map(column_name, path.split("."))
            is_turn = self.sources.get(column, column) == "messages" and position.removeprefix("-").isdecimal()
            if is_turn and target in _PICKED_FROM_TURNS:
                positions[target] = int(position)
        return positions

    def _renamed(self, header: tuple[object, ...]) -> list[str | None] | None:
        """What each column is called from now on: None if a renamed one takes its place. None in all for no change."""
        limits.check(len(header), limits.COLUMNS, "columns")
        names = list(map(column_name, header))
        if len(set(names)) < len(names):
            raise InputError(f"two fields are named {Counter(names).most_common(1)[0][0]!r}. Rename or remove one.")
        self.found.update(name for name in names if name in self.sources)
        replaced = {self.sources[name] for name in names if name in self.sources}
        new = [self.sources.get(name, None if name in replaced else name) for name in names]
        return None if tuple(new) == header else new
