"""A set misses if it holds no acceptable answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from llmconf.data.cells import is_missing, listed, text
from llmconf.data.columns import column_of, take
from llmconf.data.tables import Row, Table
from llmconf.tasks.loss import LoggedLoss, Loss
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.admission import RECORDED, Admission
from llmconf.tasks.sampling.rows import OpenQuestion, without_verdicts


@dataclass(frozen=True)
class SamplingLoss(Loss[OpenQuestion, Sequence[str]]):
    logged_field = "set"
    drift_signal = "number of draws"

    sampler: Sampler

    def of(self, rows: Sequence[OpenQuestion], given: Sequence[Sequence[str]]) -> list[float]:
        return [float(not any(verdicts)) for verdicts in self.verdicts(rows, given)]

    def verdicts(self, rows: Sequence[OpenQuestion], given: Sequence[Sequence[str]]) -> list[list[bool]]:
        """Whether each member of each set is acceptable. A text that has been judged is not judged again."""
        correct = column_of(rows, "correct")
        if not any(correct):
            return self._admission.verdicts(rows, given)
        known = list(map(_judged, column_of(rows, "samples"), correct, given))
        waiting = [at for at, own in enumerate(known) if len(own) < len(given[at])]
        unjudged = [[member for member in given[at] if member not in known[at]] for at in waiting]
        found = self._admission.verdicts(take(rows, waiting), unjudged)
        for at, members, verdicts in zip(waiting, unjudged, found, strict=True):
            known[at].update(zip(members, verdicts, strict=True))
        return [[own[member] for member in members] for own, members in zip(known, given, strict=True)]

    def given_in(self, logged: Row, place: str) -> Sequence[str]:
        return list(map(text, listed(logged["set"], f"{place}: set")))

    def of_log(self, table: Table, given: Sequence[Sequence[str]], answer_format: str | None) -> list[LoggedLoss]:
        rows = self.sampler.questions_in(table, variables=())
        self._admission.require_labels(without_verdicts(rows))
        return list(map(LoggedLoss, self.of(rows, given)))

    def has_truth(self, row: Row) -> bool:
        return not (is_missing(row.get("answer")) and is_missing(row.get("correct")))

    def is_promised(self, logged: Row) -> bool:
        return logged.get("reason") != "abstained"

    def drift_of(self, logged: Row) -> float:
        return float(logged["draws"])

    @property
    def _admission(self) -> Admission:
        """Where the verdicts were recorded, a truth that comes as an answer is matched."""
        admission = self.sampler.admission
        return self.sampler.admission_by("admit", "match", None) if admission.name == RECORDED else admission


def _judged(samples: Sequence[str], correct: Sequence[bool], texts: Sequence[str]) -> dict[str, bool]:
    """The verdicts that a row has on these texts. Of equal draws the first counts, as it does in a set."""
    judged = samples[: len(correct)]
    return {text: correct[judged.index(text)] for text in texts if text in judged}
