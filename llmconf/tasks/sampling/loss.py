"""A set misses if it holds no acceptable answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from llmconf.data.cells import is_missing, listed, text
from llmconf.data.tables import Row, Table
from llmconf.tasks.loss import LoggedLoss, Loss
from llmconf.tasks.sampling.adapter import Sampler
from llmconf.tasks.sampling.admission import RECORDED, Admission
from llmconf.tasks.sampling.rows import OpenQuestion


@dataclass(frozen=True)
class SamplingLoss(Loss[OpenQuestion, Sequence[str]]):
    logged_field = "set"
    drift_signal = "number of draws"

    sampler: Sampler

    def of(self, rows: Sequence[OpenQuestion], given: Sequence[Sequence[str]]) -> list[float]:
        return [float(not any(verdicts)) for verdicts in self.verdicts(rows, given)]

    def verdicts(self, rows: Sequence[OpenQuestion], given: Sequence[Sequence[str]]) -> list[list[bool]]:
        """Whether each member of each set is acceptable. A text that has been judged is not judged again."""
        # Reversed, so that of equal texts the first counts, as it does in a set.
        known = [dict(reversed(list(zip(row.samples, row.correct, strict=False)))) for row in rows]
        unjudged = [(at, member) for at, members in enumerate(given) for member in members if member not in known[at]]
        found = self._admission.verdicts([(rows[at], member) for at, member in unjudged])
        for (at, member), verdict in zip(unjudged, found, strict=True):
            known[at][member] = verdict
        return [[verdicts[member] for member in members] for verdicts, members in zip(known, given, strict=True)]

    def given_in(self, logged: Row, place: str) -> Sequence[str]:
        return list(map(text, listed(logged["set"], f"{place}: set")))

    def of_log(self, table: Table, given: Sequence[Sequence[str]], answer_format: str | None) -> list[LoggedLoss]:
        rows = self.sampler.questions_in(table, variables=())
        self._admission.require_labels([row for row in rows if not row.correct])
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
