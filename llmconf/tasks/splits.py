"""Which labelled rows calibrate, and which are held out."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from llmconf.adapters.scorer import Item
from llmconf.core import labels_needed
from llmconf.core.arrays import check_rate
from llmconf.core.randomness import check_seed
from llmconf.data.cells import column_name
from llmconf.data.examples import Example
from llmconf.data.splitting import shuffled_units
from llmconf.errors import InputError, option, warn
from llmconf.tasks.episodes import is_step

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
    seed: int = 0

    def __post_init__(self) -> None:
        self.needed = labels_needed(self.alpha, self.delta)
        self.seed = check_seed(self.seed)
        self.holdout = check_rate("holdout", self.holdout) if self.holdout else None
        self.group_by = self.group_by and column_name(self.group_by)
        self.unit = self.unit and column_name(self.unit)
        if "answer" in (self.group_by, self.unit):
            raise InputError(f"A new row's answer is unknown. For a threshold per label, use {option('per_class')}.")


def in_episodes(rows: Sequence[Example], method: Method) -> bool:
    """Whether the rows are the steps of an agent's episodes, and no other unit is named."""
    return method.unit is None and any(is_step(row.columns) for row in rows)


def split(rows: Sequence[Item], examples: Sequence[Item], method: Method) -> tuple[list[Item], list[Item], int]:
    """One random row of each unit that stays, in random order; all the rows of the held-out units; and how many
    rows repeat a unit that stays."""
    if method.group_by:
        for row in rows:
            row.category(method.group_by)
    rows = _without(examples, rows)
    units = shuffled_units([row.category(method.unit) if method.unit else row.place for row in rows], method.seed)
    held = round((method.holdout or 0) * len(units))
    if method.holdout and not 0 < held < len(units):
        raise InputError(f"A holdout of {method.holdout:g} of {len(units)} distinct rows leaves one side empty.")
    held_out = [rows[at] for at in sorted(at for members in units[:held] for at in members)]
    distinct = [rows[members[0]] for members in units[held:]]
    return distinct, held_out, len(rows) - len(held_out) - len(distinct)


def split_off_tuning(
    rows: Sequence[Item],
    strata: Sequence[Hashable],
    needed: int,
    share: float = TUNING_SHARE,
    fewest: int = FEWEST_TUNING_ROWS,
) -> tuple[list[Item], list[Item]]:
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


def _without(examples: Sequence[Item], rows: Sequence[Item]) -> Sequence[Item]:
    """A row whose answer stands in the prompt says nothing about new rows."""
    if not examples:
        return rows
    shown = {example.identity() for example in examples}
    others = [row for row in rows if row.identity() not in shown]
    if not others:
        raise InputError("Every labelled row is a few-shot example, so none is left to calibrate on.")
    if len(others) < len(rows):
        warn(f"{len(rows) - len(others)} labelled rows are few-shot examples, and are used as those alone.")
    return others
