"""Which labelled rows calibrate, and which are held out."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self

import numpy as np

from llmconf.core import labels_needed
from llmconf.core.arrays import Ints, check_rate
from llmconf.core.partitions import Partition
from llmconf.core.randomness import check_seed
from llmconf.data.cells import column_name
from llmconf.data.columns import column_of, take, truthy, where
from llmconf.data.distinct import codes_of_values
from llmconf.data.drawn import DRAWN, marks_of
from llmconf.data.examples import Example, categories_of, have_content, kind_of
from llmconf.data.identities import identities, short_hashes
from llmconf.data.other_columns import names_in
from llmconf.data.splitting import one_of_each_shuffled
from llmconf.data.tables import Table
from llmconf.errors import InputError, option, warn
from llmconf.tasks.adapter import RowT
from llmconf.tasks.episodes import EPISODE, STEP, is_step, require_whole_episodes
from llmconf.tasks.overlap import count_repeats, data_hash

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
            raise InputError(
                f"{option('unit')} already says which rows count once. Leave out {option('merge_repeats')}."
            )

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

    kept: Sequence[RowT]
    held_out: Sequence[RowT]
    chosen: Sequence[RowT]
    unit: str | None
    episodes: bool
    merged: bool
    repeated: int
    data_hash: str | None
    other_columns: list[str]


def groups_of(rows: Sequence[Example], column: str | None) -> Partition | None:
    """Divide the rows by a column, if one is named."""
    if not column:
        return None
    names = categories_of(rows, column)
    firsts, codes = codes_of_values(names)
    distinct = Partition.of(list(take(names, firsts)), len(firsts))
    return Partition(distinct.names, distinct.codes[codes])


def unit_codes(rows: Sequence[Example], column: str | None, merged: bool) -> Ints:
    """Give a number that the rows of a unit share. A row that does not name its unit is one by itself.

    Rows with only scores are never merged, since they can be equal by chance.
    """
    own = np.arange(len(rows))
    if column:
        names = kind_of(rows).categories(rows, column)
        firsts, codes = codes_of_values(names)
        return np.where(truthy(names), firsts[codes], own)
    if merged:
        firsts, codes = codes_of_values(identities(rows))
        return np.where(have_content(rows), firsts[codes], own)
    return own


def split(rows: Sequence[RowT], examples: Sequence[RowT], method: Method, trains: bool = False) -> Split[RowT]:
    """Divide the rows at random. `examples` are the few-shot rows, which do not calibrate.

    `trains` says that the caller learns from the chosen rows. If it does not, a warning says that they are left out.
    """
    chosen, rows = _chosen_and_random(rows, trains)
    if method.group_by:
        categories_of(rows, method.group_by)
    others = column_of(rows, "columns")
    columns = names_in(others)
    episodes = method.unit is None and {EPISODE, STEP} <= columns and any(map(is_step, others))
    if episodes:
        require_whole_episodes(zip(column_of(rows, "place"), others, strict=True))
    unit = EPISODE if episodes else method.unit
    merging = bool(method.merge_repeats) and not unit
    hashes = short_hashes(rows)
    whole = data_hash(hashes)
    if examples:
        rows = _without(examples, rows, every_copy=merging)
        hashes = short_hashes(rows)
    if unit:
        categories_of(rows, unit)
    units = unit_codes(rows, unit, merging)
    shuffled = one_of_each_shuffled(units, method.seed)
    held = round((method.holdout or 0) * len(shuffled))
    if method.holdout and not 0 < held < len(shuffled):
        raise InputError(f"A holdout of {method.holdout:g} of {len(shuffled)} rows or units leaves one side empty.")
    is_held = np.isin(units, units[shuffled[:held]], kind="table")
    held_out = take(rows, np.flatnonzero(is_held))
    kept = take(rows, shuffled[held:])
    if unit or merging:
        repeated = len(rows) - len(held_out) - len(kept)
    else:
        repeated = count_repeats(where(hashes, have_content(rows) & ~is_held))
    merged = merging and len(shuffled) < len(rows)
    return Split(kept, held_out, chosen, unit, episodes, merged, repeated, whole, sorted(columns))


def _chosen_and_random(rows: Sequence[RowT], trains: bool) -> tuple[Sequence[RowT], Sequence[RowT]]:
    others = column_of(rows, "columns")
    if DRAWN not in names_in(others):
        return [], rows
    is_random = np.array(marks_of(list(others))) == "random"
    chosen = where(rows, ~is_random)
    if not chosen:
        return [], rows
    if len(chosen) == len(rows):
        raise InputError(
            f"Every row was chosen to train ({DRAWN} is 'chosen'), and a guarantee needs rows that were drawn at "
            "random. Label a random sample, and add it to these rows."
        )
    if not trains:
        warn(f"{len(chosen):,} rows were chosen to train, and nothing is trained here, so they are left out.")
    return chosen, where(rows, is_random)


def split_off_tuning(
    rows: Sequence[RowT],
    strata: Sequence[Hashable],
    needed: int,
    share: float = TUNING_SHARE,
    fewest: int = FEWEST_TUNING_ROWS,
) -> tuple[Sequence[RowT], Sequence[RowT]]:
    """The tuning rows and the calibration rows, from rows in random order.

    Tuning takes no row that a stratum needs for a finite threshold. That looks at strata alone, within which
    the guarantee is stated, so the calibration rows stay exchangeable with new ones.
    """
    wanted = min(round(share * len(rows)), MOST_TUNING_ROWS)
    left = Counter(strata)
    tunes = np.zeros(len(rows), dtype=np.bool_)
    for at, stratum in enumerate(strata[:wanted]):
        if left[stratum] != needed:
            left[stratum] -= 1
            tunes[at] = True
    if tunes.sum() < fewest:
        return [], rows
    return where(rows, tunes), where(rows, ~tunes)


def _without(examples: Sequence[RowT], rows: Sequence[RowT], every_copy: bool) -> Sequence[RowT]:
    """A row that was put in the prompt says nothing about new rows. Its repeats do, since traffic has them too."""
    shown = Counter(example.identity() for example in examples)
    is_other = np.ones(len(rows), dtype=np.bool_)
    for at, identity in enumerate(identities(rows)):
        if shown[identity]:
            is_other[at] = False
            if not every_copy:
                shown[identity] -= 1
    others = where(rows, is_other)
    if not others:
        raise InputError("Every labelled row is a few-shot example, so none is left to calibrate on.")
    if len(others) < len(rows):
        warn(f"{len(rows) - len(others)} labelled rows are few-shot examples, and are used as those alone.")
    return others
