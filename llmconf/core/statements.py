"""A guarantee in words: the promise first, then what it rests on."""

from typing import NamedTuple

LUCK = "One calibration can do better or worse, by the luck of which rows were labelled."


class Subject(NamedTuple):
    """The words for the `new` rows that a guarantee is about, and for the `sample` that it was calibrated on."""

    new: str
    sample: str

    @classmethod
    def of(cls, row: "str | Subject") -> "Subject":
        """Make a subject from a bare noun.

        >>> Subject.of("row")
        Subject(new='new rows', sample='rows')
        """
        return row if isinstance(row, Subject) else cls(f"new {row}s", f"{row}s")

    @classmethod
    def per_unit(cls, noun: str, unit: str, units: str) -> "Subject":
        """Make the subject of a calibration on one random row of each unit, such as a user."""
        return cls(f"{noun}s (picked at random, one from each new {unit})", units)

    def only(self, clause: str) -> "Subject":
        """Narrow both to the rows that a clause such as "whose right answer is among the options" describes."""
        return Subject(f"{self.new} {clause}", f"such {self.sample}")


def sentence(event: str, row: str | Subject, alpha: float, delta: float | None, n: int, scope: str = "") -> str:
    """Word the guarantee that `event` happens for at least 1 - alpha of new rows."""
    return statement(mostly(event, row, alpha), row, delta, n, scope)


def mostly(event: str, row: str | Subject, alpha: float) -> str:
    """Word the bare claim that `event` happens for at least 1 - alpha of new rows.

    >>> mostly("the set holds the true class", "row", 0.1)
    'the set holds the true class for at least 90% of new rows'
    """
    return f"{event} for at least {percent(1 - alpha)} of {Subject.of(row).new}"


def statement(claim: str, row: str | Subject, delta: float | None, n: int, scope: str = "") -> str:
    """Word a claim about new rows, how luck bears on it, and what it assumes of the n rows that calibrated it.

    `scope` is empty, or names the parts that each have the guarantee, as ", within each group" does.
    """
    if delta is None:
        return f"On average, {claim}{scope}. {LUCK} This assumes that {random_sample(row, n)}."
    separately = f"{scope} taken alone, not for all at once" if scope else ""
    return (
        f"In the long run, {claim}{scope}. The chance that an unlucky sample of labels breaks this promise is at most "
        f"{percent(delta)} (delta){separately}. This assumes that {random_sample(row, n)}, each picked independently."
    )


def random_sample(row: str | Subject, n: int) -> str:
    """Word what nearly every guarantee assumes of the n rows that calibrated it."""
    sample = Subject.of(row).sample
    return f"the {n:,} {sample} used to calibrate are a random sample of the same traffic as the new ones"


def percent(rate: float) -> str:
    """Write a rate as a percentage, with no more digits than it needs."""
    return f"{100 * rate:.6g}%"
