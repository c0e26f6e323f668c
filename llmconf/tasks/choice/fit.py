"""Calibration: split the labelled rows, learn on one part, set the thresholds on another."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from llmconf.core.arrays import Bools, Floats
from llmconf.core.partitions import Partition
from llmconf.core.sets.full import MOST_EXAMPLES, FullConformal
from llmconf.core.sets.label_scores import LabelScoreName, SharedTies
from llmconf.core.thresholds import Thresholds
from llmconf.data.cells import letters
from llmconf.data.columns import (
    Array,
    Same,
    column_of,
    ints_of,
    joined,
    sizes_of,
    truthy,
    where,
)
from llmconf.data.distinct import distinct_rows
from llmconf.data.examples import categories_of
from llmconf.errors import BackendError, InputError, option
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.adapter import ChoiceAdapter, count_failures, letter_mass
from llmconf.tasks.choice.answer_keys import OUTSIDE
from llmconf.tasks.choice.batch import scores_of_truths
from llmconf.tasks.choice.calibrated import CalibratedChoice, ChoiceDetails
from llmconf.tasks.choice.layout import AnswerPositions, PositionThresholds
from llmconf.tasks.choice.questions import failures_of
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.choice.spec import EMBEDDING
from llmconf.tasks.choice.teaching import refitted_ridge, teach, teach_in_full
from llmconf.tasks.choice.unlabelled import without_units
from llmconf.tasks.episodes import EPISODE
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.splits import TUNING_SHARE, Method, Split, groups_of, split, split_off_tuning
from llmconf.tasks.task import Fitted

_CONFIDENCES_KEPT = 2000
_ENOUGH_TO_CALIBRATE = 2000


@dataclass(kw_only=True)
class ChoiceMethod(Method):
    score: LabelScoreName = "lac"
    per_class: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.label_score = SharedTies.named(self.score)


def fit(
    adapter: ChoiceAdapter,
    questions: Sequence[Question],
    sources: Sequence[str],
    method: ChoiceMethod,
    reading: Reading,
) -> Fitted[CalibratedChoice]:
    _check_per_class(adapter, questions, method)
    parts = split(questions, adapter.examples, method, trains=method.tune)
    steps = _steps_by_episode(questions, method) if parts.episodes else {}
    skew = AnswerPositions.if_skewed(adapter, questions)
    strata = _Strata.of(adapter, parts, method, skew)

    def unfolded(rows: Sequence[Question]) -> Sequence[Question]:
        return [step for row in rows for step in steps[row.category(EPISODE)]] if steps else rows

    # A unit is a row or, for an episode, the step that stands for it.
    in_full = _allows_full_conformal(adapter, parts, sources, method)
    tuning_units: Sequence[Question] = []
    units = parts.kept
    if method.tune and not in_full:
        tuning_units, units = _tuning_and_calibration(adapter, parts, strata)
    chosen = parts.chosen if method.tune else []
    tuning_rows = joined(chosen, unfolded(tuning_units))
    rows = unfolded(units)
    later = joined(rows, parts.held_out)
    unlabelled = without_units(adapter.unlabelled, questions, method)
    if in_full:
        adapter = teach_in_full(adapter, chosen, rows, unlabelled, method.seed, later=parts.held_out)
    else:
        adapter = teach(adapter, tuning_rows, unlabelled, method.seed, later)

    candidates = sources if tuning_rows else tuning.plain_combiner(sources, adapter.live).sources
    plan = adapter.plan(joined(tuning_rows, later), candidates)
    plan.complete(tuning_rows, candidates)
    combiner, score = tuning.learn(adapter, tuning_rows, sources, method.label_score, method.alpha, method.seed)
    plan.complete(later, combiner.sources)

    # A failed row gets the full set, as a stratum of its earlier. So the bound holds however often the model fails.
    failed = count_failures(rows, combiner.sources)
    if sum(failed.values()) == len(rows):
        raise BackendError(
            f"The model failed on every calibration row, mostly as {max(failed, key=failed.__getitem__)}."
        )
    scored = rows
    if failed:
        scored = where(rows, (ints_of(rows, "truth") == OUTSIDE) | ~truthy(failures_of(rows, combiner.sources)))
    draws = RowDraws(method.seed)
    scores, confidences = scores_of_truths(scored, adapter.live, combiner, score, draws, adapter.learns_from_labels)
    mass = letter_mass(scored) if adapter.live and "letter" in combiner.sources else None
    if parts.episodes:
        scores = _worst_of_each_episode(units, scored, scores)
        scored = units
    details = ChoiceDetails(
        letter_mass=mass,
        several_right=bool(_have_several_right(questions).any()),
        by_position=strata.by_position,
        layout=skew.confine() if skew and not strata.by_position else None,
        confidences=confidences[:_CONFIDENCES_KEPT].tolist(),
    )
    rule = strata.thresholds(scored, scores)
    if ridge := refitted_ridge(adapter):
        rule = FullConformal.like(rule, ridge)
    calibrated = CalibratedChoice(
        adapter=adapter,
        rule=rule.checked(),
        combiner=combiner,
        score=score,
        details=details,
        seed=method.seed,
        provenance=Provenance.of(method, reading, parts, failed, scored, tuning_rows, episodes=parts.episodes),
    )
    return Fitted(calibrated, parts.held_out)


@dataclass(frozen=True)
class _Strata:
    """How rows are divided. `classes` names the labels or positions that each get a threshold, if any do."""

    method: ChoiceMethod
    classes: tuple[str, ...]
    by_position: bool
    pools: bool

    @classmethod
    def of(
        cls, adapter: ChoiceAdapter, parts: Split[Question], method: ChoiceMethod, skew: AnswerPositions | None
    ) -> "_Strata":
        if skew and not parts.episodes and skew.show_every_position(method.needed):
            widest = max(column_of(parts.kept, "width"))
            return cls(method, tuple(map(letters, range(widest))), by_position=True, pools=False)
        labels = adapter.reader.labels if method.per_class else None
        return cls(method, labels or (), by_position=False, pools=adapter.reader.pools)

    def of_rows(self, rows: Sequence[Question]) -> Sequence[Hashable]:
        """A code for each row's stratum."""
        groups = categories_of(rows, self.method.group_by) if self.method.group_by else Same("", len(rows))
        return Array(distinct_rows(groups, column_of(rows, "truth") if self.classes else Same(None, len(rows)))[1])

    def thresholds(self, rows: Sequence[Question], scores: Floats) -> Thresholds:
        method = self.method
        groups = groups_of(rows, method.group_by)
        classes = Partition(self.classes, ints_of(rows, "truth")) if self.classes else None
        kind = PositionThresholds if self.by_position else Thresholds
        return kind(scores, method.alpha, method.delta, groups, classes, among_available=self.pools)


