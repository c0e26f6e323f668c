"""A guarantee in words."""

from typing import NamedTuple


class Subject(NamedTuple):
    """The words for what a guarantee is about, as one thing and as many."""

    one: str
    many: str

    @classmethod
    def of(cls, row: "str | Subject") -> "Subject":
        """Make a subject from a bare noun, which stands for any new one.

        >>> Subject.of("row")
        Subject(one='a new row', many='new rows')
        """
        return row if isinstance(row, Subject) else cls(f"a new {row}", f"new {row}s")


def sentence(event: str, row: str | Subject, alpha: float, delta: float | None, n: int, scope: str = "") -> str:
    """Word the guarantee that `event` happens to a new `row` at a rate of at least 1 - alpha."""
    subject = Subject.of(row)
    if delta is not None:
        return sentence_with_delta(event, subject.many, alpha, delta, n, taken_alone(scope))
    return on_average(f"For {subject.one}, {event} with probability at least {percent(1 - alpha)}{scope}", n)


def sentence_with_delta(event: str, rows: str, alpha: float, delta: float, n: int, scope: str = "") -> str:
    """Word the guarantee that, with probability 1 - delta, `event` happens to at least 1 - alpha of the `rows`."""
    return most_likely(f"{event} for at least {percent(1 - alpha)} of {rows}", delta, n, scope)


def on_average(claim: str, n: int) -> str:
    """Word a claim that holds on average over calibration sets of n rows."""
    return f"{claim}, on average over calibration sets, provided that it is exchangeable with the {n:,} used here."


def most_likely(claim: str, delta: float, n: int, scope: str = "") -> str:
    """Word a claim that holds for all but a share delta of the calibration sets of n rows."""
    return (
        f"With probability at least {percent(1 - delta)} over the calibration set{scope}, {claim}, provided that they "
        f"and the {n:,} used here are independent draws from one distribution."
    )


def taken_alone(scope: str) -> str:
    """Add to a scope such as ", within each group" that delta is spent on each part, not on all together."""
    return f"{scope} taken alone" if scope else ""


def percent(rate: float) -> str:
    """Write a rate as a percentage, with no more digits than it needs."""
    return f"{100 * rate:.6g}%"
