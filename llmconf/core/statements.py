"""A guarantee in words."""

from typing import NamedTuple


class Subject(NamedTuple):
    """What a guarantee is about, as one thing and as many."""

    one: str
    many: str

    @classmethod
    def of(cls, row: "str | Subject") -> "Subject":
        """A bare noun stands for any new one.

        >>> Subject.of("row")
        Subject(one='a new row', many='new rows')
        """
        return row if isinstance(row, Subject) else cls(f"a new {row}", f"new {row}s")


def sentence(event: str, row: str | Subject, alpha: float, delta: float | None, n: int, scope: str = "") -> str:
    """The guarantee that `event` happens to a new `row` at a rate of at least 1 - alpha."""
    subject = Subject.of(row)
    if delta is not None:
        return sentence_with_delta(event, subject.many, alpha, delta, n, scope and f"{scope} taken alone")
    return on_average(f"For {subject.one}, {event} with probability at least {percent(1 - alpha)}{scope}", n)


def sentence_with_delta(event: str, rows: str, alpha: float, delta: float, n: int, scope: str = "") -> str:
    return most_likely(f"{event} for at least {percent(1 - alpha)} of {rows}", delta, n, scope)


def on_average(claim: str, n: int) -> str:
    return f"{claim}, on average over calibration sets, provided that it is exchangeable with the {n:,} used here."


def most_likely(claim: str, delta: float, n: int, scope: str = "") -> str:
    return (
        f"With probability at least {percent(1 - delta)} over the calibration set{scope}, {claim}, provided that they "
        f"and the {n:,} used here are independent draws from one distribution."
    )


def percent(rate: float) -> str:
    return f"{100 * rate:.6g}%"
