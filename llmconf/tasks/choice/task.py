"""`MultipleChoice`: from labelled questions to a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from llmconf.adapters.options import OptionScorer, letter_mass
from llmconf.backends.specs import check_backend_options
from llmconf.core import labels_needed
from llmconf.core.arrays import check_rate
from llmconf.core.label_scores import LabelScore
from llmconf.core.randomness import check_seed
from llmconf.core.thresholds import Partition, Thresholds
from llmconf.data.cells import column_name
from llmconf.data.questions import Question
from llmconf.data.splitting import shuffled_units
from llmconf.data.tables import Row
from llmconf.errors import InputError, UnreachableLevelError, option, warn
from llmconf.evaluation import SetFigures, Sweep
from llmconf.storage.documents import write_lines
from llmconf.storage.files import PathLike, check_output
from llmconf.tasks.choice import tuning
from llmconf.tasks.choice.batch import Batch
from llmconf.tasks.choice.calibrated import CalibratedChoice, Provenance, row_hash
from llmconf.tasks.choice.reading import Reading, table_of, unit_of
from llmconf.tasks.choice.settings import Settings

SWEEP_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)


class Method(Reading, total=False):
    """How to calibrate. `MultipleChoice.calibrate` describes each."""

    delta: float | None
    score: str
    group_by: str | None
    per_class: bool
    unit: str | None
    tune: bool
    seed: int


class MultipleChoice:
    """Sets of options that hold the right one with a chosen probability.

    model       a spec such as "hf:NAME", a backend, or (model, tokenizer); not needed for recorded scores
    choices     one label list for all rows: a list, a map from label to description, or a file
    system      a system prompt
    template    Jinja text or a file, or a map of them with the keys "letter" and "text"
    few_shot    labelled rows to show in every prompt
    readouts    which of "letter", "text" and "rotated", or which recorded prompts, to consider
    pools       the options are retrieved, and a truth that is not among them is a miss, not an error
    depends_on  whatever else the scores depend on, such as {"corpus": "v7"}

    Further arguments, such as dtype and cache, go to `llmconf.backend`.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        choices: Any = None,
        system: str | None = None,
        template: PathLike | Mapping[str, PathLike] | None = None,
        few_shot: Any = None,
        readouts: Sequence[str] | None = None,
        pools: bool | None = None,
        depends_on: Mapping[str, Any] | None = None,
        **backend_options: Any,
    ) -> None:
        check_backend_options(backend_options)
        readouts = [readouts] if isinstance(readouts, str) else readouts
        self._settings = Settings(
            model, backend_options, choices, system, template, few_shot, readouts, pools, depends_on
        )

    def score(
        self, data: Any, output: PathLike | None = None, *, seed: int = 0, **reading: Unpack[Reading]
    ) -> list[Row]:
        """Score records for every row, labelled or not, also written to `output` as JSON Lines if given."""
        if output is not None:
            check_output(output, [data])
        table = table_of(data, reading)
        scorer = self._settings.scorer(table, check_seed(seed), reading)
        if not scorer.live:
            raise InputError(f"{table.name} already has scores. Calibrate on it, or remove its probs or logits.")
        questions = scorer.reader.read(table, labelled=False)
        scorer.reader.add_answers(table, questions, reading.get("answer_format"), required=False)
        scorer.check(questions, scorer.fingerprint["readouts"])
        scorer.complete(questions, scorer.fingerprint["readouts"])
        letter_mass(questions)
        records = list(map(scorer.record, questions))
        if output is not None:
            write_lines(output, records)
        return records

    def calibrate(
        self, data: Any, alpha: float = 0.1, *, holdout: float | None = None, **method: Unpack[Method]
    ) -> CalibratedChoice:
        """Calibrate on labelled rows, so that a set misses the right option at a rate of at most `alpha`.

        holdout    the share of rows to keep back and evaluate on; the result is in `.holdout`
        delta      make the bound hold with probability 1 - delta, not just on average
        score      lac (the default and the smallest sets), aps, raps or saps
        group_by   a column whose every value gets a threshold and a guarantee of its own
        per_class  the same for every label of a fixed list
        unit       a column that marks correlated rows, which are split together and count once
        tune       False sets the threshold on all rows, and learns nothing
        seed       decides the split, the order of the options and the draws of a randomised score
        """
        calibrated, held_out = self._fit(data, alpha, holdout, **method)
        return replace(calibrated, holdout=calibrated.evaluate_questions(held_out)) if held_out else calibrated

    def sweep(
        self, data: Any, alphas: Sequence[float] = SWEEP_ALPHAS, *, holdout: float = 0.3, **method: Unpack[Method]
    ) -> Sweep:
        """Set size and escalation rate at each alpha, on held-out rows. The model runs once."""
        ordered = sorted({check_rate("alpha", alpha) for alpha in alphas})
        if not ordered:
            raise InputError("alphas is empty.")
        calibrated, held_out = self._fit(data, ordered[-1], check_rate("holdout", holdout), **method)
        levels: dict[float, SetFigures | None] = {}
        for alpha in ordered:
            try:
                levels[alpha] = calibrated.at(alpha).evaluate_questions(held_out)
            except UnreachableLevelError:
                levels[alpha] = None
        return Sweep(levels)

    def _fit(
        self,
        data: Any,
        alpha: float,
        holdout: float | None,
        *,
        delta: float | None = None,
        score: str = "lac",
        group_by: str | None = None,
        per_class: bool = False,
        unit: str | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> tuple[CalibratedChoice, list[Question]]:
        needed, label_score, seed = labels_needed(alpha, delta), LabelScore.named(score), check_seed(seed)
        group_by, unit = group_by and column_name(group_by), unit and column_name(unit)
        if group_by == "answer":
            raise InputError(
                f"The answer is unknown in prediction. For a threshold per label, use {option('per_class')}."
            )
        table = table_of(data, reading)
        scorer = self._settings.scorer(table, seed, reading)
        labels = scorer.reader.labels
        if per_class and (labels is None or scorer.reader.pools):
            raise InputError(
                f"Calibration per class needs one label list that holds every answer: pass {option('choices')}."
            )
        questions = scorer.reader.read(table, True, reading.get("answer_format"))
        sources = self._settings.chosen(scorer.fingerprint["readouts"] if scorer.live else _prompts_of(questions))
        groups = {question.place: question.category(group_by) for question in questions} if group_by else {}

        rows, held_out = _hold_out(_without_examples(questions, scorer), unit, holdout, seed)
        strata = [(groups.get(row.place), per_class and row.truth) for row in rows]
        tuning_rows, rows = tuning.split_off_tuning(rows, strata, needed) if tune else ([], rows)

        def thresholds(scores: Any) -> Thresholds:
            by_group = Partition.of([groups[row.place] for row in rows], len(rows)) if group_by else None
            return Thresholds(
                scores, alpha, delta, by_group, Partition(labels, batch.truths) if per_class and labels else None
            )

        # All that can be refused is refused here, before the model runs.
        batch = Batch(rows, scorer.live)
        thresholds(np.where(batch.truths < 0, np.inf, 0.0)).checked()
        scorer.check(questions, sources if tuning_rows else tuning.plain_combiner(sources, scorer.live).sources)
        if not (scorer.live or labels):
            tuning.warn_of_lopsided_keys(rows + tuning_rows)

        combiner = tuning.learn_combiner(scorer, tuning_rows, sources)
        if tuning_rows and label_score.randomised:
            scorer.complete(tuning_rows, combiner.sources)
            part = Batch(tuning_rows, scorer.live)
            label_score = label_score.tuned(
                part.probabilities(combiner), part.truths, part.draws(label_score, seed), alpha
            )
        scorer.complete(rows, combiner.sources)
        scores = label_score.of_truth(batch.probabilities(combiner), batch.truths, batch.draws(label_score, seed))
        provenance = Provenance(
            group_by=group_by,
            unit=unit,
            columns=dict(reading.get("columns") or {}),
            row_hashes=list(map(row_hash, rows)),
            tuning_hashes=list(map(row_hash, tuning_rows)),
            letter_mass=letter_mass(rows) if scorer.live and "letter" in combiner.sources else None,
        )
        return CalibratedChoice(scorer, combiner, label_score, thresholds(scores), seed, provenance), held_out


def _prompts_of(questions: Sequence[Question]) -> list[str]:
    return sorted({name for question in questions for name in question.scores})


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


def _hold_out(
    questions: Sequence[Question], unit: str | None, share: float | None, seed: int
) -> tuple[list[Question], list[Question]]:
    """One random row of each unit that stays, in random order, and all the rows of the held-out units."""
    units = shuffled_units([unit_of(question, unit) for question in questions], seed)
    held = round(check_rate("holdout", share) * len(units)) if share else 0
    if share and not 0 < held < len(units):
        raise InputError(f"A holdout of {share:g} of {len(units)} distinct rows leaves one side empty.")
    held_out = sorted(row for members in units[:held] for row in members)
    return [questions[members[0]] for members in units[held:]], [questions[row] for row in held_out]
