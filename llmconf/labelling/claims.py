"""Getting a verdict on each claim: from a spreadsheet, from a person, or from a judge model."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

from llmconf.backends import JOB, Failure, backend
from llmconf.data import shipped
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import text
from llmconf.data.outputs import check_rows_output, write_rows
from llmconf.data.sheets import write_sheet
from llmconf.data.tables import Row, read_table
from llmconf.errors import InputError, option, warn
from llmconf.storage.documents import digest
from llmconf.storage.files import PathLike
from llmconf.tasks.claims.calibrated import JUDGE
from llmconf.tasks.claims.decomposition import sentence_claims
from llmconf.tasks.claims.rows import FIELDS, Claim, Response, read_label, read_responses
from llmconf.tasks.letter_scoring import choose_way
from llmconf.tasks.reading import Reading, table_of
from llmconf.tasks.yes_or_no import chances_of_first

PERSON = "person"
_SHEET_COLUMNS = ("verdict", "claim", "question", "response", "context", "evidence", "reference", "key")


class Item(NamedTuple):
    """`key` finds a claim again, however a sheet was sorted or filtered."""

    key: str
    row: Response
    claim: Claim


class Labelling:
    """The claims of some responses, and the verdicts so far. Responses without claims are split by sentence.

    `rows` is what `ClaimFilter.calibrate` takes. Score records keep their scores and fingerprint.
    """

    def __init__(self, data: Any, **reading: Unpack[Reading]) -> None:
        self._data, self._table = data, table_of(data, FIELDS, reading)
        self._responses = read_responses(self._table)
        self._items: dict[str, list[Item]] = {}
        self._encoding = reading.get("encoding")
        unanswered = (row for row in self._responses if row.claims is None and row.response is None)
        refuse(
            [
                Fault(row.place, "it has no response. `llmconf score claims` has a model write one.")
                for row in unanswered
            ]
        )
        for row in self._responses:
            row.claims = sentence_claims(row.response or "") if row.claims is None else row.claims
            answer = digest([row.identity().hex(), text(row.response)]).hex()
            for at, claim in enumerate(row.claims):
                key = "k" + digest([answer, at, claim.text]).hex()[:15]  # a letter first, or it might become a number
                self._items.setdefault(key, []).append(Item(key, row, claim))

    @property
    def rows(self) -> list[Row]:
        pairs = zip(self._table.rows, self._responses, strict=True)
        return [given | {"claims": [claim.to_row() for claim in row.claims or ()]} for given, row in pairs]

    @property
    def counts(self) -> dict[str, int]:
        """The claims that are true, false, unknown to whoever looked, and open."""
        counts = Counter(_state(item.claim) for item in self._distinct())
        return {name: counts[name] for name in ("true", "false", "unknown", "open")}

    def open_items(self) -> list[Item]:
        return [item for item in self._distinct() if _state(item.claim) == "open"]

    def decide(self, key: str, label: bool | None, by: str | None = PERSON) -> None:
        for item in self._items[key]:
            item.claim.label, item.claim.labelled_by = label, by

    def to_sheet(self, path: PathLike) -> None:
        """Write an xlsx or CSV file with a row for each claim, and a `verdict` column to fill in."""
        if Path(path).exists():
            raise InputError(f"{path} exists, and may hold verdicts. Remove it, or choose another name.")
        shown = {"true": "true", "false": "false", "unknown": "?", "open": ""}
        lines = (
            [shown[_state(claim)], claim.text, row.text, text(row.response), row.context]
            + ["\n\n".join(texts or ()) for texts in (claim.evidence, row.references)]
            + [key]
            for key, row, claim in self._distinct()
        )
        write_sheet(path, _SHEET_COLUMNS, list(lines))

    def from_sheet(self, path: PathLike, encoding: str | None = None) -> Self:
        """Read verdicts back: true or false, yes or no, 1 or 0, or ? for unknown. An empty cell changes nothing.

        Only the keys and the verdicts are read. They are ASCII, so the sheet may have been saved in any usual encoding.
        """
        table = read_table(path, _SHEET_COLUMNS, encoding=encoding, errors="replace")
        if missing := [name for name in ("key", "verdict") if not table.has(name)]:
            raise InputError(f"{path} has no column {missing[0]!r}. Fill in the sheet that --export writes.")
        verdicts: dict[str, bool | None] = {}
        faults = []
        for row, place in zip(table.rows, table.places, strict=True):
            try:
                key, cell = text(row.get("key")).lower(), text(row.get("verdict"))
                if cell and key not in self._items:
                    raise self._foreign_key(key)
                if cell and verdicts.setdefault(key, label := read_label(cell, "verdict")) != label:
                    raise InputError("this claim has another verdict further up.")
            except InputError as error:
                faults.append(Fault(place, str(error)))
        refuse(faults)
        for key, label in verdicts.items():
            claim = self._items[key][0].claim
            if _state(claim) == "open" or claim.label != label:  # a verdict left as it was keeps its author
                self.decide(key, label)
        return self

    def _foreign_key(self, key: str) -> InputError:
        advice = "Is it the right sheet?"
        if self._encoding:
            advice += (
                f" {option('encoding')} is for the data, and must be as it was for the export. A sheet needs none."
            )
        return InputError(f"no claim of {self._table.name} has the key {key!r}. {advice}")

    def by_judge(self, model: Any, **backend_options: Any) -> Self:
        """Have a model decide each open claim against the row's `reference`. An unreadable reply leaves it open."""
        items = self.open_items()
        lacking = (row for _, row, _ in items if not row.references)
        refuse([Fault(row.place, "it has no reference for the judge to go by.") for row in lacking])
        judge = backend(model, **backend_options)
        cases = [
            (row, {"question": row.text, "claim": claim.text, "passages": row.references}) for _, row, claim in items
        ]
        template, scoring = shipped.template("claims_support").strip(), choose_way(judge, None, None)
        chances = chances_of_first(judge, template, ("Yes", "No"), cases, scoring, JOB.named("Judging"))
        for item, chance in zip(items, chances, strict=True):
            if not isinstance(chance, Failure):
                self.decide(item.key, chance > 0.5, JUDGE + judge.fingerprint["model"])
        if failures := [chance.reason for chance in chances if isinstance(chance, Failure)]:
            warn(f"The judge gave no verdict on {len(failures):,} of {len(items):,} claims ({failures[0]}).")
        return self

    def resume(self, path: PathLike) -> Self:
        """Take over the verdicts of an earlier output, if there is one."""
        for key, _, claim in Labelling(path)._distinct() if Path(path).is_file() else ():
            if _state(claim) != "open":
                if key not in self._items:
                    raise InputError(
                        f"{path} holds verdicts on other claims, which would be lost. Choose another output."
                    )
                self.decide(key, claim.label, claim.labelled_by)
        return self

    def save(self, path: PathLike) -> None:
        """Write the rows, in the format that the name says."""
        check_rows_output(path, [self._data])
        write_rows(path, self.rows)

    def _distinct(self) -> Iterator[Item]:
        return (items[0] for items in self._items.values())


def _state(claim: Claim) -> str:
    states: Mapping[bool | None, str] = {True: "true", False: "false", None: "unknown" if claim.labelled_by else "open"}
    return states[claim.label]
