"""What `estimate` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from html import escape

from llmconf.core.statements import percent
from llmconf.data.tables import Row
from llmconf.evals.judged import Scale
from llmconf.evals.wording import change, figure
from llmconf.storage.documents import strict
from llmconf.terminal import abridged, html_table, printable, text_table

_Table = tuple[Sequence[str], list[list[str]]]


@dataclass(frozen=True)
class JudgeFigure:
    """A judge's own mean score, and its `bias`: how far that is above the estimate.

    There is no bias for a judge that uses another scale than the labels. `failed` counts the rows without a score.
    """

    value: float
    bias: float | None
    failed: int


@dataclass(frozen=True, repr=False, kw_only=True)
class Estimate:
    """The mean that the labels would have if people labelled every row. `estimate` returns one.

    Attributes:
        value: The estimated rate or mean rating. It is NaN for a slice without a label.
        lower: The lower end of its confidence interval.
        upper: The upper end.
        n: The number of rows.
        labelled: How many of them have a label.
        labels_alone: The interval that the labels would give without the judges.
        label_worth: How many labels you would need for each one here, to be as precise without the judges.
        judges: A `JudgeFigure` for each judge, by its column.
        slices: An estimate for each value of the column `by`.
    """

    value: float
    lower: float
    upper: float
    n: int
    labelled: int
    labels_alone: tuple[float, float]
    label_worth: float
    judges: Mapping[str, JudgeFigure]
    truth: str
    alpha: float
    exact: bool
    is_rate: bool
    scale: Scale
    unit: str | None
    by: str | None = None
    slices: Mapping[str, "Estimate"] = field(default_factory=dict)

    @property
    def statement(self) -> str:
        """The result in words: what is estimated, how surely, and assuming what."""
        value, lower, upper = (figure(each, self.is_rate) for each in (self.value, self.lower, self.upper))
        surely = f"{'at least' if self.exact else 'about'} {percent(1 - self.alpha)}"
        sentences = [
            f"The {'rate' if self.is_rate else 'mean'} of {self.truth!r} is estimated at {value}. It is between "
            f"{lower} and {upper} with {surely} confidence."
        ]
        if not self.exact:
            sentences.append("That confidence is approximate: it holds in simulations, but is not proved.")
        draws = f"the values of {self.unit!r}, each of which counts once," if self.unit else "the rows"
        labels = "is 0 or 1" if self.is_rate else f"lies between {self.scale[0]:g} and {self.scale[1]:g}"
        sentences.append(
            f"This assumes that {draws} are a random sample of the traffic, each picked independently, that the "
            f"labelled ones were picked from them at random, and that every label {labels}."
        )
        if self.slices:
            sentences.append("The confidence is for each interval alone, so among many a few will miss the true value.")
        return " ".join(sentences)

    def to_dict(self) -> Row:
        """The figures as `llmconf estimate --json` prints them."""
        settings = ("statement", "truth", "alpha", "exact", "is_rate", "scale", "unit", "by")
        slices = {name: each._figures() for name, each in self.slices.items()}
        fields: Row = strict(self._figures() | {name: getattr(self, name) for name in settings} | {"slices": slices})
        return fields

    def __repr__(self) -> str:
        return "\n\n".join([printable(self.statement), *(text_table(*table) for table in self._tables())])

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.statement)}</p>" + "".join(html_table(*table) for table in self._tables())

    def _figures(self) -> Row:
        names = ("value", "lower", "upper", "n", "labelled", "labels_alone", "label_worth")
        judges = {name: asdict(judge) for name, judge in self.judges.items()}
        return {name: getattr(self, name) for name in names} | {"judges": judges}

    def _tables(self) -> list[_Table]:
        slices = [[name, *each._cells().values()] for name, each in self.slices.items()]
        shown = abridged(slices, [(-each.n,) for each in self.slices.values()], "largest")
        figures = (self.by or "", *self._cells()), [["all", *self._cells().values()], *shown]
        if not self.judges:
            return [figures]
        judges = [
            [
                name,
                figure(judge.value, self.is_rate and judge.bias is not None),
                change(judge.bias, self.is_rate),
                f"{judge.failed:,}",
            ]
            for name, judge in self.judges.items()
        ]
        return [figures, (("judge", "its own figure", "its bias", "rows without a score"), judges)]

    def _cells(self) -> dict[str, str]:
        def between(lower: float, upper: float) -> str:
            return f"{figure(lower, self.is_rate)} to {figure(upper, self.is_rate)}"

        cells = {
            "rows": f"{self.n:,}",
            "labels": f"{self.labelled:,}",
            "estimate": figure(self.value, self.is_rate),
            f"{percent(1 - self.alpha)} interval": between(self.lower, self.upper),
        }
        if self.judges:
            cells |= {"by labels alone": between(*self.labels_alone), "a label is worth": f"{self.label_worth:.1f}"}
        return cells
