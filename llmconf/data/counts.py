"""A table of how many predictions were checked, and how many of them covered."""

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import text
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import Table
from llmconf.errors import InputError

FIELDS = ("label", "total", "covered", "fold", "batch")
_SUMS = ("total", "totals", "sum", "all", "overall", "grand total", "")


def read_counts(table: Table) -> list[tuple[str, int, int]]:
    """(label, covered, total) for each row, less a last one that adds the others up."""
    if not table.rows:
        raise InputError(f"{table.name} has no rows.")
    if missing := next((name for name in ("total", "covered") if not table.has(name)), None):
        raise table.missing_column(missing)
    others = (name for name in table.rows[0] if name not in ("total", "covered"))
    label_column = "label" if table.has("label") else next(others, None)
    columns = read_numbers(table, ["covered", "total"], ["covered", "total"], whole=True)
    counts = []
    faults = []
    for at, (covered, total) in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        if not (0 <= covered <= total and total and covered.is_integer() and total.is_integer()):
            cause = f"covered must be a count from 0 to the total, which is above 0; got {covered:g} of {total:g}."
            faults.append(Fault(table.places[at], cause))
        label = text(table.rows[at].get(label_column)) if label_column else str(at + 1)
        counts.append((label, int(covered), int(total)))
    refuse(faults)
    *parts, (label, *last) = counts
    sums = [sum(part[1] for part in parts), sum(part[2] for part in parts)]
    return parts if last == sums and label.casefold().rstrip(":") in _SUMS else counts
