"""Progress bars and tables. Users' text is shown as text: never as markup or escape codes."""

import heapq
import html
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_MOST_ROWS_IN_FULL = 100
_ROWS_OF_MANY = 20


def printable(text: str) -> str:
    """Return a text with its control characters written out, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


@contextmanager
def progress_bar(description: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar on stderr. There is no bar without a description."""
    if description is None or not total:
        yield lambda steps: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(file=sys.stderr)
    if console.is_jupyter:  # where rich's own bar needs ipywidgets, and without it only prints a warning
        console = Console(file=sys.stderr, force_jupyter=False, force_terminal=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda steps: progress.advance(task, steps)


def abridged(rows: Sequence[list[str]], ranks: Sequence[tuple[float, ...]], chosen_for: str) -> list[list[str]]:
    """Cut a table of very many groups to the rows that rank lowest, and end it with a row that counts the others.

    >>> abridged([[f"shop {n}", str(n)] for n in range(500)], [(-n,) for n in range(500)], "largest")[-2:]
    [['shop 480', '480'], ['(the 20 largest of 500)', '']]
    """
    if len(rows) <= _MOST_ROWS_IN_FULL:
        return list(rows)
    shown = heapq.nsmallest(_ROWS_OF_MANY, range(len(rows)), key=ranks.__getitem__)
    count = [f"(the {len(shown)} {chosen_for} of {len(rows):,})", *("" for _ in rows[0][1:])]
    return [*(rows[at] for at in shown), count]


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out a table as text, with the first column to the left and the figures to the right."""
    lines = [[printable(cell).replace("\n", " ") for cell in line] for line in (header, *rows)]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join("  ".join([line[0].ljust(first), *map(str.rjust, line[1:], others)]).rstrip() for line in lines)


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out a table as HTML, with every cell escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + line("th", header) + "".join(line("td", row) for row in rows) + "</table>"


class Tabular(ABC):
    """The base of a result that prints as a table, and renders as one in a notebook."""

    @abstractmethod
    def table(self) -> tuple[Sequence[str], list[list[str]]]:
        """Return the header and the rows."""

    def __repr__(self) -> str:
        return text_table(*self.table())

    def _repr_html_(self) -> str:
        return html_table(*self.table())
