"""What `compare` returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import Literal, Self

from llmconf.core.estimates.approximate import approximate_interval
from llmconf.core.estimates.differences import difference_interval, growth_to_tell
from llmconf.core.statements import percent
from llmconf.data.tables import Row
from llmconf.evals.judged import RATE
from llmconf.evals.measures import Measure, MeasureName
from llmconf.evals.wording import change, change_between, figure
from llmconf.report.summaries import CheckStatus, markdown_summary
from llmconf.terminal import html_table, printable, text_table

Finding = Literal["better", "worse", "cannot_tell"]


@dataclass(frozen=True)
class Difference:
    """How one measure changed between two systems.

    Attributes:
        before: The measure's mean before the change.
        after: Its mean after the change.
        value: `after` less `before`.
        lower: The lower end of the confidence interval for that difference.
        upper: Its upper end.
        verdict: "better", "worse" or "cannot_tell".
        within_margin: Whether a drop as large as the margin is ruled out.
        labelled: The number of rows on which the measure is known.
        rows_needed: About how many labelled rows would, four times in five, settle what these cannot.
    """

    before: float
    after: float
    value: float
    lower: float
    upper: float
    verdict: Finding
    within_margin: bool
    labelled: int
    rows_needed: int | None
    is_rate: bool

    @classmethod
    def of(cls, measure: Measure, alpha: float, margin: float | None) -> Self:
        """Compare two systems in one measure, with an interval that misses with probability alpha."""
        before, after, scale, higher_is_better = measure
        interval = difference_interval(before, after, alpha, scale)
        sign = 1 if higher_is_better else -1
        least_gain, most_gain = sorted([sign * interval.lower, sign * interval.upper])
        verdict: Finding = "cannot_tell"
        if least_gain > 0:
            verdict = "better"
        elif most_gain < 0:
            verdict = "worse"
        within_margin = margin is not None and least_gain > -margin
        labelled = min(len(before.labels), len(after.labels))
        growth = None
        if verdict == "cannot_tell" and not within_margin:
            growth = growth_to_tell(interval, alpha)
            if margin is not None and sign * interval.value > -margin:
                growth = growth_to_tell(interval, alpha, mark=-sign * margin)
        # The paired difference is the surer figure, so the two means are set around their middle to agree with it.
        middle = sum(approximate_interval(side, alpha, scale).value for side in (before, after)) / 2
        middle = min(max(middle, scale[0] + abs(interval.value) / 2), scale[1] - abs(interval.value) / 2)
        return cls(
            before=middle - interval.value / 2,
            after=middle + interval.value / 2,
            value=interval.value,
            lower=interval.lower,
            upper=interval.upper,
            verdict=verdict,
            within_margin=within_margin,
            labelled=labelled,
            rows_needed=None if growth is None else _round_up(growth * labelled),
            is_rate=scale == RATE,
        )


@dataclass(frozen=True, repr=False, kw_only=True)
class PairedComparison:
    """How a system does after a change, against before it, on the same rows. `compare` returns one.

    Attributes:
        differences: A `Difference` for each measure, by its name.
        n: The number of rows.
        alpha: The chance that any of the intervals misses.
        margin: The fall that does not matter, if one was given.
        broken_promise: Of two calibrations, why the later one fails its own guarantee, if it does.
        overlap: Of two calibrations, how many of the rows were used to calibrate.
    """

    differences: Mapping[MeasureName, Difference]
    n: int
    alpha: float
    margin: float | None = None
    broken_promise: str | None = None
    overlap: int = 0

    @property
    def verdict(self) -> Finding:
        """It is "worse" if any measure is, "better" if one is and none is worse, and otherwise "cannot_tell"."""
        if self._measures("worse"):
            return "worse"
        return "better" if self._measures("better") else "cannot_tell"

    @property
    def status(self) -> CheckStatus:
        """The result of `llmconf compare --check`: "pass", "fail" or "cannot_tell".

        With a margin, a change passes if a fall that large is ruled out in each measure.
        """
        differences = self.differences.values()
        if self.broken_promise or any(each.verdict == "worse" and not each.within_margin for each in differences):
            return "fail"
        passes = self.verdict == "better" if self.margin is None else all(each.within_margin for each in differences)
        return "pass" if passes and not self.overlap else "cannot_tell"

    @property
    def passed(self) -> bool:
        """Whether the status is pass. A comparison that cannot tell has not passed."""
        return self.status == "pass"

    @property
    def headline(self) -> str:
        """The result in a few words."""
        if self.broken_promise:
            return "The new calibration breaks its promise"
        if self.overlap and self.status != "fail":
            return "This is no fair test"
        if self.verdict == "cannot_tell":
            return "No worse, within the margin" if self.passed else "Cannot tell which is better"
        found = f"{self.verdict.capitalize()} in {self._measures(self.verdict)}"
        if self.verdict == "worse" and (better := self._measures("better")):
            found += f", though better in {better}"
        return f"{found}, but within the margin" if self.verdict == "worse" and self.passed else found

    @property
    def explanation(self) -> str:
        """What each measure shows, and what would settle those that cannot tell."""
        sentences = [self.broken_promise] if self.broken_promise else []
        if self.overlap:
            sentences.append(f"{self.overlap:,} of these rows were used to calibrate. Compare on other rows.")
        sentences += [self._in_words(name, difference) for name, difference in self.differences.items()]
        holds = "intervals are approximate, and hold together"
        if len(self.differences) == 1:
            holds = "interval is approximate, and holds"
        sentences.append(f"The {holds} with {percent(1 - self.alpha)} confidence.")
        return " ".join(sentences)

    def to_dict(self) -> Row:
        """The result as `llmconf compare --json` prints it."""
        names = ("verdict", "status", "headline", "explanation", "n", "alpha", "margin", "broken_promise", "overlap")
        differences = {name: asdict(each) for name, each in self.differences.items()}
        return {name: getattr(self, name) for name in names} | {"differences": differences}

    def markdown(self) -> str:
        """The result as Markdown, for a pull request. It quotes no row."""
        return markdown_summary(self.status, self.headline, [self.explanation], self._table())

    def __repr__(self) -> str:
        return f"{text_table(*self._table())}\n\n{self.headline}. {printable(self.explanation)}"

    def _repr_html_(self) -> str:
        return f"{html_table(*self._table())}<p><b>{escape(self.headline)}.</b> {escape(self.explanation)}</p>"

    def _measures(self, verdict: Finding) -> str:
        """The names of the measures with this verdict, as a phrase."""
        names = [name for name, each in self.differences.items() if each.verdict == verdict]
        return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))

    def _in_words(self, name: str, difference: Difference) -> str:
        if difference.verdict != "cannot_tell":
            return f"In {name}, the change is {change(difference.value, difference.is_rate)}."
        if difference.within_margin:
            return f"In {name}, a drop as large as the margin is ruled out."
        if difference.rows_needed is None:
            return f"In {name}, these rows show no difference."
        rows = "labelled rows" if difference.labelled < self.n else "rows"
        return (
            f"To tell for {name}, it would take about {difference.rows_needed:,} {rows}, not {difference.labelled:,}."
        )

    def _table(self) -> tuple[Sequence[str], list[list[str]]]:
        rows = [
            [
                name,
                figure(each.before, each.is_rate),
                figure(each.after, each.is_rate),
                change(each.value, each.is_rate),
                change_between(each.lower, each.upper, each.is_rate),
                each.verdict.replace("_", " "),
            ]
            for name, each in self.differences.items()
        ]
        return (f"{self.n:,} rows", "before", "after", "difference", "interval", "verdict"), rows


def _round_up(count: float) -> int:
    """To two digits, since it rests on a difference that is itself unsure."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(count / step) * step)
