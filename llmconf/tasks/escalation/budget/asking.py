"""Getting each round's answers from a function or a dearer model, and keeping every one on disk as it comes."""

import inspect
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Protocol

from llmconf.backends.cache import default_path
from llmconf.data.cells import column_name
from llmconf.data.tables import Data, Row
from llmconf.errors import InputError
from llmconf.storage.documents import write_lines
from llmconf.storage.files import PathLike, check_output
from llmconf.storage.logs import append_line
from llmconf.tasks.escalation.budget.drawing import Traffic
from llmconf.tasks.escalation.budget.labelling import GateLabelling, RowToLabel
from llmconf.tasks.escalation.calibrated import CalibratedEscalation


class Asker(Protocol):
    """Whoever gives the labels. It gets `fewest_at_once` rows or more, even if some may not be needed."""

    fewest_at_once: int

    def __call__(self, labelling: GateLabelling, rows: Sequence[RowToLabel]) -> Iterator[Row]:
        """Ask about these rows, record each answer, and yield its marked row at once."""


def ask_until_done(labelling: GateLabelling, asker: Asker, path: Path) -> CalibratedEscalation:
    """Label round by round, and make the gate. Each answer is in the file before the next row is asked about."""
    written_for = None
    while asked := labelling.next_round():
        if asked.purpose == "train" or written_for != "certify":  # rows were picked, or the pool was scored
            write_lines(path, labelling.marked_rows())
            written_for = asked.purpose
        for marked in asker(labelling, asked.rows[: max(asked.at_once, asker.fewest_at_once)]):
            append_line(path, marked)
    calibrated = labelling.calibration()
    if labelling.spent:  # or else a larger budget is better off with a new draw
        write_lines(path, calibrated.labelled)
    return calibrated


def earlier_labels(labels: PathLike | None, traffic: Data) -> PathLike | None:
    """Check the file that is to keep the labels, and return it if an earlier run has written to it."""
    if labels is None:
        return None
    if Path(labels).suffix.lower() != ".jsonl":
        raise InputError(f"labels must name a .jsonl file, to which each label is appended; got {os.fspath(labels)!r}.")
    check_output(labels, [traffic])
    return labels if Path(labels).is_file() and Path(labels).stat().st_size else None


@contextmanager
def keeping_labels(labels: PathLike | None, labelling: GateLabelling) -> Iterator[Path]:
    """Yield the file for the labels. Where the user named none, it is one that only an error or a kill leaves.

    That one is in the cache's folder, since labels cost too much to be cleared away with temporary files.
    """
    if labels is None:
        folder = default_path().with_name("labels")
        try:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            handle, name = tempfile.mkstemp(prefix=f"{date.today()}-", suffix=".jsonl", dir=folder)
        except OSError as error:
            raise InputError(f"Cannot keep labels in {folder}: {error.strerror}. Name a file with labels=.") from error
        os.close(handle)
    path = Path(name if labels is None else labels)
    try:
        yield path
    except BaseException as error:
        if labelling.spent:
            with suppress(InputError, OSError):  # in case it came between an answer and its line
                write_lines(path, labelling.marked_rows())
            error.add_note(
                f"The {labelling.spent:,} labels so far are in {path}. To continue, call calibrate_from again with "
                f"labels={str(path)!r}."
            )
            raise
        if labels is None:
            path.unlink()
        raise
    if labels is None:
        path.unlink()


class FunctionAsker:
    """Asks the user's function. It gets a row with all that the traffic had for it, under the user's names too."""

    fewest_at_once = 1

    def __init__(
        self, ask: Callable[[Row], object], source: Data, traffic: Traffic, columns: Mapping[str, str]
    ) -> None:
        if inspect.iscoroutinefunction(ask):
            raise InputError("ask must not be async. For a model that is called so, pass llmconf.Pipeline(function).")
        self._ask = ask
        self._table = traffic.given
        self._columns = {column_name(name): own for name, own in columns.items()}
        self._positions = {key: at for at, key in enumerate(traffic.keys)}
        self._originals = source if isinstance(source, list | tuple) and len(source) == len(traffic.keys) else None

    def __call__(self, labelling: GateLabelling, rows: Sequence[RowToLabel]) -> Iterator[Row]:
        for key, _ in rows:
            row = self._row(self._positions[key])
            answer = self._ask(dict(row))
            # A row's own answer_format is about its own answer, as in a score record.
            is_another = "answer_format" in row and "answer" in row and repr(answer) != repr(row["answer"])
            try:
                marked = labelling.record(key, answer, "" if is_another else None)
            except InputError as error:
                raise InputError(f"{error} Where no answer is right, ask may return None.") from None
            yield marked

    def _row(self, position: int) -> Row:
        row = self._table.rows[position]
        renamed = {source: row[name] for name, source in self._columns.items() if name in row}
        original = self._originals[position] if self._originals else None
        return renamed | row | (dict(original) if isinstance(original, Mapping) else {})