def _allows_full_conformal(
    adapter: ChoiceAdapter, parts: Split[Question], sources: Sequence[str], method: ChoiceMethod
) -> bool:
    """It needs a closed form, and a truth that is one label of the list. It gives no bound with delta."""
    rows = joined(parts.kept, parts.chosen)
    examples = len(rows) + len(adapter.spec.labels or ())
    if not (adapter.learns_from_labels and list(sources) == [EMBEDDING] and examples <= MOST_EXAMPLES):
        return False
    one_truth = not (adapter.spec.pools or parts.episodes) and all(len(row.truths) == 1 for row in rows)
    return one_truth and method.tune and method.delta is None and method.score == "lac"


def _tuning_and_calibration(
    adapter: ChoiceAdapter, parts: Split[Question], strata: _Strata
) -> tuple[Sequence[Question], Sequence[Question]]:
    """Divide the random rows. Chosen rows count towards the share that tunes, which is larger where it trains."""
    needed = strata.method.needed
    units = parts.kept
    total = len(units) + len(parts.chosen)
    if not adapter.learns_from_labels:
        share = max(TUNING_SHARE * total - len(parts.chosen), 0) / len(units) if parts.chosen else TUNING_SHARE
        return split_off_tuning(units, strata.of_rows(units), needed, share)
    divided = strata.classes or strata.method.group_by
    calibrating = total - total // 2 if divided else min(total - total // 2, _ENOUGH_TO_CALIBRATE)
    training: list[Question] = []
    while len(units) > calibrating:  # one call takes a limited number
        share = 1 - calibrating / len(units)
        taken, units = split_off_tuning(units, strata.of_rows(units), needed, share, fewest=1)
        if not taken:
            break
        training += taken
    return training, units


def _check_per_class(adapter: ChoiceAdapter, questions: Sequence[Question], method: ChoiceMethod) -> None:
    if not method.per_class:
        return
    if adapter.reader.labels is None or adapter.reader.pools:
        raise InputError(f"Calibration per class needs one label list with every answer in it: {option('choices')}.")
    if several := next(iter(where(questions, _have_several_right(questions))), None):
        raise InputError(
            f"{several.place}: it has several right options, so no one class. Leave out {option('per_class')}."
        )


def _have_several_right(questions: Sequence[Question]) -> Bools:
    return sizes_of(column_of(questions, "truths")) > 1


def _worst_of_each_episode(episodes: Sequence[Question], steps: Sequence[Question], scores: Floats) -> Floats:
    worst = dict.fromkeys((row.category(EPISODE) for row in episodes), -np.inf)
    for step, score in zip(steps, scores.tolist(), strict=True):
        worst[step.category(EPISODE)] = max(worst[step.category(EPISODE)], score)
    return np.array(list(worst.values()))


def _steps_by_episode(questions: Sequence[Question], method: ChoiceMethod) -> dict[str, list[Question]]:
    if method.per_class:
        raise InputError(
            "An episode has several answers, so no one class. For a threshold per label, count steps with "
            f"{option('unit')}."
        )
    steps: dict[str, list[Question]] = {}
    for question in questions:
        earlier = steps.setdefault(question.category(EPISODE), [])
        if earlier and _group(question, method) != _group(earlier[0], method):
            raise InputError(f"{question.place}: its {method.group_by} differs from that of its episode's first step.")
        earlier.append(question)
    return steps


def _group(question: Question, method: ChoiceMethod) -> str:
    return question.category(method.group_by) if method.group_by else ""
