"""A rule that keeps what it was calibrated on, and so can be set to another level."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self


class Levelled(ABC):
    """For a dataclass with the fields `alpha` and `delta`."""

    @abstractmethod
    def checked(self) -> Self:
        """Refuses a level that is out of reach, and warns of one that the rows are too few for."""

    def at(self, alpha: float | None = None, delta: float | None = None) -> Self:
        """Another level from the stored scores. What is not given stays."""
        level = {name: value for name, value in (("alpha", alpha), ("delta", delta)) if value is not None}
        return replace(self, **level).checked()  # type: ignore[type-var]
