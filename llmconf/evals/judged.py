"""The rows of an estimate: a few with a label, all with the judges' scores, and how the few were drawn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from llmconf.core.arrays import Bools, Floats, Ints
from llmconf.core.estimates.samples import JudgedSample, chance_of_such_a_draw
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import category, column_name, excerpt, is_missing
from llmconf.data.drawn import require_sample
from llmconf.data.tables import Data, Table
from llmconf.errors import InputError, option, warn
from llmconf.evals.columns import read_judge, read_names, read_truth, require_column
from llmconf.tasks.episodes import EPISODE, is_step
from llmconf.tasks.reading import Reading, checked_reading, table_of

Scale = tuple[float, float]
RATE: Scale = (0.0, 1.0)
_USUAL_SCALES = (RATE, (1.0, 5.0), (0.0, 5.0), (1.0, 10.0), (0.0, 10.0), (0.0, 100.0))
LABEL_KEY = "label_key"  # on the rows that `llmconf label` drew
_LEAST_CHANCE = 1e-6
_SLICES_TESTED = 20
_SHARE_ON_SCALE = 0.9
_NOT_READ = ("answer_format", "alias_separator", "time_format")


@dataclass(frozen=True)
class JudgedColumns:
    """Which columns to read, and how. `positive` has the labels that count as 1, in lower case."""

    truth: str
    judges: Sequence[str]
    positive: frozenset[str]

    @classmethod
    def of(cls, truth: str, judges: str | Iterable[str], positive: object) -> Self:
        """Check the arguments of `estimate` or `compare`."""
        if not isinstance(truth, str):
            raise InputError(f"truth is the name of the column that holds the labels; got {excerpt(truth)}.")
        names = list(dict.fromkeys(map(column_name, as_list(judges))))
        if column_name(truth) in names:
            raise InputError(f"The column {truth!r} cannot be both the truth and a judge.")
        return cls(column_name(truth), names, frozenset(category(each).casefold() for each in as_list(positive)))


@dataclass(frozen=True)
class JudgedRows:
    """A label for each row, or NaN, and the score of each of the `judges`, or NaN."""

    name: str
    truth: Floats
    judges: Sequence[str]
    scores: Floats

    @classmethod
    def read(cls, table: Table, columns: JudgedColumns) -> Self:
        """Read the columns, and refuse rows whose marks show that their labels are no random sample."""
        require_sample(table)
        require_column(table, columns.truth, "truth")
        for judge in columns.judges:
            if not table.has(judge):
                raise InputError(f"{table.name} has no column {judge!r} for a judge. It has: {table.column_names()}.")
        truth = read_truth(table, columns.truth, columns.positive)
        labelled = ~np.isnan(truth)
        _refuse_skipped(table, columns.truth, truth)
        if not labelled.any():
            raise InputError(
                f"No row of {table.name} has a label in {columns.truth!r}, and a judge's bias cannot be told without "
                f"some. Label a random sample: `llmconf label DATA --truth {columns.truth} --budget 100 -o FILE`."
            )
        if columns.positive and not truth[labelled].any():
            warn(f"No label in {columns.truth!r} is {' or '.join(map(repr, sorted(columns.positive)))}.")
        scores = np.empty((len(truth), len(columns.judges)))
        for at, judge in enumerate(columns.judges):
            scores[:, at] = read_judge(table, judge, columns.positive)
            if np.isnan(scores[labelled, at]).all():
                raise InputError(f"The judge {judge!r} scored none of the labelled rows. Run it on those too.")
        return cls(table.name, truth, columns.judges, scores)

    def on_scale(self, scale: Scale) -> Bools:
        """Whether each judge uses the scale of the labels, but for a few scores."""
        if self._are_within(scale):
            return np.ones(len(self.judges), dtype=np.bool_)
        inside = np.count_nonzero((scale[0] <= self.scores) & (self.scores <= scale[1]), axis=0)
        return np.asarray(inside >= _SHARE_ON_SCALE * np.count_nonzero(~np.isnan(self.scores), axis=0))

    def valid_scores(self, scale: Scale) -> Floats:
        """The scores without those few, which are how a judge's failures are often written: as -1, or 0."""
        if self._are_within(scale):
            return self.scores
        outside = (self.scores < scale[0]) | (self.scores > scale[1])
        return np.where(outside & self.on_scale(scale), np.nan, self.scores)

    def _are_within(self, scale: Scale) -> bool:
        return not ((self.scores < scale[0]).any() or (self.scores > scale[1]).any())

    def require_random(self, units: Ints | None, slices: Sequence[str] = (), slice_of: Ints | None = None) -> None:
        """Refuse labelled rows that overwhelmingly differ from the others in a score, a slice or their unit's size."""
        scores = JudgedSample.of(self.truth, self.scores).scores
        others: dict[str, Ints | Bools] = {}
        if units is not None:
            others["in the size of their unit"] = np.bincount(units)[units]
        if slice_of is not None:
            for at in np.argsort(-np.bincount(slice_of), kind="stable")[:_SLICES_TESTED].tolist():
                others[f"in how many are of the slice {slices[at]!r}"] = slice_of == at
        traits = [*(f"in the scores of {judge!r}" for judge in self.judges), *others]
        if not traits:
            return
        if others:
            scores = np.vstack([scores.T, *others.values()], dtype=np.float64).T
        sample = JudgedSample.of(self.truth, scores, units)
        chance, trait = chance_of_such_a_draw(sample)
        if chance < _LEAST_CHANCE:
            together = f" If whole conversations were drawn, name their column with {option('unit')}."
            raise InputError(
                f"The {len(sample.labels):,} labelled rows of {self.name} are no random sample: they differ from the "
                f"others {traits[trait]}, by more than chance does once in a million draws. An estimate from "
                "them would be biased. Label a random sample: `llmconf label DATA --truth COLUMN --budget 100 -o FILE`."
                + (together if units is None else "")
            )


