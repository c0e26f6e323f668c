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
    """A calibration that learns from each outcome, and so keeps its long-run miss rate even when the data drifts.

    It issues an interval or a set for each forecast. Outcomes may come late and in any order. The state is in memory,
    and `OnlineFile` keeps one in a file.

    Args:
        alpha: The share of the outcomes to miss in the long run.
        method: "aci" (adaptive conformal inference) widens after each miss and narrows after each hit. "adaptive" does
            the same, and also follows the recent bias and size of the errors; for sets it is "aci". "tracker" moves the
            threshold itself.
        step: How far one outcome moves the rule. Default: 0.005, or 0.2 for the tracker. It shrinks once more than 20
            outcomes have been outstanding together, or 10 for the tracker.
        window: The recent outcomes that the threshold is taken from: a count, or a duration such as "90d".
        by: The columns whose every value gets a state of its own, as `horizon` always does.
        bounds: The least and the greatest possible outcome, with None for an open end.
        max_width: A cap on the published width. The guarantee is then only for the interval before that cut.
        isotonic: A curve from `core.fit_isotonic` that corrects each forecast, or True to fit one on the first half of
            the history.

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

    @property
    def guarantee(self) -> str:
        """The sentence that says what is guaranteed."""
        return self._state.guarantee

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
