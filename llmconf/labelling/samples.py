"""Labelling a seeded random sample of some rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import text
from llmconf.data.drawn import require_sample
from llmconf.data.outputs import write_rows
from llmconf.data.tables import Row, Table, read_table
from llmconf.errors import InputError, option
from llmconf.labelling.asking import Asking, shown_cells
from llmconf.labelling.blanks import Blank
from llmconf.labelling.forms import Form, Label
from llmconf.labelling.keys import random_draws, row_keys
from llmconf.labelling.sessions import FormSession, Progress
from llmconf.labelling.sheets import KEY, OpenRow
from llmconf.storage.documents import json_lines
from llmconf.storage.files import PathLike, format_of, replacing


class SamplePlan(NamedTuple):
    """How a sample is drawn: `budget` rows, or all of them, in the order that the `seed` gives."""

    budget: int | None = None
    seed: int = 0
    unit: str | None = None

    def draws(self, table: Table, keys: Sequence[str], whole_units: bool, first: Sequence[str] = ()) -> list[list[int]]:
        """Return the positions of the sample's rows, draw by draw. Rows whose keys are `first` stay in it, in front."""
        if not table.rows:
            raise InputError(f"{table.name} has no rows.")
        ranks = {key: rank for rank, key in enumerate(first)}
        draws = random_draws(table, keys, self.seed, self.unit, whole_units)
        if ranks:
            draws.sort(key=lambda draw: min(ranks.get(keys[at], len(ranks)) for at in draw))
        rows = 0
        for count, draw in enumerate(draws):
            if self.budget is not None and rows >= self.budget and not any(keys[at] in ranks for at in draw):
                return draws[:count]
            rows += len(draw)
        return draws


