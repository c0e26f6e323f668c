"""Labelling for a gate, in the rounds that it asks for."""

from collections.abc import Sequence
from contextlib import suppress

from llmconf.errors import InputError
from llmconf.labelling.asking import Asking, shown_cells
from llmconf.labelling.blanks import Blank
from llmconf.labelling.forms import Form, Label
from llmconf.labelling.sessions import FormSession, Progress
from llmconf.labelling.sheets import OpenRow
from llmconf.storage.documents import write_lines
from llmconf.storage.files import PathLike
from llmconf.tasks.escalation.budget import GateLabelling, RowToLabel

_LETTER = "r"  # in front of each key, or a spreadsheet might take it for a number
_WORTH_A_SHEET = 100  # rows: a few of them may turn out not to be needed, and that costs less than another round


class GateSession(FormSession):
    """The labelling of a gate. Its output has every row that was drawn, with the marks that say how."""

    skipping = "It counts as a wrong answer of the model."
    counts_skips = True

    def __init__(self, labelling: GateLabelling, asking: Asking, output: PathLike) -> None:
        self._labelling = labelling
        self._output = output
        self._columns = asking.shown_columns(labelling.table)
        self._forms = asking.forms(labelling.table)
        self._prepared: dict[str, OpenRow] = {}

    def _form(self, key: str) -> Form | None:
        with suppress(InputError):
            return self._forms[self._labelling.position_of(key.removeprefix(_LETTER))]
        return None

    @property
    def _blanks(self) -> Sequence[Blank]:
        return self._forms[0].blanks

    def open_rows(self) -> list[OpenRow]:
        asked = self._labelling.next_round()
        return list(map(self._open_row, asked.rows)) if asked else []

    def _open_row(self, asked: RowToLabel) -> OpenRow:
        key = _LETTER + asked.key
        if key not in self._prepared:
            form = self._known_form(key)
            self._prepared[key] = OpenRow(key, shown_cells(asked.row, self._columns) | dict(form.shown), form.blanks)
        return self._prepared[key]

    def _sheet_rows(self) -> list[OpenRow]:
        """Return the next round in the order of the keys, which says nothing of the model's confidence."""
        asked = self._labelling.next_round()
        rows = asked.rows[: max(asked.at_once, _WORTH_A_SHEET)] if asked else []
        return sorted(map(self._open_row, rows), key=lambda row: row.key)

    def _record(self, key: str, label: Label) -> None:
        cells = self._known_form(key).labelled({}, label)
        answer = cells["answer"] if "answer" in cells else cells["correct"]
        self._labelling.record(key.removeprefix(_LETTER), answer, cells.get("answer_format"))

    def skip(self, key: str) -> None:
        self._labelling.record(key.removeprefix(_LETTER), None)

    def undo(self, key: str) -> None:
        self._labelling.forget(key.removeprefix(_LETTER))

    @property
    def progress(self) -> Progress:
        return Progress(self._labelling.spent, max(self._labelling.budget, self._labelling.spent))

    def save(self) -> None:
        write_lines(self._output, self._labelling.marked_rows())

    @property
    def is_usable(self) -> bool:
        return self._labelling.next_round() is None

    def summary(self) -> str:
        spent, budget = self.progress
        if not self.is_usable:
            return f"{spent:,} of at most {budget:,} labels are given. Run this again to go on."
        if not self._labelling.certified:
            return f"These {spent:,} labels give a gate that escalates every row. Calibrating says why, and what to do."
        if spent < budget:
            return f"{spent:,} labels were enough: more of them cannot change this gate."
        return f"All {budget:,} labels are given."
