"""`Online`: intervals or option sets that keep their long-run coverage while the data drifts."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Self, Unpack

from llmconf.core.sets.probabilities import Isotonic
from llmconf.data.tables import Data
from llmconf.online import replays
from llmconf.online.calibrators import OnlineCalibrator
from llmconf.online.settings import Method, Settings
from llmconf.online.state import OnlineState
from llmconf.online.statuses import Status
from llmconf.online.steps import FIELDS
from llmconf.storage.documents import Document
from llmconf.tasks.reading import Reading, table_of


class Online(OnlineCalibrator):
    """A calibration that issues an interval or a set for each forecast, and learns from each outcome.

    Outcomes may come late and in any order. The state is in memory; `OnlineFile` keeps one in a file.

    alpha      the share of outcomes to miss in the long run
    method     "adaptive", the default: ACI on residuals that are recentred and rescaled by recent ones; "aci"; or
               "tracker". For option sets, adaptive is aci
    step       how far one outcome moves the rule: 0.005, or 0.2 for the tracker. Once B outcomes have been outstanding
               together, each takes 20 / B of it if that is less; for the tracker 10 / B
    window     the outcomes that ACI takes its threshold from: a count, or a duration such as "90d"
    by         in tables, the columns whose every value gets a state of its own, as `horizon` always does
    bounds     the least and greatest possible outcome; None for an open end
    max_width  a cap on the published width, which voids the guarantee for what is published
    isotonic   a `core.fit_isotonic` to pass forecasts through, or True to fit one on the first half of the history

    >>> online = Online(alpha=0.1)
    >>> online.update(online.predict(20.0).id, 21.5)
    True
    """

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        method: Method = "adaptive",
        step: float | None = None,
        window: int | str = 365,
        by: str | Sequence[str] | None = None,
        bounds: Sequence[float | None] | None = None,
        max_width: float | None = None,
        isotonic: Isotonic | bool = False,
    ) -> None:
        curve = isotonic.curves[0] if isinstance(isotonic, Isotonic) else None
        settings = Settings.checked(alpha, method, step, window, by, bounds, max_width, curve)
        self._state = OnlineState(settings, needs_curve=isotonic is True)

    def warm_up(self, history: Data, **reading: Unpack[Reading]) -> Self:
        """Replay past rows of `prediction` and `y`, or of `probs` and `answer`, and return this calibration.

        The rows of a state that share a time are judged together. The coverage in `status` counts from after them.
        """
        table = table_of(history, FIELDS, reading)
        replays.warm_up(self._state, replays.read_history(self._state, table, reading.get("answer_format")))
        return self

    def status(self) -> Status:
        """The figures for a health check. With several states they are totals, and `states` has those of each."""
        return self._state.status()

    def to_dict(self) -> dict[str, object]:
        """The whole state as plain values, which `from_dict` takes back."""
        return self._state.to_dict()

    @classmethod
    def from_dict(cls, stored: Document) -> Self:
        """The calibration that `to_dict` described."""
        online = cls()
        online._state = OnlineState.from_dict(stored)
        return online

    def __copy__(self) -> Self:
        """A copy goes on by itself."""
        return deepcopy(self)

    def _state_to_change(self) -> AbstractContextManager[OnlineState]:
        return nullcontext(self._state)


def state_of(online: Online) -> OnlineState:
    """The state behind a calibration, for the other modules of this folder."""
    return online._state
