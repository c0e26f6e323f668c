"""`MultipleChoice`: from labelled questions to a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Unpack, cast

from llmconf.adapters.options import count_failures, letter_mass
from llmconf.backends.specs import check_backend_options
from llmconf.core.arrays import check_rate
from llmconf.core.randomness import check_seed
from llmconf.data.questions import Question
from llmconf.data.tables import Row
from llmconf.errors import InputError, UnreachableLevelError
from llmconf.evaluation import SetFigures, Sweep
from llmconf.storage.documents import write_lines
from llmconf.storage.files import PathLike, check_output
from llmconf.tasks.choice.calibrated import CalibratedChoice
from llmconf.tasks.choice.fitting import Method, fit
from llmconf.tasks.choice.reading import Reading, table_of
from llmconf.tasks.choice.settings import Settings

SWEEP_ALPHAS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)


class MultipleChoice:
    """Sets of options that hold the right one with a chosen probability.

    model       "hf:NAME", "openai:NAME", or anything else that `llmconf.backend` takes; none for recorded scores
    choices     one label list for all rows: a list, a map from label to description, or a file
    system      a system prompt
    template    Jinja text or a file, or a map of them with the keys "letter" and "text"
    few_shot    labelled rows to show in every prompt
    readouts    which of "letter", "text" and "rotated", or which recorded prompts, to consider
    scoring     how letters are scored: "logprobs" where the model gives them, or else "votes"; or "verbalised"
    votes       the draws for each question, when scoring by votes; 10 by default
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
        scoring: str | None = None,
        votes: int | None = None,
        pools: bool | None = None,
        depends_on: Mapping[str, Any] | None = None,
        **backend_options: Any,
    ) -> None:
        check_backend_options(backend_options)
        readouts = [readouts] if isinstance(readouts, str) else readouts
        self._settings = Settings(
            model, backend_options, choices, system, template, few_shot, readouts, scoring, votes, pools, depends_on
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
        scorer.complete(questions, scorer.fingerprint["readouts"])
        count_failures(questions, scorer.fingerprint["readouts"])
        letter_mass(questions)
        records = list(map(scorer.record, questions))
        if output is not None:
            write_lines(output, records)
        return records

    def calibrate(
        self,
        data: Any,
        alpha: float = 0.1,
        *,
        holdout: float | None = None,
        delta: float | None = None,
        score: str = "lac",
        group_by: str | None = None,
        per_class: bool = False,
        unit: str | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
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
        method = Method(alpha, holdout, delta, score, group_by, per_class, unit, tune, seed)
        calibrated, held_out = self._fit(data, method, reading)
        return replace(calibrated, holdout=calibrated.evaluate_questions(held_out)) if held_out else calibrated

    def sweep(
        self, data: Any, alphas: Sequence[float] = SWEEP_ALPHAS, *, holdout: float = 0.3, **arguments: Any
    ) -> Sweep:
        """Set size and escalation rate at each alpha, on held-out rows. The model runs once.

        Further arguments are those of `calibrate`.
        """
        if "alpha" in arguments:
            raise InputError("sweep takes a list of levels: pass alphas=[...].")
        ordered = sorted({check_rate("alpha", alpha) for alpha in alphas})
        if not ordered:
            raise InputError("alphas is empty.")
        given = {field.name: arguments.pop(field.name) for field in fields(Method) if field.name in arguments}
        method = Method(ordered[-1], check_rate("holdout", holdout), **given)
        calibrated, held_out = self._fit(data, method, cast(Reading, arguments))
        levels: dict[float, SetFigures | None] = {}
        for alpha in ordered:
            try:
                levels[alpha] = calibrated.at(alpha).evaluate_questions(held_out)
            except UnreachableLevelError:
                levels[alpha] = None
        return Sweep(levels)

    def _fit(self, data: Any, method: Method, reading: Reading) -> tuple[CalibratedChoice, list[Question]]:
        table = table_of(data, reading)
        scorer = self._settings.scorer(table, method.seed, reading)
        questions = scorer.reader.read(table, True, reading.get("answer_format"))
        recorded = sorted({name for question in questions for name in question.scores})
        sources = self._settings.chosen(scorer.fingerprint["readouts"] if scorer.live else recorded)
        return fit(scorer, questions, sources, method, reading.get("columns") or {})
