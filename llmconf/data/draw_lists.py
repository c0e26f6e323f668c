"""The columns of a row that have an entry for each of its draws."""

from collections.abc import Sequence
from typing import Any

from llmconf.data.cells import listed
from llmconf.data.tables import Row
from llmconf.errors import InputError


def lists_by_draw(row: Row, names: Sequence[str], draws: int) -> dict[str, list[Any]]:
    """Read those of these columns that the row fills in."""
    filled = {name: values for name in names if name in row and (values := listed(row[name], name))}
    for name, values in filled.items():
        if len(values) != draws:
            raise InputError(f"it has {draws} samples and {len(values)} entries in {name}.")
    return filled
