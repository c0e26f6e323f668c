"""An object's loss is that too many of the fields outside `doubtful` are wrong, or their share among those."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from llmconf.core.risk.claims import Promise
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import is_missing, listed, structure, text
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.paths import COMPLETE
from llmconf.tasks.extraction.rows import Form, truth_in
from llmconf.tasks.loss import LoggedLoss, Loss


class GivenObject(NamedTuple):
    """An object, the paths of all its fields, and those that were called doubtful."""

    value: object
    paths: Collection[str]
    doubtful: Collection[str]


def wrong_fields(differences: Collection[str], paths: Collection[str]) -> set[str]:
    """The fields that answer for these differences. A key that only the truth has falls to the field `*`."""
    return {path if path in paths else COMPLETE for path in differences}


def true_object(form: Form) -> JsonValue:
    if form.truth is None and not form.correct and form.offered is not None:
        raise InputError(
            f"{form.place}: it needs the right object under answer. `correct` does not say which field is wrong, and "
            "is enough only for an Escalation."
        )
    return form.truth


def logged_truths(extractor: Extractor, table: Table) -> list[JsonValue]:
    truths = []
    faults = []
    for row, place in zip(table.rows, table.places, strict=True):
        try:
            truths.append(truth_in(row, extractor.spec.calls))
            extractor.true_tree(truths[-1])
        except InputError as error:
            faults.append(Fault(place, str(error)))
    refuse(faults)
    return truths


@dataclass(frozen=True)
class ExtractionLoss(Loss[Form, GivenObject]):
    logged_field = "doubtful"
    drift_signal = "share of fields vouched for"

    extractor: Extractor
    promise: Promise

    def wrong(self, truth: JsonValue, given: GivenObject, place: str) -> set[str]:
        """Its wrong fields, doubtful or not. Without a truth, the object itself has been confirmed."""
        if given.value is None:
            return set(given.paths)
        if truth is None:
            return set()
        return wrong_fields(self.extractor.differences(given.value, truth, place), given.paths)

    def of(self, rows: Sequence[Form], given: Sequence[GivenObject]) -> list[float]:
        pairs = zip(rows, given, strict=True)
        return [self.by_fields(self.wrong(true_object(row), own, row.place), own) for row, own in pairs]

    def by_fields(self, wrong: set[str], given: GivenObject) -> float:
        missed = len(wrong.difference(given.doubtful))
        if self.promise.on_share:
            return missed / max(len(set(given.paths).difference(given.doubtful)), 1)
        return float(missed > self.promise.max_false)

    def given_in(self, logged: Row, place: str) -> GivenObject:
        confidences = structure(logged.get("confidences"))
        if not isinstance(confidences, dict) or "value" not in logged:
            raise InputError(f"{place}: a logged extraction needs its value and its confidences.")
        value = None if is_missing(logged["value"]) else structure(logged["value"])
        # A table of many rows gives each the paths of all, with no value for those that it lacks.
        paths = {path for path, confidence in confidences.items() if confidence is not None}
        return GivenObject(value, paths, set(map(text, listed(logged["doubtful"], f"{place}: doubtful"))))

    def of_log(self, table: Table, given: Sequence[GivenObject], answer_format: str | None) -> list[LoggedLoss]:
        cases = zip(logged_truths(self.extractor, table), given, table.places, strict=True)
        return [LoggedLoss(self.by_fields(self.wrong(truth, own, place), own)) for truth, own, place in cases]

    def drift_of(self, logged: Row) -> float:
        return float(logged["retention"])
