"""Calibration: split the labelled rows, learn on one part, set the thresholds on another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from llmconf.adapters.options import OptionScorer, count_failures, letter_mass
from llmconf.core.arrays import Floats
from llmconf.core.label_scores import LabelScore
from llmconf.core.partitions import Partition
from llmconf.core.thresholds import Thresholds
from llmconf.data.answer_keys import OUTSIDE
from llmconf.data.questions import Question
from llmconf.errors import BackendError, InputError, option
from llmconf.tasks.calibrated import Provenance
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.calibrated import CalibratedChoice
from llmconf.tasks.episodes import EPISODE
from llmconf.tasks.reading import Reading
from llmconf.tasks.splits import Method, in_episodes, split, split_off_tuning

_CONFIDENCES_KEPT = 2000


@dataclass(kw_only=True)
class ChoiceMethod(Method):
    score: str = "lac"
    per_class: bool = False
    tune: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.label_score = LabelScore.named(self.score)


def fit(
    scorer: OptionScorer, questions: list[Question], sources: Sequence[str], method: ChoiceMethod, reading: Reading
) -> tuple[CalibratedChoice, list[Question]]:
    """The calibration, and the rows that were held out."""
    labels = scorer.reader.labels
    if method.per_class and (labels is None or scorer.reader.pools):
        raise InputError(f"Calibration per class needs one label list with every answer in it: {option('choices')}.")
    episodes = in_episodes(questions, method)
    method = replace(method, unit=EPISODE) if episodes else method
    steps = _steps_by_episode(questions, method) if episodes else {}
    distinct, held_out, repeated = split(questions, scorer.examples, method)

    def unfolded(rows: Sequence[Question]) -> list[Question]:
        return [step for row in rows for step in steps[row.category(EPISODE)]] if episodes else list(rows)

    stratum = {question.place: _stratum(question, method) for question in distinct}
    strata = [stratum[question.place] for question in distinct]
    tuning_rows, rows = split_off_tuning(distinct, strata, method.needed) if method.tune else ([], distinct)

    def thresholds(rows: Sequence[Question], scores: Floats) -> Thresholds:
        groups = Partition.of([stratum[row.place][0] for row in rows], len(rows)) if method.group_by else None
        classes = Partition(labels, Batch(rows, scorer.live).truths) if method.per_class and labels else None
        return Thresholds(scores, method.alpha, method.delta, groups, classes)

    # All that can be refused is refused here, before the model runs.
    hopeless = [any(step.truth == OUTSIDE for step in unfolded([row])) for row in rows]
    thresholds(rows, np.where(hopeless, np.inf, 0.0)).checked()
    tuning_rows, firsts, rows = unfolded(tuning_rows), rows, unfolded(rows)
    candidates = sources if tuning_rows else tuning.plain_combiner(sources, scorer.live).sources
    plan = scorer.plan(unfolded(distinct) + held_out, candidates)
    if not (scorer.live or labels):
        tuning.warn_of_lopsided_keys(distinct)

    plan.complete(tuning_rows, candidates)
    combiner, score = tuning.learn(scorer, tuning_rows, sources, method.label_score, method.alpha, method.seed)
    plan.complete(rows + held_out, combiner.sources)

    # A failed row gets the full set, as a stratum of its own. So the bound holds however often the model fails.
    failed = count_failures(rows, combiner.sources)
    if sum(failed.values()) == len(rows):
        raise BackendError(
            f"The model failed on every calibration row, mostly as {max(failed, key=failed.__getitem__)}."
        )
    scored = [row for row in rows if row.truth == OUTSIDE or not row.failure(combiner.sources)]
    batch = Batch(scored, scorer.live)
    probs = batch.probabilities(combiner)
    scores = score.of_truth(probs, batch.truths, batch.draws(score, method.seed))
    mass = letter_mass(scored) if scorer.live and "letter" in combiner.sources else None
    if episodes:  # each scores as its worst step
        worst = dict.fromkeys((row.category(EPISODE) for row in firsts), -np.inf)
        for step, value in zip(scored, scores.tolist(), strict=True):
            worst[step.category(EPISODE)] = max(worst[step.category(EPISODE)], value)
        scored, scores, repeated = firsts, np.array(list(worst.values())), 0
    calibrated = CalibratedChoice(
        scorer=scorer,
        combiner=combiner,
        score=score,
        thresholds=thresholds(scored, scores).checked() if failed else thresholds(scored, scores),
        letter_mass=mass,
        episodes=episodes,
        confidences=probs[:_CONFIDENCES_KEPT].max(axis=1).tolist(),
        seed=method.seed,
        provenance=Provenance.of(method, reading, repeated, failed, scored, tuning_rows),
    )
    return calibrated, held_out


def _steps_by_episode(questions: Sequence[Question], method: ChoiceMethod) -> dict[str, list[Question]]:
    if method.per_class:
        raise InputError(f"An episode has no one class. For a threshold per label, count steps with {option('unit')}.")
    steps: dict[str, list[Question]] = {}
    for question in questions:
        own = steps.setdefault(question.category(EPISODE), [])
        if own and _stratum(question, method) != _stratum(own[0], method):
            raise InputError(f"{question.place}: its {method.group_by} differs from that of its episode's first step.")
        own.append(question)
    return steps


def _stratum(question: Question, method: ChoiceMethod) -> tuple[str, int | None]:
    return question.category(method.group_by) if method.group_by else "", question.truth if method.per_class else None