class SampleSession(FormSession):
    """A random sample and its labels. Rows that look the same to a labeller are asked about once.

    The output has the sample as far as its last label. A row before that which has no label is in it too, so that
    nobody takes the rest for a random sample. With `truth`, it has all rows, and the sampled ones have a key.
    """

    def __init__(self, table: Table, asking: Asking, plan: SamplePlan, output: PathLike | None) -> None:
        refuse(list(table.unreadable))
        require_sample(table)
        asking.check(table)
        asking.hide_logged_answers(table)
        self._table = table = replace(table, rows=list(map(_without_key, table.rows)))
        self._output = output
        self._keeps_all_rows = bool(asking.truth)
        self._keys = keys = row_keys(table.rows, plan.seed)
        saved = _saved_rows(output, table.name, keys, self._keeps_all_rows)
        self._draws = plan.draws(table, keys, whole_units=bool(asking.truth), first=list(saved))
        positions = list(chain.from_iterable(self._draws))
        sample = table.part(positions)
        self._forms = dict(zip((keys[at] for at in positions), asking.forms(sample), strict=True))
        self._asked: dict[str, OpenRow] = {}  # by the key of the first row that looks so
        self._alike: dict[str, list[str]] = {}  # for each key, those of all the rows that look the same
        self._list_questions(sample, asking.shown_columns(table))
        self._labels: dict[str, Label] = {}
        self._skipped: set[str] = set()
        self._resume(saved)

    def _list_questions(self, sample: Table, columns: Sequence[str]) -> None:
        by_looks: dict[tuple[tuple[str, str], ...], list[str]] = {}
        for (key, form), row in zip(self._forms.items(), sample.rows, strict=True):
            shown = shown_cells(row, columns) | dict(form.shown)
            self._alike[key] = alike = by_looks.setdefault(tuple(shown.items()), [])
            if not alike:
                self._asked[key] = OpenRow(key, shown, form.blanks)
            alike.append(key)

    def _resume(self, saved: Mapping[str, tuple[Row, str]]) -> None:
        faults = []
        for key, (row, place) in saved.items():
            try:
                if (form := self._form(key)) is None or not form.has_columns_in(row):
                    raise InputError("it was labelled with other options. Give the same ones, or another output.")
                if (label := form.label_in(row)) is not None:
                    self._labels[key] = label
            except InputError as error:
                faults.append(Fault(place, str(error)))
        refuse(faults)
        for key in self._asked.keys() & self._labels.keys():
            for other in self._alike[key]:
                self._labels.setdefault(other, self._labels[key])

    def _form(self, key: str) -> Form | None:
        return self._forms.get(key)

    @property
    def _blanks(self) -> Sequence[Blank]:
        return next(iter(self._forms.values())).blanks

    def open_rows(self) -> list[OpenRow]:
        return [row for key, row in self._asked.items() if key not in self._labels and key not in self._skipped]

    def _record(self, key: str, label: Label) -> None:
        self._labels.update(dict.fromkeys(self._alike[key], label))

    def skip(self, key: str) -> None:
        self._known_form(key)
        self._skipped.add(key)

    def undo(self, key: str) -> None:
        self._known_form(key)
        self._skipped.discard(key)
        for other in self._alike[key]:
            self._labels.pop(other, None)

    @property
    def progress(self) -> Progress:
        return Progress(sum(key in self._labels for key in self._asked), len(self._asked))

    def _reached(self) -> list[int]:
        """Return the positions of the sample's rows, as far as the last draw that somebody labelled."""
        labelled = (
            count
            for count, draw in enumerate(self._draws, 1)
            if any(self._keys[at] in self._labels and self._keys[at] in self._asked for at in draw)
        )
        end = max(labelled, default=0)
        while end < len(self._draws) and all(self._keys[at] in self._labels for at in self._draws[end]):
            end += 1
        return list(chain.from_iterable(self._draws[:end]))

    def _written(self, position: int) -> Row:
        key = self._keys[position]
        form, row = self._forms[key], self._table.rows[position]
        return (form.labelled(row, self._labels[key]) if key in self._labels else form.unlabelled(row)) | {KEY: key}

    def save(self) -> None:
        if self._output is None:
            return
        written = {at: self._written(at) for at in self._reached()}
        if not written:
            Path(self._output).unlink(missing_ok=True)  # its only label was taken back
        elif not self._keeps_all_rows:
            write_rows(self._output, written.values())
        elif format_of(self._output) == ".jsonl":
            lines = self._lines_without_labels.copy()
            for at, line in zip(written, json_lines(written.values()), strict=True):
                lines[at] = line
            with replacing(self._output) as file:
                file.writelines(lines)
        else:
            write_rows(self._output, (written.get(at, row) for at, row in enumerate(self._table.rows)))

    @cached_property
    def _lines_without_labels(self) -> list[str]:
        """All rows as JSON. The output is written after each label, and making these would take most of that time."""
        return list(json_lines(self._table.rows))

    def _gaps(self) -> int:
        return sum(self._keys[at] not in self._labels for at in self._reached())

    @property
    def is_usable(self) -> bool:
        return bool(self._labels) and not self._gaps()

    def summary(self) -> str:
        gaps = self._gaps()
        counts = f"{len(self._reached()) - gaps:,} of the {len(self._forms):,} rows of the sample are labelled."
        if not gaps:
            return counts
        return (
            f"{counts} You passed over {gaps:,}. Run this again and label them, since a sample that lacks its hard "
            "rows is not a random one."
        )


def _without_key(row: Row) -> Row:
    return {name: cell for name, cell in row.items() if name != KEY} if KEY in row else row


def _saved_rows(
    output: PathLike | None, name: str, keys: Sequence[str], keeps_all_rows: bool
) -> dict[str, tuple[Row, str]]:
    """Read the sampled rows of an earlier output, each with its place, by key."""
    if output is None or not Path(output).is_file() or not Path(output).stat().st_size:
        return {}
    table = read_table(output, (KEY,))
    saved = {text(row.get(KEY)): (row, place) for row, place in zip(table.rows, table.places, strict=True)}
    saved.pop("", None)
    if not saved or (len(saved) < len(table.rows) and not keeps_all_rows):
        raise InputError(f"{output} exists, and is no sample that `llmconf label` drew. Choose another output.")
    if not saved.keys() <= set(keys):
        raise InputError(
            f"{output} holds labels for rows that {name} lacks, which would be lost. Give the same data, "
            f"{option('seed')} and reading options as before, or choose another output."
        )
    return saved
