"""The columns of a row that have no meaning to its task, such as its group."""

from collections.abc import Iterator, Sequence
from itertools import repeat

from llmconf.data.columns import Column, DictColumns, Ints, Same, take
from llmconf.data.tables import Row


class OtherColumns(Column[Row]):
    """Each of the `rows`, cut down to the columns with these `names`. It may be that no row has one of them."""

    def __init__(self, rows: Sequence[Row], names: frozenset[str]) -> None:
        self.rows = rows
        self.names = names

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return ({name: cell for name, cell in row.items() if name in self.names} for row in self.rows)

    def take(self, positions: Ints) -> "OtherColumns":
        return OtherColumns(take(self.rows, positions), self.names)


def cells_in(rows: Sequence[Row], name: str) -> Sequence[object]:
    """Give each row's cell under a name, or None."""
    if type(rows) is Same:
        return Same(rows.value.get(name), len(rows))
    if type(rows) is DictColumns:
        return rows.columns.get(name, Same(None, len(rows)))
    if type(rows) is OtherColumns:
        return cells_in(rows.rows, name) if name in rows.names else Same(None, len(rows))
    return list(map(dict.get, rows, repeat(name)))


def names_in(rows: Sequence[Row]) -> frozenset[str]:
    """Give the names that some row has."""
    if type(rows) is Same:
        return frozenset(rows.value if rows else ())
    if type(rows) is OtherColumns:
        return frozenset(name for name in rows.names if any(map(dict.__contains__, rows.rows, repeat(name))))
    return frozenset[str]().union(*rows)
