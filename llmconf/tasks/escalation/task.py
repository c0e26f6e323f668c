"""`Escalation`: from labelled rows to a gate or a cascade."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from llmconf.backends import JOB
from llmconf.core.arrays import Ints, numbers
from llmconf.core.partitions import Partition
from llmconf.core.ranks import labels_needed
from llmconf.core.risk.cascades import Cascade, Trials
from llmconf.core.risk.gates import Gate, check_tries
from llmconf.data.recorded import has_scores
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option, warn
from llmconf.storage.files import PathLike
from llmconf.tasks.adapter import Scorer
from llmconf.tasks.choice import CalibratedChoice, MultipleChoice
from llmconf.tasks.choice import rows as questions
from llmconf.tasks.choice.adapter import OptionScorer
from llmconf.tasks.choice.layout import AnswerPositions
from llmconf.tasks.escalation import rows as confidences
from llmconf.tasks.escalation.adapter import Case, CaseReader
from llmconf.tasks.escalation.calibrated import CalibratedEscalation
from llmconf.tasks.escalation.proposals import carry_proposals, held_to
from llmconf.tasks.escalation.tiers import ChoiceTier, ConfidenceReader, Opinion, RecordedTier, SamplingTier, Tier
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading, labelled_table
from llmconf.tasks.sampling import CalibratedSampling, Sampling
from llmconf.tasks.sampling import rows as sampled
from llmconf.tasks.sampling.adapter import Drawer
from llmconf.tasks.splits import Method, split, split_off_tuning
from llmconf.tasks.task import Task

Source = MultipleChoice | Sampling | CalibratedChoice | CalibratedSampling | str | None
_FEWEST_FOR_A_CASCADE = 10
_PERSON_PER_DEAREST_TIER = 3


@dataclass(kw_only=True)
class EscalationMethod(Method):
    tries: int = 1

    def __post_init__(self) -> None:
        self.delta = 0.1 if self.delta is None else self.delta
        super().__post_init__()
        self.needed = labels_needed(self.alpha, self.delta / check_tries(self.tries))


class Escalation(Task[Case, CalibratedEscalation]):
    """Answers what it can, so that at most alpha of the automatic answers are wrong, and escalates the rest.

    task   a `MultipleChoice` or a `Sampling`; nothing for rows with a recorded `confidence` or `probs`; or, for a
           cascade, a list of such tasks from the cheapest, or of the names of recorded tiers
    costs  for a cascade, that of a call to each tier, then of a person: by default three times the dearest tier's
    """

    _method_type = EscalationMethod
    _sweep_alphas = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)

    def __init__(self, task: Source | Sequence[Source] = None, *, costs: Sequence[float] | None = None) -> None:
        self._sources: list[Any] = list(task) if isinstance(task, list | tuple) else [task]
        if not self._sources or not all(isinstance(source, Source) for source in self._sources):
            raise InputError(f"Escalation takes a MultipleChoice, a Sampling, a list of them or nothing; got {task!r}.")
        if any(isinstance(source, str) and source.startswith(("hf:", "openai:")) for source in self._sources):
            raise InputError("Escalation takes a task, not a model: Escalation(MultipleChoice(model)).")
        tiers = len(self._sources)
        self._costs: list[float] = [] if costs is None else numbers("costs", costs, 1).tolist()
        if len(self._costs) not in ((tiers, tiers + 1) if tiers > 1 else (0,)) or not all(
            0 <= c < math.inf for c in self._costs
        ):
            raise InputError(
                f"{option('costs')} is for a cascade, which needs one of 0 or more for each tier, and may have one "
                f"for a person; got {costs} for {tiers} tier(s)."
            )
        if len(self._costs) == tiers:
            self._costs.append(_PERSON_PER_DEAREST_TIER * max(self._costs))

    def calibrate(
        self,
        data: Any,
        alpha: float = 0.1,
        delta: float = 0.1,
        *,
        tries: int = 1,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedEscalation:
        """Calibrate so that, with probability 1 - delta, at most `alpha` of the automatic answers are wrong.

        Where rows carry `proposed`, an agent's own call, the bound is on the calls that `Router.guard` lets proceed.

        tries    how often in all you may calibrate as the labels grow, fixed before the first time; each spends
                 an equal share of delta
        holdout, group_by, unit, merge_repeats, seed    as for `MultipleChoice`; a cascade takes no groups
        """
        common: dict[str, Any] = {"holdout": holdout, "delta": delta, "group_by": group_by, "unit": unit, "seed": seed}
        common["merge_repeats"] = merge_repeats
        return self._calibrate(data, EscalationMethod(alpha=alpha, tries=tries, **common), reading)

    def score(self, data: Any, output: PathLike | None = None, **arguments: Any) -> list[Row]:
        """The score records of its task."""
        if len(self._sources) > 1 or not isinstance(self._sources[0], MultipleChoice | Sampling):
            raise InputError(
                "Score records are for one model. A cascade's calls are kept in the cache as it calibrates."
            )
        return self._sources[0].score(data, output, **arguments)

    def _read_and_fit(self, data: Any, method: Any, reading: Reading) -> tuple[CalibratedEscalation, list[Case]]:
        table = labelled_table(data, confidences.FIELDS | questions.FIELDS | sampled.FIELDS, reading)
        cascade, sources = len(self._sources) > 1, [_task_for(source, table) for source in self._sources]
        if cascade and method.group_by:
            raise InputError("A cascade has one bound for all rows. For groups, calibrate one for each.")
        reader = CaseReader([_scorer_of(source, table, method.seed, reading) for source in sources])
        cases = reader.read(table, True, reading.get("answer_format"))
        parts = split(cases, reader.examples, method.for_table(table))
        guards = carry_proposals(cases)

        readouts = [_readouts(source, reader, tier, cases) for tier, source in enumerate(sources)]
        strata = [case.category(method.group_by) if method.group_by else "" for case in parts.kept]
        tuning, rows = list[Case](), parts.kept
        if cascade:
            tuning, rows = split_off_tuning(parts.kept, strata, method.needed, fewest=_FEWEST_FOR_A_CASCADE)
        elif _can_learn(reader.scorers[0], readouts[0]):
            tuning, rows = split_off_tuning(parts.kept, strata, method.needed)
        tiers = [
            _tier(scorer, readouts[at], _views(tuning, at), _views(rows, at), method.alpha, method.seed)
            for at, scorer in enumerate(reader.scorers)
        ]

        opinions = _opinions(tiers, rows, guards)
        failed = Counter(next(filter(None, (each.failure for each in own)), "") for own in zip(*opinions, strict=True))
        del failed[""]
        if failed:
            warn(f"A model failed on {failed.total():,} of {len(rows):,} rows ({', '.join(failed)}). It answers none.")
        trials = _trials(opinions)
        groups = Partition.of([row.category(method.group_by) for row in rows], len(rows)) if method.group_by else None
        resample, layout = _for_shuffled_options(reader, cases, rows, method)
        level = method.alpha, method.delta
        rule: Gate | Cascade
        if cascade:
            rule = Cascade(
                _trials(_opinions(tiers, tuning, guards)), trials, self._costs, *level, method.tries, resample
            )
        else:
            rule = Gate(trials.confidences[0], trials.wrong[0], *level, method.seed, groups, method.tries, resample)
        calibrated = CalibratedEscalation(
            scorer=reader,
            tiers=tiers,
            rule=rule.checked(),
            guards=guards,
            layout=layout,
            seed=method.seed,
            provenance=Provenance.of(method, reading, parts, dict(failed), rows, tuning),
        )
        return calibrated, parts.held_out


def _for_shuffled_options(
    reader: CaseReader, cases: Sequence[Case], rows: Sequence[Case], method: EscalationMethod
) -> tuple[Ints | None, str | None]:
    """Where recorded answers favour a position: those of `rows` that are a sample of shuffled questions or, if there
    can be none, the layout that the guarantee is confined to."""
    for tier, scorer in enumerate(reader.scorers):
        if isinstance(scorer, OptionScorer) and (skew := AnswerPositions.if_skewed(scorer, _views(cases, tier))):
            if skew.show_every_position(method.needed):
                return skew.even_sample(_views(rows, tier), method.seed), None
            return None, skew.confine()
    return None, None


def _task_for(source: Any, table: Table) -> Any:
    """Where no task is given, the rows say what they have recorded."""
    if not isinstance(source, str | None) or any(name.startswith("confidence") for name in table.rows[0]):
        return source
    if any(has_scores(row, questions.SCORE_FIELDS) for row in table.rows):
        return MultipleChoice(readouts=None if source is None else [source])
    return Sampling() if table.has("samples") and source is None else source


def _scorer_of(source: Any, table: Table, seed: int, reading: Reading) -> Scorer[Any]:
    if isinstance(source, str | None):
        return ConfidenceReader({"task": "confidence", "model": None, "name": source, "depends_on": {}})
    if isinstance(source, MultipleChoice | Sampling):
        return source.scorer_for(table, seed, reading)
    source.scorer.check_source(table)
    return source.scorer  # type: ignore[no-any-return]


def _readouts(source: Any, reader: CaseReader, tier: int, cases: Sequence[Case]) -> list[str]:
    if isinstance(source, MultipleChoice):
        return source.sources(reader.scorers[tier], _views(cases, tier))
    # What a calibrated task learnt is learnt anew, since it may have seen these very rows.
    return MultipleChoice().sources(source.scorer, _views(cases, tier)) if isinstance(source, CalibratedChoice) else []


def _can_learn(scorer: Scorer[Any], readouts: Sequence[str]) -> bool:
    """One list of probabilities alone is already in the order that matters, so all the labels go to the gate."""
    return len(readouts) > 1 or bool(readouts and scorer.live and ("text" in readouts or scorer.fingerprint["labels"]))


def _tier(
    scorer: Scorer[Any], readouts: Sequence[str], tuning: list[Any], rows: list[Any], alpha: float, seed: int
) -> Tier:
    if isinstance(scorer, OptionScorer):
        return ChoiceTier.learn(scorer, readouts, tuning, rows, alpha, seed)
    return SamplingTier(scorer) if isinstance(scorer, Drawer) else RecordedTier(scorer)


def _views(cases: Sequence[Case], tier: int) -> list[Any]:
    return [case.views[tier] for case in cases]


def _opinions(tiers: Sequence[Tier], cases: Sequence[Case], guards: bool) -> list[list[Opinion]]:
    opinions = [tier.opinions(_views(cases, at), labelled=True, run=JOB) for at, tier in enumerate(tiers)]
    return [list(map(held_to, own, cases)) for own in opinions] if guards else opinions


def _trials(opinions: Sequence[Sequence[Opinion]]) -> Trials:
    return Trials(
        np.array([[each.standing for each in own] for own in opinions], dtype=np.float64),
        np.array([[not each.correct for each in own] for own in opinions], dtype=np.bool_),
    )
