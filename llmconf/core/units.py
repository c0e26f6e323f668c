"""Whether a rule on arrays saw one row of each unit, such as a patient, and so what its guarantee is about."""

from dataclasses import dataclass, field

from llmconf.core.statements import Subject
from llmconf.storage.calibrations import Calibration


@dataclass(frozen=True, eq=False, repr=False)
class RowsOrUnits(Calibration):
    """A calibration on arrays. It is `by_unit` if an estimator gave it one random row of each unit."""

    by_unit: bool = field(default=False, kw_only=True)

    @property
    def _subject(self) -> Subject:
        return Subject.per_unit("row", "unit", "units") if self.by_unit else Subject.of("row")

    def _stored_unit(self) -> dict[str, object]:
        """Nothing is stored for plain rows, so that their files keep their ids."""
        return {"by_unit": True} if self.by_unit else {}
