"""Traffic has the odd empty message. A task that refuses one never answers it, so no guarantee needs that row."""

from collections.abc import Callable

from llmconf.data.bad_rows import BadRowsError
from llmconf.data.cells import is_missing
from llmconf.data.tables import Row, Table
from llmconf.errors import warn


def has_empty_message(row: Row) -> bool:
    """Tell whether a row has a place for a message, and nothing in it."""
    if "question" in row or "messages" in row:
        return is_missing(row.get("question")) and is_missing(row.get("messages"))
    return "context" in row and is_missing(row["context"])


def usable_positions(traffic: Table, read: Callable[[Table], object]) -> list[int]:
    """List the positions of all rows but the empty messages that `read` refuses. If none would be left, list all."""
    every = list(range(len(traffic.rows)))
    empty = [at for at in every if has_empty_message(traffic.rows[at])]
    if len(empty) in (0, len(every)):
        return every
    try:
        read(traffic.part(empty))
    except BadRowsError as error:
        places = {fault.place for fault in error.faults}
        if refused := {at for at in empty if traffic.places[at] in places}:
            warn(f"Empty messages are left out: {len(refused):,} in all, the first at {traffic.places[min(refused)]}.")
            return [at for at in every if at not in refused]
    return every
