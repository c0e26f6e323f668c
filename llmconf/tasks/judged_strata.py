"""The strata of a calibration that rows can be judged against."""

from llmconf.core import labels_needed
from llmconf.tasks.calibrated import AnyCalibrated


class JudgedStrata:
    """The strata that have a threshold. A trivial rule cannot fail, so its rows would only hide the others' misses."""

    def __init__(self, calibrated: AnyCalibrated) -> None:
        every = calibrated.strata
        needed = labels_needed(calibrated.alpha, calibrated.delta)
        self.strata = [each for each in every if (each.law.rank <= each.law.n if each.law else each.size >= needed)]
        self.divided = any(each.name for each in every)
        self.by_truth = any(each.truth is not None for each in every)
        self._positions = {(each.group, each.truth): at for at, each in enumerate(self.strata)}

    def position_of(self, group: str | None, truth: int | None) -> int | None:
        """The place of a row's stratum in `strata`, or None if its rule is trivial or its group unseen."""
        return self._positions.get((group, truth), self._positions.get((group, None)))
