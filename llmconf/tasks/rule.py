"""What every task needs of the core's rules."""

from collections.abc import Sequence
from typing import Protocol, Self

from llmconf.core.strata import Stratum


class Rule(Protocol):
    """A calibrated rule, which keeps what it was calibrated on."""

    @property
    def alpha(self) -> float: ...

    @property
    def delta(self) -> float | None: ...

    @property
    def strata(self) -> Sequence[Stratum]:
        """The parts of the traffic that each have a guarantee of their own."""

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """The rule for another level. What is not given stays."""
