"""Getting a verdict on each claim: from a spreadsheet, from a person, or from a judge model."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple, Self, Unpack, get_args

from llmconf.backends import JOB, Failure, backend
from llmconf.backends.options import BackendOptions, Model
from llmconf.data import shipped
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import text
from llmconf.data.outputs import check_rows_output, write_rows
from llmconf.data.sheets import write_sheet
from llmconf.data.tables import Data, Row, is_file, read_table
from llmconf.errors import InputError, option, warn
from llmconf.storage.documents import digest
from llmconf.storage.files import PathLike
from llmconf.tasks.claims.calibrated import JUDGE
from llmconf.tasks.claims.decomposition import language_code, sentence_claims
from llmconf.tasks.claims.layout import read_in_place
from llmconf.tasks.claims.rows import FIELDS, Claim, Response, read_label, read_responses
from llmconf.tasks.claims.spec import Splitting
from llmconf.tasks.letter_scoring import choose_way
from llmconf.tasks.reading import Reading, table_of
from llmconf.tasks.yes_or_no import chances_of_first

ClaimState = Literal["true", "false", "unknown", "open"]
PERSON = "person"
_SHEET_COLUMNS = (
    "verdict",
    "claim",
    "question",
    "read_as",
    "row",
    "response",
    "context",
    "evidence",
    "reference",
    "key",
)
_LONGEST_REPEATED_QUESTION = 200


class KeyedClaim(NamedTuple):
    """A claim with its response, and the `key` that finds it again, however a sheet was sorted or filtered."""

    key: str
    row: Response
    claim: Claim


class Labelling:
    """The claims of some responses, while they are being labelled true or false for a `ClaimFilter`.

    Verdicts come from a sheet (`to_sheet`, then `from_sheet`), from a model (`by_judge`), or one by one (`decide`).

    Args:
        data: Rows with a `response`. One that comes without `claims` is split into its sentences.
        language: The language of the responses, as a code such as de. Give `ClaimFilter` the same one.

    >>> labelling = Labelling([{"response": "Lima is in Peru. It has no coast."}])
    >>> labelling.decide(labelling.open_items()[0].key, True)
    >>> labelling.counts
    {'true': 1, 'false': 0, 'unknown': 0, 'open': 1}
    """

    def __init__(self, data: Data, *, language: str | None = None, **reading: Unpack[Reading]) -> None:
        self._language = "en" if language is None else language_code(language)
        self._input_files = [data] if is_file(data) else []
        self._table = table_of(data, FIELDS, reading)
        self._responses = read_responses(self._table)
        self._encoding = reading.get("encoding")
        self._unsplit = [row for row in self._responses if row.claims is None]
        cause = "it has no response. `llmconf score claims` has a model write one."
        refuse([Fault(row.place, cause) for row in self._unsplit if row.response is None])
        self._split("markdown")

    @property
    def rows(self) -> list[Row]:
        """The rows with their verdicts, for `ClaimFilter.calibrate`. Score records keep their scores."""
        pairs = zip(self._table.rows, self._responses, strict=True)
        return [given | {"claims": [claim.to_row() for claim in row.claims or ()]} for given, row in pairs]

    @property
    def counts(self) -> dict[ClaimState, int]:
        """The numbers of claims that are true, false, unknown to whoever looked, and open."""
        counts = Counter(_state(item.claim) for item in self._distinct())
        return {name: counts[name] for name in get_args(ClaimState)}

    def open_items(self) -> list[KeyedClaim]:
        """The claims that nobody has looked at. One that several equal rows share is listed once."""
        return [item for item in self._distinct() if _state(item.claim) == "open"]

    def decide(self, key: str, label: bool | None, by: str | None = PERSON) -> None:
        """Record a verdict on the claim with this key. None is unknown, and `by` names who gave it."""
        if key not in self._items:
            raise InputError(f"No claim has the key {key!r}. `open_items` gives the keys.")
        for item in self._items[key]:
            item.claim.label = label
            item.claim.labelled_by = by

    def to_sheet(self, path: PathLike) -> None:
        """Write an xlsx or CSV file with a row for each claim, and a `verdict` column to fill in.

        A response and its context stand beside its first claim alone, and the column `row` numbers the responses.
        """
        if Path(path).exists():
            raise InputError(f"{path} exists, and may hold verdicts. Remove it, or choose another name.")
        lines = []
        for _, of_a_row in groupby(self._distinct(), key=lambda item: item.row.position):
            items = list(of_a_row)
            self._read(items[0].row)
            lines += [_sheet_line(item, is_first=item is items[0]) for item in items]
        write_sheet(path, _SHEET_COLUMNS, lines)

    def from_sheet(self, path: PathLike, encoding: str | None = None) -> Self:
        """Read verdicts back: true or false, yes or no, 1 or 0, or ? for unknown. An empty cell changes nothing.

        Only the keys and the verdicts are read. They are ASCII, so the sheet may have been saved in any usual encoding.
        """
        table = read_table(path, _SHEET_COLUMNS, encoding=encoding, errors="replace")
        if missing := [name for name in ("key", "verdict") if not table.has(name)]:
            raise InputError(
                f"{path} has no column {missing[0]!r}. Fill in the sheet that was exported, and keep its header."
            )
        self._split_to_fit({text(row.get("key")).lower() for row in table.rows} - {""})
        verdicts: dict[str, bool | None] = {}
        faults = []
        for row, place in zip(table.rows, table.places, strict=True):
            try:
                key = text(row.get("key")).lower()
                cell = text(row.get("verdict"))
                if not cell:
                    continue
                if key not in self._items:
                    raise self._foreign_key(key)
                label = read_label(cell, "verdict")
                if verdicts.setdefault(key, label) != label:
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
        advice = f"Is it the right sheet, and {option('language')} as it was for the export?"
        if self._encoding:
            advice += (
                f" {option('encoding')} is for the data, and must be as it was for the export. A sheet needs none."
            )
        return InputError(f"no claim of {self._table.name} has the key {key!r}. {advice}")

    def by_judge(self, model: Model, **backend_options: Unpack[BackendOptions]) -> Self:
        """Have a model decide each open claim against the row's `reference`. An unreadable reply leaves it open."""
        items = self.open_items()
        lacking = (row for _, row, _ in items if not row.references)
        refuse([Fault(row.place, "it has no reference for the judge to go by.") for row in lacking])
        judge = backend(model, **backend_options)
        for row in self._responses:
            self._read(row)
        cases = [
            (row, {"question": row.text, "claim": claim.statement, "passages": row.references})
            for _, row, claim in items
        ]
        template = shipped.template("claims_support").strip()
        scoring = choose_way(judge, None, None)
        chances = chances_of_first(judge, template, ("Yes", "No"), cases, scoring, JOB.named("Judging"))
        for item, chance in zip(items, chances, strict=True):
            if not isinstance(chance, Failure):
                self.decide(item.key, chance > 0.5, JUDGE + judge.fingerprint["model"])
        if failures := [chance.reason for chance in chances if isinstance(chance, Failure)]:
            warn(f"The judge gave no verdict on {len(failures):,} of {len(items):,} claims ({failures[0]}).")
        return self

    def resume(self, path: PathLike) -> Self:
        """Take over the verdicts that an earlier `save` wrote to `path`, if that file exists."""
        if not Path(path).is_file():
            return self
        try:
            earlier = Labelling(path)
        except InputError as error:  # its advice would be for the data
            raise InputError(f"{path} exists, and cannot be read as labelled rows. Choose another output.") from error
        self._split_to_fit(earlier._items.keys())
        for key, _, claim in earlier._distinct():
            if _state(claim) != "open":
                if key not in self._items:
                    raise InputError(
                        f"{path} holds verdicts on other claims, which would be lost. Choose another output."
                    )
                self.decide(key, claim.label, claim.labelled_by)
        return self

    def save(self, path: PathLike) -> None:
        """Write the rows, in the format that the name says."""
        check_rows_output(path, self._input_files)
        write_rows(path, self.rows)

    def __copy__(self) -> Self:
        """A copy has verdicts of its own."""
        return deepcopy(self)

    def _distinct(self) -> Iterator[KeyedClaim]:
        return (items[0] for items in self._items.values())

    def _read(self, row: Response) -> None:
        for claim, reading in zip(row.claims or (), read_in_place(row, self._language), strict=True):
            claim.reading = reading

    def _split(self, splitting: Splitting) -> None:
        """Give claims to the rows that came without, and a key to every claim."""
        for row in self._unsplit:
            row.claims = sentence_claims(row.response or "", self._language, splitting)
        self._items: dict[str, list[KeyedClaim]] = {}
        for row in self._responses:
            for key, claim in _keyed(row, row.claims or ()):
                self._items.setdefault(key, []).append(KeyedClaim(key, row, claim))

    def _split_to_fit(self, keys: Collection[str]) -> None:
        """Go over to the splitting that these keys were made on, such as that of llmconf 0.1, if no verdict is lost."""
        if all(key in self._items for key in keys):
            return
        decided = {key: claim for key, _, claim in self._distinct() if _state(claim) != "open"}
        unsplit = {row.position for row in self._unsplit}
        fixed = {key for key, items in self._items.items() if any(item.row.position not in unsplit for item in items)}
        for splitting in get_args(Splitting):
            resplit = [(row, sentence_claims(row.response or "", self._language, splitting)) for row in self._unsplit]
            known = fixed | {key for row, claims in resplit for key, _ in _keyed(row, claims)}
            if known >= {*keys, *decided}:
                self._split(splitting)
                for key, claim in decided.items():
                    self.decide(key, claim.label, claim.labelled_by)
                return


def _keyed(row: Response, claims: Sequence[Claim]) -> Iterator[tuple[str, Claim]]:
    answer = digest([row.identity().hex(), text(row.response)]).hex()
    for at, claim in enumerate(claims):
        key = digest([answer, at, text(claim.text)]).hex()[:15]
        yield f"k{key}", claim  # a letter first, or it might become a number


def _state(claim: Claim) -> ClaimState:
    if claim.label is None:
        return "unknown" if claim.labelled_by else "open"
    return "true" if claim.label else "false"


def _sheet_line(item: KeyedClaim, is_first: bool) -> list[str]:
    key, row, claim = item
    cells = {
        "verdict": {"true": "true", "false": "false", "unknown": "?", "open": ""}[_state(claim)],
        "claim": claim.text,
        "question": row.text if is_first or len(row.text) <= _LONGEST_REPEATED_QUESTION else "",
        "read_as": "" if claim.statement == claim.text else claim.statement,
        "row": str(row.position + 1),
        "evidence": "\n\n".join(claim.evidence or ()),
        "key": key,
    }
    if is_first:
        cells |= {"response": text(row.response), "context": row.context, "reference": "\n\n".join(row.references)}
    return [cells.get(column, "") for column in _SHEET_COLUMNS]
