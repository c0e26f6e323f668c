"""Which labelled rows calibrate, and which are held out."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self

from llmconf.core import labels_needed
from llmconf.core.arrays import check_rate
from llmconf.core.randomness import check_seed
from llmconf.data.cells import column_name
from llmconf.data.drawn import DRAWN, marks_of
from llmconf.data.examples import Example
from llmconf.data.splitting import shuffled_units
from llmconf.data.tables import Table
from llmconf.errors import InputError, option, warn
from llmconf.tasks.adapter import RowT
from llmconf.tasks.episodes import EPISODE, is_step, require_whole_episodes
from llmconf.tasks.overlap import data_hash

TUNING_SHARE = 0.3
FEWEST_TUNING_ROWS = 45
MOST_TUNING_ROWS = 1500


@dataclass(kw_only=True)
class Method:
    """The arguments that `calibrate` takes for every task, checked."""

    alpha: float
    delta: float | None = None
    holdout: float | None = None
    group_by: str | None = None
    unit: str | None = None
    merge_repeats: bool | None = None
    tune: bool = True
    seed: int = 0
    sweeps: bool = False  # whether the calibration is to be tried at other levels than alpha

    def __post_init__(self) -> None:
        self.needed = labels_needed(self.alpha, self.delta)
        self.seed = check_seed(self.seed)
        self.holdout = check_rate("holdout", self.holdout) if self.holdout else None
        self.group_by = self.group_by and column_name(self.group_by)
        self.unit = self.unit and column_name(self.unit)
        if "answer" in (self.group_by, self.unit):
            raise InputError("A new row's answer is unknown, so it can be neither a group nor a unit.")
        if self.unit and self.merge_repeats:
            raise InputError(f"{option('unit')} already says which rows count once. Leave out merge_repeats.")

    def for_table(self, table: Table) -> Self:
        """Equal rows of a benchmark are copies. In traffic they are data, so nothing else is merged unasked."""
        merges = table.benchmark and self.merge_repeats is None and not self.unit
        return replace(self, merge_repeats=True) if merges else self


@dataclass(frozen=True)
class Split(Generic[RowT]):
    """The labelled rows, divided.

    kept      the rows to calibrate on, in random order: all that are not held out, or one random row of each unit
    chosen    the rows that were not drawn at random, and so may only train; they are neither kept nor held out
    unit      the column whose values count once each
    episodes  whether that unit comes from the rows' being the steps of episodes
    merged    whether rows that ask the same were counted once
    repeated  how many of the rows that are not held out repeat a unit or, without one, a question
    """

    kept: list[RowT]
    held_out: list[RowT]
    chosen: list[RowT]
    unit: str | None
    episodes: bool
    merged: bool
    repeated: int
    data_hash: str | None
    other_columns: list[str]


def unit_of(row: Example, column: str | None, merged: bool) -> Hashable:
    """Rows with only scores are never merged, since they can be equal by chance."""
    if column:
        return row.category(column)
    return row.identity() if merged and row.has_content else row.place


def split(rows: Sequence[RowT], examples: Sequence[RowT], method: Method, trains: bool = False) -> Split[RowT]:
    """Divide the rows at random. `examples` are the few-shot rows, which do not calibrate.

    `trains` says that the caller learns from the chosen rows. If it does not, a warning says that they are left out.
    """
    chosen, rows = _chosen_and_random(rows, trains)
    if method.group_by:
        for row in rows:
            row.category(method.group_by)
    episodes = method.unit is None and any(is_step(row.columns) for row in rows)
    if episodes:
        require_whole_episodes((row.place, row.columns) for row in rows)
    unit = EPISODE if episodes else method.unit
    merging = bool(method.merge_repeats) and not unit
    whole = data_hash([row.short_hash() for row in rows])
    columns = sorted({name for row in rows for name in row.columns})
    rows = _without(examples, rows, every_copy=merging)
    units = shuffled_units([unit_of(row, unit, merging) for row in rows], method.seed)
    held = round((method.holdout or 0) * len(units))
    if method.holdout and not 0 < held < len(units):
        raise InputError(f"A holdout of {method.holdout:g} of {len(units)} rows or units leaves one side empty.")
    held_out = [rows[at] for at in sorted(at for members in units[:held] for at in members)]
    kept = [rows[members[0]] for members in units[held:]]
    if unit or merging:
        repeated = len(rows) - len(held_out) - len(kept)
    else:
        asked = [row.short_hash() for row in kept if row.has_content]
        repeated = len(asked) - len(set(asked))
    merged = merging and len(units) < len(rows)
    return Split(kept, held_out, chosen, unit, episodes, merged, repeated, whole, columns)


def _chosen_and_random(rows: Sequence[RowT], trains: bool) -> tuple[list[RowT], Sequence[RowT]]:
    marks = marks_of([row.columns for row in rows])
    chosen = [row for row, mark in zip(rows, marks, strict=True) if mark != "random"]
    if not chosen:
        return [], rows
    if len(chosen) == len(rows):
        raise InputError(
            f"Every row was chosen to train ({DRAWN} is 'chosen'), and a guarantee needs rows that were drawn at "
            "random. Label a random sample, and add it to these rows."
        )
    if not trains:
        warn(f"{len(chosen):,} rows were chosen to train, and nothing is trained here, so they are left out.")
    return chosen, [row for row, mark in zip(rows, marks, strict=True) if mark == "random"]


def split_off_tuning(
    rows: Sequence[RowT],
    strata: Sequence[Hashable],
    needed: int,
    share: float = TUNING_SHARE,
    fewest: int = FEWEST_TUNING_ROWS,
) -> tuple[list[RowT], list[RowT]]:
    """The tuning rows and the calibration rows, from rows in random order.

    Tuning takes no row that a stratum needs for a finite threshold. That looks at strata alone, within which
    the guarantee is stated, so the calibration rows stay exchangeable with new ones.
    """
    wanted = min(round(share * len(rows)), MOST_TUNING_ROWS)
    left = Counter(strata)
    taken = set()
    for at, stratum in enumerate(strata[:wanted]):
        if left[stratum] != needed:
            left[stratum] -= 1
            taken.add(at)
    if len(taken) < fewest:
        taken.clear()
    return [rows[at] for at in sorted(taken)], [row for at, row in enumerate(rows) if at not in taken]


def _without(examples: Sequence[RowT], rows: Sequence[RowT], every_copy: bool) -> Sequence[RowT]:
    """A row that was put in the prompt says nothing about new rows. Its repeats do, since traffic has them too."""
    if not examples:
        return rows
    shown, others = Counter(example.identity() for example in examples), []
    for row in rows:
        identity = row.identity()
        if not shown[identity]:
            others.append(row)
        elif not every_copy:
            shown[identity] -= 1
    if not others:
        raise InputError("Every labelled row is a few-shot example, so none is left to calibrate on.")
    if len(others) < len(rows):
        warn(f"{len(rows) - len(others)} labelled rows are few-shot examples, and are used as those alone.")
    return others
