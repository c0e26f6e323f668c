"""`Escalation`: from labelled rows to a gate or a cascade."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Unpack, get_args

from llmconf.backends import Backend, Pipeline
from llmconf.core.arrays import numbers
from llmconf.core.risk.walks import Bound
from llmconf.data.drawn import Mark
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.tasks.choice import MultipleChoice
from llmconf.tasks.choice import rows as choice_rows
from llmconf.tasks.empty_messages import has_empty_message, usable_positions
from llmconf.tasks.escalation.adapter import EscalationAdapter
from llmconf.tasks.escalation.budget import GateLabelling, GatePlan, asking, dearer, plans, starting
from llmconf.tasks.escalation.budget.draw import is_a_draw, without_labels
from llmconf.tasks.escalation.budget.drawing import Traffic
from llmconf.tasks.escalation.calibrated import CalibratedEscalation
from llmconf.tasks.escalation.fit import EscalationMethod, TieredRows, fit
from llmconf.tasks.escalation.rows import FIELDS
from llmconf.tasks.escalation.tiers.sources import TierSource, adapter_of, readouts_of, task_for
from llmconf.tasks.evaluation import EscalationEvaluation
from llmconf.tasks.extraction import Extraction
from llmconf.tasks.reading import Reading, labelled_table, refuse_answer_format, table_of, with_texts_as_rows
from llmconf.tasks.sampling import Sampling
from llmconf.tasks.sampling import rows as sampling_rows
from llmconf.tasks.task import Fitted, Task

_PERSON_PER_DEAREST_TIER = 3
_ROWS_TO_TELL_BY = 200
_ANY_TIERS_FIELDS = FIELDS | choice_rows.FIELDS | sampling_rows.FIELDS


class Escalation(Task[EscalationMethod, CalibratedEscalation, EscalationEvaluation]):
    """A task that answers what it can, with at most alpha of those answers wrong, and escalates the rest.

    Args:
        task: What gives the answers: a `MultipleChoice`, `Sampling`, `Extraction`, `Pairwise` or `Rating`, or a
            `Pipeline` that returns a `Reply`. Leave it out for rows with a recorded `confidence` or `probs`. For a
            cascade, give a list of those from the cheapest, or of the names of recorded tiers.
        costs: For a cascade, the cost of a call to each tier, and then the cost of asking a person. By default a person
            costs three times as much as the dearest tier.
        depends_on: Whatever else the confidences depend on, such as {"model": "v7"}.
    """

    calibrated_type = CalibratedEscalation
    _method_type = EscalationMethod

    def __init__(
        self,
        task: TierSource | Sequence[TierSource] = None,
        *,
        costs: Sequence[float] | None = None,
        depends_on: Mapping[str, object] | None = None,
    ) -> None:
        self._sources: list[TierSource] = (
            list(task) if isinstance(task, Sequence) and not isinstance(task, str) else [task]
        )
        if any(map(callable, self._sources)):
            raise InputError("To escalate on a function of your own, wrap it: Escalation(Pipeline(function)).")
        if not self._sources or not all(isinstance(source, TierSource) for source in self._sources):
            raise InputError(f"Escalation takes a MultipleChoice, a Sampling, a list of them or nothing; got {task!r}.")
        if any(isinstance(source, str) and dearer.is_a_model(source) for source in self._sources):
            raise InputError("Escalation takes a task, not a model: Escalation(MultipleChoice(model)).")
        self._costs = _with_a_person(costs, len(self._sources))
        self._depends_on = depends_on or {}

    def calibrate(
        self,
        data: Data,
        alpha: float = 0.1,
        delta: float = 0.1,
        *,
        tries: int = 1,
        bound: Bound = "automatic",
        labelled_by: str | None = None,
        tolerance: float | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedEscalation:
        """Calibrate so that, with probability 1 - `delta`, at most `alpha` of the automatic answers are wrong.

        Where rows carry an agent's own call in `proposed`, the bound is on the calls that `Router.guard` lets proceed.
        `holdout`, `group_by`, `unit`, `merge_repeats`, `tune` and `seed` are as for `MultipleChoice.calibrate`, except
        that a cascade takes no groups and always tunes.

        Args:
            data: Labelled rows that are a random sample of the traffic. The rows that `calibrate_from` drew also do,
                and give the gate that they were labelled for.
            alpha: The share of the automatic answers that may be wrong.
            delta: The chance that an unlucky sample of labels breaks that promise.
            tries: How often in all you may calibrate as the labels grow. Fix it before the first time: each try spends
                an equal share of delta. Default: 1.
            bound: Which answers alpha is a share of. With final, it is those to all rows, where an escalated row counts
                as right, so the gate answers more. Default: automatic.
            labelled_by: The name of the stronger model that gave the labels, if one did. A wrong answer is then one
                that differs from that model's.
            tolerance: For ratings, how far from the truth an answer may be and still count as right. Default: 0.
        """
        method = EscalationMethod(
            alpha=alpha,
            delta=delta,
            tries=tries,
            bound=bound,
            labelled_by=labelled_by,
            tolerance=tolerance,
            holdout=holdout,
            group_by=group_by,
            unit=unit,
            merge_repeats=merge_repeats,
            tune=tune,
            seed=seed,
        )
        return self._calibrate(data, method, reading)

    def calibrate_from(
        self,
        traffic: Data,
        ask: Callable[[Row], object] | TierSource | Backend,
        budget: int,
        alpha: float = 0.1,
        delta: float = 0.1,
        *,
        labels: PathLike | None = None,
        pool: int | None = None,
        bound: Bound = "automatic",
        labelled_by: str | None = None,
        tolerance: float | None = None,
        unit: str | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedEscalation:
        """Make a gate from unlabelled traffic, asking only for the labels that help.

        A random part of the traffic, the pool, is set aside. Labels of other rows teach the model, or show how large
        the pool should be. Then the pool is labelled from its most confident row down, until more labels cannot help.
        `alpha`, `delta`, `bound`, `labelled_by`, `tolerance`, `unit`, `tune` and `seed` are as for `calibrate`.

        Args:
            traffic: A random sample of the rows or texts that the gate will see, with its repeats left in.
            ask: A function that takes a row and returns its right answer, or None to skip it, which counts as wrong.
                For a recorded confidence, it may return whether the recorded answer is right. It may also be a stronger
                model: a name such as "openai:NAME", a `Pipeline`, or a task with a prompt of its own. A wrong answer is
                then one that differs from that model's.
            budget: The most labels to ask for.
            labels: A .jsonl file in which each label is kept as it comes. If it exists, the labelling continues from
                it, also with a larger budget. Without one, an error or an interrupt leaves the labels in a temporary
                file, which it names. The gate's `labelled` has them too.
            pool: The number of rows in the pool. By default the first labels decide it.
        """
        table = _traffic_table(traffic, reading, self._sources[0])
        earlier = _marked_table(asking.earlier_labels(labels, traffic))
        dear = self._dearer(ask, table, seed, reading)
        if dear is not None and labelled_by is None:
            labelled_by = dearer.name_of(dear._dear_rows(_first_rows(table), seed, reading))
        method = EscalationMethod(
            alpha=alpha,
            delta=delta,
            bound=bound,
            labelled_by=labelled_by,
            tolerance=tolerance,
            unit=unit,
            tune=tune,
            seed=seed,
        )
        named = Traffic.of(table)
        labelling = starting.start(named, earlier, self._reader(reading), method, budget, pool, reading)
        asker: asking.Asker
        if dear is None:
            assert callable(ask)
            asker = asking.FunctionAsker(ask, traffic, named, reading.get("columns") or {})
        else:
            asker = dearer.ModelAsker(dear._dear_rows(labelling.table, seed, reading), method)
        with asking.keeping_labels(labels, labelling) as path:
            return asking.ask_until_done(labelling, asker, path)

    def labelling(
        self,
        traffic: Data,
        budget: int,
        alpha: float = 0.1,
        delta: float = 0.1,
        *,
        earlier: Data | None = None,
        pool: int | None = None,
        bound: Bound = "automatic",
        labelled_by: str | None = None,
        tolerance: float | None = None,
        unit: str | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> GateLabelling:
        """Start what `calibrate_from` does, for labels that come in rounds, as from a sheet or a labelling tool.

        The arguments that are not listed here are as for `calibrate_from`.

        Args:
            earlier: The `marked_rows` of a labelling of this traffic, or a file of them, to continue from.
        """
        method = EscalationMethod(
            alpha=alpha,
            delta=delta,
            bound=bound,
            labelled_by=labelled_by,
            tolerance=tolerance,
            unit=unit,
            tune=tune,
            seed=seed,
        )
        named = Traffic.of(_traffic_table(traffic, reading, self._sources[0]))
        return starting.start(named, _marked_table(earlier), self._reader(reading), method, budget, pool, reading)

    def plan(
        self,
        traffic: Data,
        budget: int | Iterable[int] = (200, 500, 1000),
        alpha: float = 0.1,
        delta: float = 0.1,
        *,
        pilot: Data | None = None,
        bound: Bound = "automatic",
        tolerance: float | None = None,
        unit: str | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> GatePlan:
        """Forecast how much of the traffic a gate will answer for a budget of labels, and the chance that it is none.

        The model runs on the pilot, and on up to 500 rows of the traffic. The arguments that are not listed here are as
        for `calibrate_from`.

        Args:
            budget: A number of labels, or several to compare.
            pilot: Labelled rows that show how often the model is wrong. By default they are the rows of the traffic
                that have a label.
        """
        method = EscalationMethod(alpha=alpha, delta=delta, bound=bound, tolerance=tolerance, unit=unit, seed=seed)
        several: list[object] = list(budget) if isinstance(budget, Iterable) and not isinstance(budget, str) else []
        budgets = sorted({starting.whole_number("budget", each) for each in several or [budget]})
        table = _traffic_table(traffic, reading, self._sources[0])
        reader = self._reader(reading)
        table = table.part(usable_positions(table, lambda part: reader(without_labels(part), seed)))
        read = reader(without_labels(table), seed)
        if pilot is None:
            labelled = table.part(plans.labelled_part(table))
        else:
            labelled = labelled_table(pilot, _ANY_TIERS_FIELDS, reading, marks=())
            read.adapter.check_source(labelled)
        cases = read.adapter.read(labelled, True, reading.get("answer_format")) if labelled.rows else []
        return plans.plan_gate(read, cases, method, budgets)

    def score(
        self, data: Data, output: PathLike | None = None, *, seed: int = 0, **reading: Unpack[Reading]
    ) -> list[Row]:
        """Run the model of its task over every row, as `MultipleChoice.score` does and with the same arguments."""
        task = self._sources[0]
        if isinstance(task, Pipeline):
            task = task_for(task, table_of(data, _ANY_TIERS_FIELDS, reading))
        if len(self._sources) > 1 or not isinstance(task, MultipleChoice | Sampling | Extraction):
            raise InputError(
                "Score records are for one model. A cascade's calls are kept in the cache as it calibrates."
            )
        return task.score(data, output, seed=seed, **reading)

    @property
    def _has_a_model(self) -> bool:
        """A calibration or a pipeline is taken to have one."""
        given = [source for source in self._sources if not isinstance(source, str | None)]
        return any(not isinstance(source, Task) or source._has_a_model for source in given)

    def _fit(self, data: Data, method: EscalationMethod, reading: Reading) -> Fitted[CalibratedEscalation]:
        if self._costs:
            method.check_for_a_cascade()
        table = labelled_table(data, _ANY_TIERS_FIELDS, reading, marks=get_args(Mark))
        if is_a_draw(table):
            return Fitted(starting.gate_of_marked(table, self._reader(reading), method, reading), [])
        read = self._read(table, method.seed, reading, labelled=True)
        refuse_answer_format(reading, read.adapter.fields)
        return fit(read, self._costs, method.for_table(table), reading)

    def _read(self, table: Table, seed: int, reading: Reading, labelled: bool) -> TieredRows:
        sources = [task_for(source, table) for source in self._sources]
        tiers = [adapter_of(source, table, seed, reading) for source in sources]
        depends_on = {name: value for tier in reversed(tiers) for name, value in tier.spec.depends_on.items()}
        adapter = EscalationAdapter(tiers, depends_on | dict(self._depends_on))
        cases = adapter.read(table, labelled, reading.get("answer_format"))
        readouts = [readouts_of(source, tiers[at], cases, at) for at, source in enumerate(sources)]
        return TieredRows(adapter, cases, readouts)

    def _reader(self, reading: Reading) -> starting.Reader:
        if self._costs:
            raise InputError(
                "A budget is spent in the order of one model's confidence, and a cascade has several. Calibrate a "
                "cascade on a random sample, or make a gate of one tier."
            )
        return lambda table, seed: self._read(table, seed, reading, labelled=False)

    def _dearer(self, ask: object, traffic: Table, seed: int, reading: Reading) -> "Escalation | None":
        """Give a task over the model that is to give the labels, or None if `ask` is a function."""
        if dearer.is_a_model(ask):
            cheap = self._reader(reading)(_first_rows(traffic), seed).adapter.tiers[0]
            return Escalation(dearer.task_over(ask, cheap))
        if ask is not None and isinstance(ask, TierSource):
            return Escalation(ask)
        if not callable(ask):
            raise InputError(f"ask must be a function of a row, a dearer model or a task over one; got {ask!r}.")
        return None

    def _dear_rows(self, table: Table, seed: int, reading: Reading) -> TieredRows:
        """Read rows for this task's model, which is to label them for another's gate."""
        is_recorded = isinstance(self._sources[0], str)
        return self._reader(reading)(table if is_recorded else dearer.without_cheap_answers(table), seed)


def _traffic_table(traffic: Data, reading: Reading, source: TierSource) -> Table:
    column = source.text_column if isinstance(source, Extraction) else "question"
    rows = with_texts_as_rows(traffic, lambda text: {column: text})
    return labelled_table(rows, _ANY_TIERS_FIELDS, reading, marks=())


def _marked_table(marked: Data | None) -> Table | None:
    return None if marked is None else labelled_table(marked, _ANY_TIERS_FIELDS, {}, marks=get_args(Mark))


def _first_rows(table: Table) -> Table:
    """Give enough of the traffic to tell how a model reads it."""
    with_a_message = (at for at, row in enumerate(table.rows) if not has_empty_message(row))
    return without_labels(table.part(list(islice(with_a_message, _ROWS_TO_TELL_BY)) or [0]))


def _with_a_person(costs: Sequence[float] | None, tiers: int) -> list[float]:
    """The cost of each tier of a cascade, then that of a person. A gate has none."""
    given: list[float] = [] if costs is None else numbers("costs", costs, 1).tolist()
    counts = (tiers, tiers + 1) if tiers > 1 else (0,)
    if len(given) not in counts or not all(0 <= cost < math.inf for cost in given):
        raise InputError(
            f"{option('costs')} is for a cascade, which needs one of 0 or more for each tier, and may have one "
            f"for a person; got {costs} for {tiers} tier(s)."
        )
    return [*given, _PERSON_PER_DEAREST_TIER * max(given)] if len(given) == tiers else given
