"""What the terminal, a sheet and the review page need of a labelling, whatever is being labelled."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from llmconf.errors import InputError
from llmconf.labelling.blanks import Blank
from llmconf.labelling.forms import Form, Label
from llmconf.labelling.sheets import OpenRow, export_rows, import_labels
from llmconf.storage.files import PathLike
from llmconf.storage.locks import holding_lock


class Progress(NamedTuple):
    """How many labels there are, and how many there will be at most."""

    done: int
    total: int


class LabelSession(ABC):
    """A labelling that is kept in one output file. Call `save` after each change. It is for one thread at a time."""

    noun = "row"
    skipping = "It is asked about again in the next run."
    counts_skips = False  # whether a row that is skipped is thereby done with

    @abstractmethod
    def open_rows(self) -> Sequence[OpenRow]:
        """Return the rows to ask about, the most wanted first. A label may end the need for some, or open others."""

    @abstractmethod
    def decide(self, key: str, cells: Mapping[str, object]) -> None:
        """Keep what was filled in for a row, by the names of its blanks. What cannot be read is an `InputError`."""

    @abstractmethod
    def skip(self, key: str) -> None:
        """Go on without a label for this row. `skipping` says what follows from that."""

    @abstractmethod
    def undo(self, key: str) -> None:
        """Open a row again that was labelled or skipped. Where it is too late for that, it is an `InputError`."""

    @property
    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def save(self) -> None:
        """Write the output, whole or not at all."""

    @abstractmethod
    def to_sheet(self, path: PathLike) -> int:
        """Write a sheet to fill in, and return the number of its rows. With nothing to ask, there is no sheet."""

    @abstractmethod
    def from_sheet(self, path: PathLike, encoding: str | None) -> None:
        """Take the labels of a sheet that was filled in."""

    @abstractmethod
    def summary(self) -> str:
        """Say in a sentence or two how far the labelling is."""

    @property
    @abstractmethod
    def is_usable(self) -> bool:
        """Whether the output can be calibrated on, or estimated from, as it is."""


class FormSession(LabelSession):
    """A labelling in which each row has a form."""

    @abstractmethod
    def _form(self, key: str) -> Form | None:
        """Return the form of the row with this key, or None if there is no such row."""

    @property
    @abstractmethod
    def _blanks(self) -> Sequence[Blank]:
        """The blanks of any row. Those of the others differ at most in their options."""

    @abstractmethod
    def _record(self, key: str, label: Label) -> None: ...

    def _sheet_rows(self) -> Sequence[OpenRow]:
        return self.open_rows()

    def _known_form(self, key: str) -> Form:
        if (form := self._form(key)) is None:
            raise InputError(f"No row has the key {key!r}.")
        return form

    def decide(self, key: str, cells: Mapping[str, object]) -> None:
        if (label := self._known_form(key).read(cells)) is None:
            raise InputError("Nothing was filled in.")
        self._record(key, label)

    def to_sheet(self, path: PathLike) -> int:
        if rows := self._sheet_rows():
            export_rows(path, rows, self.counts_skips)
        return len(rows)

    def from_sheet(self, path: PathLike, encoding: str | None) -> None:
        for key, label in import_labels(path, self._blanks, self._form, encoding, self.counts_skips).items():
            if label:
                self._record(key, label)
            else:
                self.skip(key)


@contextmanager
def sole_writer(output: PathLike) -> Iterator[None]:
    """Refuse a second labelling into the same file, since each would write over the other's labels."""
    path = Path(output).resolve()
    busy = InputError(
        f"Another `llmconf label` is writing to {output}. Wait for it to end, or let several people label at once "
        "with --web."
    )
    with holding_lock(path.with_name(f".{path.name}.lock"), 0, busy):
        yield
