"""Starting a labelling from traffic, continuing one, and making its gate again from the marked rows."""

from collections.abc import Callable
from functools import partial
from numbers import Integral

from llmconf.data.tables import Table
from llmconf.errors import InputError, option
from llmconf.tasks.empty_messages import usable_positions
from llmconf.tasks.escalation.budget.draw import Draw
from llmconf.tasks.escalation.budget.drawing import Traffic, draw_from
from llmconf.tasks.escalation.budget.labelling import GateLabelling
from llmconf.tasks.escalation.calibrated import CalibratedEscalation
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows
from llmconf.tasks.reading import Reading

# Reads unlabelled rows as a gate's tier does, given the seed.
Reader = Callable[[Table, int], TieredRows]
_FIXED = ("alpha", "delta", "bound", "tolerance", "labelled_by", "seed", "unit")
# What the marked rows decide where a call leaves it at its default.
_TAKEN_FROM_THE_ROWS = {"bound": "automatic", "tolerance": None, "labelled_by": None, "seed": 0, "unit": None}
_NOT_FOR_A_POOL = {"holdout": None, "group_by": None, "merge_repeats": None, "tries": 1}


def whole_number(name: str, count: object) -> int:
    """Return a count of rows or labels, if it is a whole number from 1."""
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"{name} must be a whole number, 1 or more; got {count!r}.")
    return int(count)


def start(
    traffic: Traffic,
    earlier: Table | None,
    read: Reader,
    method: EscalationMethod,
    budget: int,
    pool: int | None,
    reading: Reading,
) -> GateLabelling:
    """Draw rows from the traffic, or continue with the marked rows of an `earlier` run on it."""
    budget = whole_number("budget", budget)
    pool = None if pool is None else whole_number("pool", pool)
    if earlier is None:
        table, keys = traffic.enough_for(budget, pool, method)
        usable = usable_positions(table, partial(_read_with, read, method.seed))
        table, keys = table.part(usable), [keys[at] for at in usable]
        draw = draw_from(table, keys, read(table, method.seed), method, budget, pool, reading)
    else:
        draw = _continued(earlier, method, reading)
        known = set(traffic.keys)
        if stranger := next((row for row in draw.rows if row.key not in known), None):
            raise InputError(
                f"{stranger.place} is no row of {traffic.given.name}, so these labels are for other traffic. Give the "
                "traffic that they were drawn from, or keep the new labels in another file."
            )
        if pool is not None and not (draw.settings.fixed and pool == len(draw.positions("pool"))):
            raise InputError(f"{earlier.name} already has its pool. Leave out {option('pool')}.")
    return GateLabelling(draw, partial(_read_with, read, draw.settings.seed), budget)


def gate_of_marked(table: Table, read: Reader, method: EscalationMethod, reading: Reading) -> CalibratedEscalation:
    """Make the gate that a marked file was labelled for."""
    if unfit := next((name for name, usual in _NOT_FOR_A_POOL.items() if getattr(method, name) != usual), None):
        raise InputError(
            f"{table.name} was labelled from its most confident rows down, so it is no random sample: it serves one "
            f"gate at one alpha, without {option(unfit)} and without a sweep. For those, label a random sample."
        )
    draw = _continued(table, method, reading)
    if draw.settings.training and not method.tune:
        raise InputError(
            f"The pool of {table.name} was labelled for a model that learnt from labels, so leave out --no-tune "
            "(tune= in Python)."
        )
    spent = sum(row.label is not None for row in draw.rows)
    return GateLabelling(draw, partial(_read_with, read, draw.settings.seed), spent).calibration()


def _read_with(read: Reader, seed: int, table: Table) -> TieredRows:
    return read(table, seed)


def _continued(table: Table, method: EscalationMethod, reading: Reading) -> Draw:
    draw = Draw.read(table)
    for name in _FIXED:
        given = getattr(method, name)
        fixed = getattr(draw.settings, name)
        if given != fixed and (name, given) not in _TAKEN_FROM_THE_ROWS.items():
            remedy = f"Leave out {option(name)}" if fixed is None else f"Give {fixed!r} as {option(name)}"
            raise InputError(
                f"{table.name} was labelled for a gate whose {name} is {fixed!r}, and serves none with {given!r}. "
                f"{remedy}, or label other traffic into a new file."
            )
    if answer_format := reading.get("answer_format"):
        draw.settle(answer_format=answer_format)
    return draw
