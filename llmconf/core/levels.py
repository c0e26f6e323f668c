"""A rule that keeps what it was calibrated on, and so can be set to another level."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self


class Levelled(ABC):
    """A base for dataclasses with the fields `alpha` and `delta`, which can be set to another level."""

    @abstractmethod
    def checked(self) -> Self:
        """Refuse a level that is out of reach, and warn of one that the rows are too few for."""

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Return the rule at another level, from the stored scores. What is not given stays."""
        level = {name: value for name, value in (("alpha", alpha), ("delta", delta)) if value is not None}
        return replace(self, **level).checked()  # type: ignore[type-var]
