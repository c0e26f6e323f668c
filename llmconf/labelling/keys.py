"""Names for rows that hold however a file is sorted, and the random order that follows from them."""

from collections import Counter
from collections.abc import Sequence

from llmconf.data.cells import category, column_name, is_missing
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.tasks.episodes import EPISODE, is_step


def row_keys(rows: Sequence[Row], seed: int) -> list[str]:
    """Return a different key for each row. Sorting rows by their keys puts them in a random order.

    Equal rows get keys of their own, so a message that comes often is as often in a sample.
    """
    seen = Counter[bytes]()
    keys = []
    for row in rows:
        content = digest([seed, row])
        own = digest([content.hex(), seen[content]]) if seen[content] else content
        seen[content] += 1
        keys.append("r" + own.hex()[:15])  # a letter first, or a spreadsheet might take the key for a number
    return keys


def random_draws(table: Table, keys: Sequence[str], seed: int, unit: str | None, whole_units: bool) -> list[list[int]]:
    """Return the positions of the rows that are drawn together, in a random order of the draws.

    A draw is a row or a whole episode. With a `unit` it is all rows of one, or else one of them at random.
    """
    if unit is None and not (table.rows and is_step(table.rows[0])):
        return [[at] for at in sorted(range(len(keys)), key=keys.__getitem__)]
    column = EPISODE if unit is None else column_name(unit)
    members: dict[str, list[int]] = {}
    for at, row in enumerate(table.rows):
        if is_missing(row.get(column)):
            raise InputError(f"{table.places[at]} has no {column}. Its columns are: {table.column_names()}.")
        members.setdefault(category(row[column]), []).append(at)
    draws = [members[name] for name in sorted(members, key=lambda name: digest([seed, name]))]
    if whole_units or column == EPISODE:
        return draws
    return [[min(draw, key=keys.__getitem__)] for draw in draws]
