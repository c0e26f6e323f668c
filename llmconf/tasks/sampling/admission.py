"""Whether a generation is acceptable. This defines what a guarantee is about."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from llmconf.backends import JOB, Backend, Failure
from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.columns import column_of
from llmconf.data.tables import Row
from llmconf.errors import BackendError, InputError, warn
from llmconf.tasks import plugins
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.tasks.sampling.spec import JudgeSpec
from llmconf.tasks.sampling.text_rules import OVERLAPS, TextRule
from llmconf.tasks.yes_or_no import chances_of_first

RECORDED = "recorded"

# The name of a rule, or a function of a generation and its row.
Admit = str | Callable[[str, Row], bool]


def check_admission(argument: str, setting: Admit) -> str:
    """The setting as the fingerprint has it."""
    name = plugins.name_of(setting)
    if callable(setting) or name in ("match", "number", "judge"):
        return name
    kind, _, threshold = str(name).partition(":")
    with suppress(ValueError):
        if kind in OVERLAPS and 0 < (least := float(threshold or OVERLAPS[kind])) <= 1:
            return f"{kind}:{least:g}"
    raise InputError(f"{argument} must be match, number, f1:LEAST, rouge_l:LEAST, judge or a function; got {name!r}.")


@dataclass(frozen=True)
class Admission:
    """A rule for what is acceptable. `plugin` has its name, and the user's function if it is one."""

    plugin: plugins.Plugin
    rule: TextRule | None  # None for a function, a judge or recorded verdicts
    judge: Callable[[], Backend]
    judging: JudgeSpec | None

    @property
    def name(self) -> str:
        return self.plugin.stored

    def require_labels(self, questions: Sequence[OpenQuestion]) -> None:
        """Refuse a row that could not be judged, before any draw is paid for."""
        causes = enumerate(map(self._fault_in, column_of(questions, "references")))
        refuse([Fault(questions[at].place, cause) for at, cause in causes if cause])

    def _fault_in(self, references: Sequence[str]) -> str | None:
        if self.name == RECORDED:
            return "it has no `correct`, which this calibration takes as the verdicts."
        if not (references or plugins.is_callable(self.name)):
            return "it has no answer. Give it one, since leaving rows out biases a sample."
        return self.rule.fault_in(references) if self.rule else None

    def verdicts(self, questions: Sequence[OpenQuestion], texts: Sequence[Sequence[str]]) -> list[list[bool]]:
        """Decide each distinct one of each question's `texts` once. An empty one is never acceptable."""
        by_text = [dict.fromkeys(own, False) for own in texts]
        asked = [(at, text) for at, distinct in enumerate(by_text) for text in distinct if text]
        for (at, text), verdict in zip(asked, self._decide(questions, asked), strict=True):
            by_text[at][text] = verdict
        return [[verdict_on[text] for text in own] for verdict_on, own in zip(by_text, texts, strict=True)]

    def _decide(self, questions: Sequence[OpenQuestion], asked: Sequence[tuple[int, str]]) -> list[bool]:
        """Judge texts, each of which comes with the position of its question."""
        if rule := self.rule:
            references = column_of(questions, "references")
            return [rule.accepts(text, references[at]) for at, text in asked]
        candidates = [(questions[at], text) for at, text in asked]
        if self.name == "judge":
            return self._ask_the_judge(candidates)
        return [self.plugin.verdict(q.place, text, q.columns | q.to_row()) for q, text in candidates]

    def _ask_the_judge(self, candidates: Sequence[tuple[OpenQuestion, str]]) -> list[bool]:
        assert self.judging is not None
        cases = [(q, {"question": q.text, "references": q.references, "candidate": text}) for q, text in candidates]
        scores = chances_of_first(
            self.judge(), self.judging.template, ("right", "wrong"), cases, self.judging.scoring, JOB.named("Judging")
        )
        if failures := [score.reason for score in scores if isinstance(score, Failure)]:
            lacking = f"The judge gave no verdict on {len(failures):,} of {len(scores):,} answers ({failures[0]})."
            if len(failures) == len(scores) > 1:
                raise BackendError(f"{lacking} Take another judge: the cache keeps the draws.")
            warn(f"{lacking} They count as wrong.")
        return [not isinstance(score, Failure) and score > 0.5 for score in scores]
