"""Scores that rows carry: from `llmconf score`, with a fingerprint, or from anywhere else."""

from collections.abc import Callable, Sequence

from llmconf.data.cells import excerpt, is_missing, structure
from llmconf.data.row_faults import RowFaults
from llmconf.data.score_lists import UNNAMED as UNNAMED
from llmconf.data.score_lists import Scores, read_score_lists
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError
from llmconf.storage.documents import as_stored, check_version
from llmconf.storage.fingerprints import Fingerprint, require_match

FORMAT_VERSION = 1
# How a review queue says whether the rows that it exports are a fair sample.
SAMPLE_FIELD, AUDIT, BIASED = "review_sample", "audit", "biased"


def has_scores(row: Row, fields: Sequence[str]) -> bool:
    return not all(map(is_missing, map(row.get, fields)))


def all_have_scores(table: Table, fields: Sequence[str]) -> bool:
    given = [map(is_missing, table.column(field)) for field in fields if table.has(field)]
    return not any(map(all, zip(*given, strict=True))) if given else not table.rows


def is_record(row: Row) -> bool:
    """Whether `llmconf score` wrote the row."""
    return not is_missing(row.get("format_version"))


def read_scores(row: Row) -> Scores:
    """One row's named lists of scores, as logarithms."""
    faults = RowFaults()
    (scores,) = read_score_lists([row.get("probs")], [row.get("logits")], faults)
    if faults.causes:
        raise InputError(faults.causes[0])
    return scores


def shared_fingerprint(table: Table, carries_scores: Callable[[Row], bool]) -> Fingerprint | None:
    """The fingerprint of the table's score records, or None if it has none. A mix is refused."""
    first: Fingerprint | None = None
    first_place = ""
    first_cell = None
    foreign_place = None
    if not table.has("format_version"):
        return None
    for at, row in enumerate(table.rows):
        if not is_record(row):
            if foreign_place is None and carries_scores(row):
                foreign_place = table.places[at]
            continue
        cell = row.get("fingerprint")
        version = structure(row["format_version"])
        if first is not None and cell == first_cell and type(version) is int and version == FORMAT_VERSION:
            continue
        place = table.places[at]
        check_version(version, FORMAT_VERSION, place)
        fingerprint = as_stored(structure(cell))
        if not isinstance(fingerprint, dict):
            raise InputError(f"{place}: this score record has lost its fingerprint. Score it again.")
        if first is None:
            first = fingerprint
            first_place = place
            first_cell = cell
        require_match(first, dict.fromkeys(first) | fingerprint, place, first_place)
    if first is not None and foreign_place:
        raise FingerprintError(
            f"{foreign_place} has scores without a fingerprint, and {first_place} has one. "
            "Scores from two sources cannot share a calibration."
        )
    return first


def refuse_biased(table: Table) -> None:
    """Refuse rows that a review queue marked as no fair sample."""
    if table.has(SAMPLE_FIELD) and BIASED in (samples := table.column(SAMPLE_FIELD)):
        place = table.places[samples.index(BIASED)]
        raise InputError(
            f"{place} is from reviewed escalations, which are harder than the rest of the traffic, so no guarantee or "
            "measurement can rest on them. Use the audits: `llmconf review QUEUE --export FILE`."
        )


def read_failures(row: Row) -> dict[str, str]:
    """Why the model gave a score record no scores for a read-out."""
    failures = structure(row["failures"]) if is_record(row) and not is_missing(row.get("failures")) else {}
    if not isinstance(failures, dict):
        raise InputError(f"failures must be a map from read-out to reason; found {excerpt(failures)}.")
    return {readout: str(reason) for readout, reason in failures.items() if reason}


def as_record(row: Row, fingerprint: Fingerprint) -> Row:
    return {"format_version": FORMAT_VERSION, **row, "fingerprint": fingerprint}
