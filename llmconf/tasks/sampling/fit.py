"""Calibration: draw in full for the labelled rows, then replay the stopping rule on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from llmconf.checks import one_of
from llmconf.core.arrays import check_rate
from llmconf.core.partitions import Partition
from llmconf.core.sets.answer_sets import AnswerRule, NestedRule, TestedRule, abstaining_grid, rejecting_grid
from llmconf.core.sets.stopping import SET_SCORES, Abstaining, ExpectedVotes, FewDraws, Rejecting, SetScoreName
from llmconf.data.columns import joined, take
from llmconf.data.examples import categories_of
from llmconf.errors import InputError, option
from llmconf.tasks.provenance import Provenance
from llmconf.tasks.reading import Reading
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.adapter import Sampler, count_failed_draws
from llmconf.tasks.sampling.admission import Admit, check_admission
from llmconf.tasks.sampling.batch import labelled_parts, qualities_of
from llmconf.tasks.sampling.calibrated import CalibratedSampling
from llmconf.tasks.sampling.rows import OpenQuestion, file_order
from llmconf.tasks.sampling.sentences import SentenceRule, SentenceScore, SentenceScorer
from llmconf.tasks.splits import TUNING_SHARE, Method, split
from llmconf.tasks.task import Fitted

Preference = Literal["small_sets", "few_draws"]
MethodName = Literal["frequency", "few_draws", "fixed_count", "clm"]
_PREFERRED: dict[Preference, MethodName] = {"small_sets": "frequency", "few_draws": "few_draws"}
_DELTA = 0.1


@dataclass(kw_only=True)
class SamplingMethod(Method):
    prefer: Preference | None = None
    method: MethodName | None = None
    set_score: SetScoreName | None = None
    abstain: bool = False
    sentence_alpha: float | None = None
    sentence_admit: Admit | None = None
    sentence_score: SentenceScore | None = None

    def __post_init__(self) -> None:
        preferred = None if self.prefer is None else _PREFERRED[one_of("prefer", self.prefer, Preference)]
        named = None if self.method is None else one_of("method", self.method, MethodName)
        if preferred and named not in (None, preferred):
            raise InputError(f"{option('prefer')} chooses a method. Give it or {option('method')}, not both.")
        self.method = named or preferred or "frequency"
        self.set_score = None if self.set_score is None else one_of("set_score", self.set_score, SetScoreName)
        self.tested = self.abstain or self.method == "clm"
        if self.tested and not self.tune:
            raise InputError("The method clm and abstaining must tune. Leave out --no-tune (tune= in Python).")
        if self.set_score and self.method != "clm":
            raise InputError(f"{option('set_score')} is for the method clm.")
        if self.abstain and self.method != "frequency":
            raise InputError(f"{option('abstain')} works only with the default method, frequency.")
        if self.tested and self.group_by:
            raise InputError(f"{option('group_by')} does not work with clm or abstaining. Calibrate each group apart.")
        if self.sentence_alpha is not None:
            check_rate("sentence_alpha", self.sentence_alpha)
        elif self.sentence_admit is not None or self.sentence_score is not None:
            raise InputError(f"To select sentences, give their alpha in {option('sentence_alpha')}.")
        self.delta = _DELTA if self.tested and self.delta is None else self.delta
        super().__post_init__()


def fit(
    adapter: Sampler, questions: Sequence[OpenQuestion], method: SamplingMethod, reading: Reading
) -> Fitted[CalibratedSampling]:
    if not adapter.stops_early and (method.method != "frequency" or method.abstain):
        raise InputError("This method calibrates when to stop. Leave out --no-stop-early (stop_early= in Python).")
    parts = split(questions, adapter.examples, method)
    kept = parts.kept
    sentence_scorer = _sentence_scorer(adapter, method, questions) if method.sentence_alpha else None
    adapter.check(joined(kept, parts.held_out))
    adapter.complete(kept)
    failed = count_failed_draws(kept)

    tuning = max(0, min(round(TUNING_SHARE * len(kept)), len(kept) - method.needed)) if method.tested else 0
    rows = kept[tuning:]
    rule = _tested(adapter, kept, tuning, method) if method.tested else _nested(adapter, kept, method)
    sentence_rule = None
    if sentence_scorer and method.sentence_alpha:
        sentence_rule = SentenceRule.calibrate(sentence_scorer, rows, method.sentence_alpha, method.delta)
    provenance = Provenance.of(method, reading, parts, failed, rows, kept[:tuning])
    calibrated = CalibratedSampling(
        adapter=adapter, rule=rule, sentence_rule=sentence_rule, seed=method.seed, provenance=provenance
    )
    return Fitted(calibrated, parts.held_out)


def _nested(adapter: Sampler, rows: Sequence[OpenQuestion], method: SamplingMethod) -> AnswerRule:
    family = _nested_family(adapter, method)
    order = file_order(rows)
    parts = labelled_parts(take(rows, order), adapter.most_draws, RowDraws(method.seed), family)
    scores = np.empty(len(rows))
    scores[order] = np.concatenate([family.least_thresholds(draws, correct) for draws, correct in parts])
    groups = Partition.of(categories_of(rows, method.group_by), len(rows)) if method.group_by else None
    return NestedRule.calibrate(family, scores, method.alpha, method.delta, groups)


def _nested_family(adapter: Sampler, method: SamplingMethod) -> ExpectedVotes | FewDraws:
    if method.method != "frequency":
        return FewDraws() if method.method == "few_draws" else FewDraws(weight=0)
    if adapter.stops_early:
        return ExpectedVotes.for_budget(adapter.most_draws, method.delta)
    return ExpectedVotes.never_stopping(adapter.most_draws)


def _tested(adapter: Sampler, rows: Sequence[OpenQuestion], tuning: int, method: SamplingMethod) -> AnswerRule:
    assert method.delta is not None
    family = Abstaining.for_budget(adapter.most_draws) if method.abstain else Rejecting()
    parts_of = partial(labelled_parts, most_draws=adapter.most_draws, row_draws=RowDraws(method.seed), family=family)
    tuning_draws = (draws for draws, _ in parts_of(rows[:tuning]))
    if isinstance(family, Abstaining):
        grid = abstaining_grid(family, tuning_draws)
    elif method.set_score in ("max", "sum") and not any(qualities_of(rows)):
        raise InputError(
            f"The set score {method.set_score} needs likelihoods, and these draws have none. Set "
            f"{option('set_score')} to count."
        )
    else:
        grid = rejecting_grid(tuning_draws, [method.set_score] if method.set_score else SET_SCORES)
    return TestedRule.calibrate(
        family, grid, parts_of(rows[:tuning]), parts_of(rows[tuning:]), method.alpha, method.delta
    )


def _sentence_scorer(adapter: Sampler, method: SamplingMethod, questions: Sequence[OpenQuestion]) -> SentenceScorer:
    name = check_admission("sentence_admit", method.sentence_admit or "rouge_l:0.4")
    if name == "judge" and adapter.spec.judge is None:
        raise InputError(f"Sentences are judged by the task's judge: name one with {option('judge')}.")
    admission = adapter.admission_by("sentence_admit", name, method.sentence_admit)
    admission.require_labels(questions)
    return SentenceScorer.named(
        method.sentence_score, questions, admission, RowDraws(method.seed), adapter.backend_options
    )
