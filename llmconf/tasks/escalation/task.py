"""`Escalation`: from labelled rows to a gate or a cascade."""

import math
from collections.abc import Mapping, Sequence
from typing import Unpack

from llmconf.core.arrays import numbers
from llmconf.data.tables import Data, Row
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.tasks.choice import MultipleChoice
from llmconf.tasks.choice import rows as choice_rows
from llmconf.tasks.escalation.adapter import EscalationAdapter
from llmconf.tasks.escalation.calibrated import CalibratedEscalation
from llmconf.tasks.escalation.fit import EscalationMethod, fit
from llmconf.tasks.escalation.rows import FIELDS
from llmconf.tasks.escalation.tiers.sources import TierSource, adapter_of, readouts_of, task_for
from llmconf.tasks.evaluation import EscalationEvaluation
from llmconf.tasks.extraction import Extraction
from llmconf.tasks.reading import Reading, labelled_table
from llmconf.tasks.sampling import Sampling
from llmconf.tasks.sampling import rows as sampling_rows
from llmconf.tasks.task import Fitted, Task

_PERSON_PER_DEAREST_TIER = 3


class Escalation(Task[EscalationMethod, CalibratedEscalation, EscalationEvaluation]):
    """A task that answers what it can, with at most alpha of those answers wrong, and escalates the rest.

    Args:
        task: A `MultipleChoice` or a `Sampling`, or nothing for rows with a recorded `confidence` or `probs`. For a
            cascade, a list of such tasks from the cheapest, or of the names of recorded tiers.
        costs: For a cascade, the cost of a call to each tier, then that of a person: by default three times the
            dearest tier's.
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
        if not self._sources or not all(isinstance(source, TierSource) for source in self._sources):
            raise InputError(f"Escalation takes a MultipleChoice, a Sampling, a list of them or nothing; got {task!r}.")
        if any(isinstance(source, str) and source.startswith(("hf:", "openai:")) for source in self._sources):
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
        tolerance: float | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedEscalation:
        """Calibrate so that, with probability 1 - delta, at most `alpha` of the automatic answers are wrong.

        Where rows carry `proposed`, an agent's own call, the bound is on the calls that `Router.guard` lets proceed.
        `holdout`, `group_by`, `unit`, `merge_repeats`, `tune` and `seed` are as for `MultipleChoice`. A cascade takes
        no groups, and always tunes.

        Args:
            tries: How often in all you may calibrate as the labels grow, fixed before the first time. Each try spends
                an equal share of delta. Default: 1.
            tolerance: For ratings, how far from the truth an answer may be and still count as right. Default: 0.
        """
        method = EscalationMethod(
            alpha=alpha,
            delta=delta,
            tries=tries,
            tolerance=tolerance,
            holdout=holdout,
            group_by=group_by,
            unit=unit,
            merge_repeats=merge_repeats,
            tune=tune,
            seed=seed,
        )
        return self._calibrate(data, method, reading)

    def score(
        self, data: Data, output: PathLike | None = None, *, seed: int = 0, **reading: Unpack[Reading]
    ) -> list[Row]:
        """Make the score records of its task, as that task's `score` does."""
        if len(self._sources) > 1 or not isinstance(self._sources[0], MultipleChoice | Sampling | Extraction):
            raise InputError(
                "Score records are for one model. A cascade's calls are kept in the cache as it calibrates."
            )
        return self._sources[0].score(data, output, seed=seed, **reading)

    def _fit(self, data: Data, method: EscalationMethod, reading: Reading) -> Fitted[CalibratedEscalation]:
        if self._costs:
            method.check_for_a_cascade()
        table = labelled_table(data, FIELDS | choice_rows.FIELDS | sampling_rows.FIELDS, reading)
        sources = [task_for(source, table) for source in self._sources]
        tiers = [adapter_of(source, table, method.seed, reading) for source in sources]
        depends_on = {name: value for tier in reversed(tiers) for name, value in tier.spec.depends_on.items()}
        adapter = EscalationAdapter(tiers, depends_on | dict(self._depends_on))
        cases = adapter.read(table, True, reading.get("answer_format"))
        readouts = [readouts_of(source, tiers[at], cases, at) for at, source in enumerate(sources)]
        return fit(adapter, cases, readouts, self._costs, method.for_table(table), reading)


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
