"""The labelling of claims, as the terminal and the review page take it."""

from collections.abc import Mapping

from llmconf.errors import InputError
from llmconf.labelling.blanks import Blank
from llmconf.labelling.claims import KeyedClaim, Labelling
from llmconf.labelling.sessions import LabelSession, Progress
from llmconf.labelling.sheets import OpenRow
from llmconf.storage.files import PathLike
from llmconf.tasks.claims.rows import read_label

_SHORT_FORMS = {"t": True, "f": False}


class ClaimBlank(Blank):
    """A blank for the verdict on a claim. None is a claim that the labeller cannot decide."""

    def read(self, cell: object) -> bool | None:
        typed = str(cell).strip().lower()
        return _SHORT_FORMS[typed] if typed in _SHORT_FORMS else read_label(cell, self.name)


_VERDICT = ClaimBlank("verdict", "t true, f false, ? unknown", ("true", "false", "?"))


class ClaimSession(LabelSession):
    """The claims of some responses, one after the other."""

    noun = "claim"

    def __init__(self, labelling: Labelling, output: PathLike | None) -> None:
        self.labelling = labelling if output is None else labelling.resume(output)
        self._output = output
        self._prepared: dict[str, OpenRow] = {}
        self._skipped: set[str] = set()

    def open_rows(self) -> list[OpenRow]:
        return [self._open_row(item) for item in self.labelling.open_items() if item.key not in self._skipped]

    def _open_row(self, item: KeyedClaim) -> OpenRow:
        key, row, claim = item
        if key not in self._prepared:
            cells = {
                "question": row.text,
                "context": row.context,
                "reference": "\n\n".join(row.references),
                "response": row.response,
                "evidence": "\n\n".join(claim.evidence or ()),
                "claim": claim.text,
            }
            self._prepared[key] = OpenRow(key, {name: cell for name, cell in cells.items() if cell}, [_VERDICT])
        return self._prepared[key]

    def decide(self, key: str, cells: Mapping[str, object]) -> None:
        if cells.get(_VERDICT.name) in (None, ""):
            raise InputError("Nothing was filled in.")
        self.labelling.decide(key, _VERDICT.read(cells[_VERDICT.name]))

    def skip(self, key: str) -> None:
        self._skipped.add(key)

    def undo(self, key: str) -> None:
        self._skipped.discard(key)
        self.labelling.decide(key, None, by=None)

    @property
    def progress(self) -> Progress:
        counts = self.labelling.counts
        total = sum(counts.values())
        return Progress(total - counts["open"], total)

    def save(self) -> None:
        if self._output is not None:
            self.labelling.save(self._output)

    def to_sheet(self, path: PathLike) -> int:
        self.labelling.to_sheet(path)
        return self.progress.total

    def from_sheet(self, path: PathLike, encoding: str | None) -> None:
        self.labelling.from_sheet(path, encoding)

    @property
    def is_usable(self) -> bool:
        return not self.labelling.counts["open"]

    def summary(self) -> str:
        return "Claims: " + ", ".join(f"{count:,} {state}" for state, count in self.labelling.counts.items()) + "."
