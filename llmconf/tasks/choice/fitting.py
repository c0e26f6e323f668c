"""Calibration: split the labelled rows, learn on one part, set the thresholds on another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from llmconf.adapters.options import OptionScorer, count_failures, letter_mass
from llmconf.core import labels_needed
from llmconf.core.arrays import Floats, check_rate
from llmconf.core.label_scores import LabelScore
from llmconf.core.randomness import check_seed
from llmconf.core.thresholds import Partition, Thresholds
from llmconf.data.answer_keys import OUTSIDE
from llmconf.data.cells import column_name
from llmconf.data.questions import Question
from llmconf.data.splitting import shuffled_units
from llmconf.errors import BackendError, InputError, option, warn
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.calibrated import CalibratedChoice, Provenance, row_hash
from llmconf.tasks.choice.reading import unit_of


@dataclass
class Method:
    """The arguments of `MultipleChoice.calibrate` that say how to calibrate, checked."""

    alpha: float
    holdout: float | None = None
    delta: float | None = None
    score: str = "lac"
    group_by: str | None = None
    per_class: bool = False
    unit: str | None = None
    tune: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        self.needed = labels_needed(self.alpha, self.delta)
        self.label_score = LabelScore.named(self.score)
        self.seed = check_seed(self.seed)
        self.holdout = check_rate("holdout", self.holdout) if self.holdout else None
        self.group_by = self.group_by and column_name(self.group_by)
        self.unit = self.unit and column_name(self.unit)
        if "answer" in (self.group_by, self.unit):
            raise InputError(f"A new row's answer is unknown. For a threshold per label, use {option('per_class')}.")


def fit(
    scorer: OptionScorer, questions: list[Question], sources: Sequence[str], method: Method, columns: Mapping[str, str]
) -> tuple[CalibratedChoice, list[Question]]:
    """The calibration, and the rows that were held out."""
    labels = scorer.reader.labels
    if method.per_class and (labels is None or scorer.reader.pools):
        raise InputError(f"Calibration per class needs one label list with every answer in it: {option('choices')}.")
    stratum = {question.place: _stratum(question, method) for question in questions}
    questions = _without_examples(questions, scorer)
    distinct, held_out = _hold_out(questions, method)
    strata = [stratum[question.place] for question in distinct]
    tuning_rows, rows = tuning.split_off_tuning(distinct, strata, method.needed) if method.tune else ([], distinct)

    def thresholds(rows: Sequence[Question], scores: Floats) -> Thresholds:
        groups = Partition.of([stratum[row.place][0] for row in rows], len(rows)) if method.group_by else None
        classes = Partition(labels, Batch(rows, scorer.live).truths) if method.per_class and labels else None
        return Thresholds(scores, method.alpha, method.delta, groups, classes)

    # All that can be refused is refused here, before the model runs.
    thresholds(rows, np.array([np.inf if row.truth == OUTSIDE else 0.0 for row in rows])).checked()
    candidates = sources if tuning_rows else tuning.plain_combiner(sources, scorer.live).sources
    plan = scorer.plan(distinct + held_out, candidates)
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
    scores = score.of_truth(batch.probabilities(combiner), batch.truths, batch.draws(score, method.seed))
    found = thresholds(scored, scores).checked() if failed else thresholds(scored, scores)
    provenance = Provenance(
        group_by=method.group_by,
        unit=method.unit,
        columns=dict(columns),
        repeated_rows=len(questions) - len(held_out) - len(distinct),
        failed_rows=failed,
        letter_mass=letter_mass(scored) if scorer.live and "letter" in combiner.sources else None,
        row_hashes=list(map(row_hash, scored)),
        tuning_hashes=list(map(row_hash, tuning_rows)),
    )
    return CalibratedChoice(scorer, combiner, score, found, method.seed, provenance), held_out


def _stratum(question: Question, method: Method) -> tuple[str, int | None]:
    return question.category(method.group_by) if method.group_by else "", question.truth if method.per_class else None


def _without_examples(questions: list[Question], scorer: OptionScorer) -> list[Question]:
    """A row whose answer stands in the prompt says nothing about new rows."""
    if not (scorer.live and scorer.prompts.examples):
        return questions
    shown = {example.identity() for example in scorer.prompts.examples}
    others = [question for question in questions if question.identity() not in shown]
    if not others:
        raise InputError("Every labelled row is a few-shot example, so none is left to calibrate on.")
    if len(others) < len(questions):
        warn(f"{len(questions) - len(others)} labelled rows are few-shot examples, and are used as those alone.")
    return others


def _hold_out(questions: Sequence[Question], method: Method) -> tuple[list[Question], list[Question]]:
    """One random row of each unit that stays, in random order, and all the rows of the held-out units."""
    units = shuffled_units([unit_of(question, method.unit) for question in questions], method.seed)
    if not method.unit and len(units) < len(questions) / 2:
        warn(f"The {len(questions):,} rows ask only {len(units):,} different questions, and each counts once.")
    held = round((method.holdout or 0) * len(units))
    if method.holdout and not 0 < held < len(units):
        raise InputError(f"A holdout of {method.holdout:g} of {len(units)} distinct rows leaves one side empty.")
    held_out = sorted(row for members in units[:held] for row in members)
    return [questions[members[0]] for members in units[held:]], [questions[row] for row in held_out]
