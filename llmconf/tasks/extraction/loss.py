"""An object's loss is that too many of the fields outside `doubtful` are wrong, or their share among those."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmconf.core.risk.claims import Promise
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import is_missing, listed, structure, text
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.comparing import Node
from llmconf.tasks.extraction.paths import COMPLETE
from llmconf.tasks.extraction.rows import FormRow, Label, label_in
from llmconf.tasks.loss import LoggedLoss, Loss


class GivenObject(NamedTuple):
    """An object, the paths of all its fields, and those that were called doubtful. Its `tree` only saves work."""

    value: object
    paths: Collection[str]
    doubtful: Collection[str]
    tree: Node | None = None


def field_that_answers_for(difference: str, paths: Collection[str]) -> str:
    """A key that only the truth has falls to the field `*` or, where there is none, to the field that it lies in."""
    if difference in paths:
        return difference
    holder = "" if COMPLETE in paths else difference
    while holder and holder not in paths:
        holder = holder.rpartition(".")[0]
    return holder or COMPLETE


def require_the_truth(label: Label, place: str) -> None:
    if not label.judges_fields:
        raise InputError(
            f"{place}: it needs the right object under answer. `correct` does not say which field is wrong, and "
            "is enough only for an Escalation."
        )


def logged_labels(extractor: Extractor, table: Table) -> list[Label]:
    labels = []
    faults = []
    for row, place in zip(table.rows, table.places, strict=True):
        try:
            labels.append(label_in(row, extractor.spec.calls))
            extractor.check_truth(labels[-1].truth)
        except InputError as error:
            faults.append(Fault(place, str(error)))
    refuse(faults)
    return labels


@dataclass(frozen=True)
class ExtractionLoss(Loss[FormRow, GivenObject]):
    logged_field = "doubtful"
    drift_signal = "share of fields vouched for"

    extractor: Extractor
    promise: Promise

    def wrong(self, label: Label, given: GivenObject, place: str) -> set[str]:
        """The paths of its wrong fields, doubtful or not."""
        if given.value is None or label.correct:
            return set()
        require_the_truth(label, place)
        differences = self.extractor.differences(given.value, label.truth, place, given.tree)
        return {field_that_answers_for(difference, given.paths) for difference in differences}

    def of(self, rows: Sequence[FormRow], given: Sequence[GivenObject]) -> list[float]:
        pairs = zip(rows, given, strict=True)
        return [self.by_fields(self.wrong(row.label, own, row.place), own) for row, own in pairs]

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
        cases = zip(logged_labels(self.extractor, table), given, table.places, strict=True)
        return [LoggedLoss(self.by_fields(self.wrong(label, own, place), own)) for label, own, place in cases]

    def has_truth(self, row: Row) -> bool:
        return not all(is_missing(row.get(name)) for name in ("answer", "correct"))

    def drift_of(self, logged: Row) -> float:
        return float(logged["retention"])