def read_rows_of(data: Data, fields: Iterable[str | None], reading: Reading) -> Table:
    """Read the data of `estimate` or `compare`, whose columns are expected to include these `fields`."""
    for name in _NOT_READ:
        if checked_reading(reading).get(name) is not None:
            raise InputError(f"{option(name)} is for the rows of a task, and has no meaning here.")
    names = {column_name(name) for name in fields if name}
    paths = {name: name for name in names if "." in name}  # such as scores.gpt, in nested rows
    table = table_of(data, names, reading | {"columns": paths | dict(reading.get("columns") or {})})
    refuse(list(table.unreadable))
    if not table.rows:
        raise InputError(f"{table.name} has no rows.")
    return table


def unit_column(table: Table, unit: str | None) -> str | None:
    """The column of units. The steps of an agent's episode belong together, whether or not that is asked for."""
    if unit is None:
        return EPISODE if is_step(table.rows[0]) else None
    require_column(table, column_name(unit), "unit")
    return column_name(unit)


def read_units(table: Table, column: str | None) -> Ints | None:
    """A number for each row's unit, if there is a column of units."""
    return None if column is None else read_names(table, column)[1]


def scale_of(truth: Floats, given: Sequence[float] | None) -> Scale:
    """The least and the greatest possible label: as given, or the first usual scale that holds them, or their range."""
    least, greatest = float(np.nanmin(truth)), float(np.nanmax(truth))
    if given is None:
        usual = (scale for scale in _USUAL_SCALES if scale[0] <= least and greatest <= scale[1])
        if least == greatest:
            return next(usual, (min(least, 0.0), max(greatest, 0.0)))
        return next(usual, (least, greatest))
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise InputError(f"scale is the least and the greatest possible label, such as (1, 5); got {excerpt(given)}.")
    if least < low or high < greatest:
        raise InputError(f"The labels run from {least:g} to {greatest:g}, outside the scale of {low:g} to {high:g}.")
    return low, high


def as_list(given: object) -> list[object]:
    """The items of an argument that takes one value or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _refuse_skipped(table: Table, column: str, truth: Floats) -> None:
    if not table.has(LABEL_KEY):
        return
    drawn = np.array([not is_missing(row.get(LABEL_KEY)) for row in table.rows])
    cause = (
        f"it was drawn for labelling (it has a {LABEL_KEY}) but has no {column}. Rows that are skipped tend to be the "
        "hard ones, so the others are no random sample. Label it."
    )
    refuse([Fault(table.places[at], cause) for at in np.flatnonzero(drawn & np.isnan(truth)).tolist()])
    if drawn.any() and (others := np.count_nonzero(~drawn & ~np.isnan(truth))):
        warn(f"{others:,} labels of {table.name} were not drawn by `llmconf label`. They too must be a random sample.")
