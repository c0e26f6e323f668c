"""Draws for open-ended questions: from a model, or from the rows themselves."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Unpack

from llmconf.backends import JOB, Backend, BackendOptions, Chat, Failure, Message, Model, Run, Sample
from llmconf.backends.options import shared
from llmconf.backends.pipeline import is_pipeline
from llmconf.backends.settings import sampling_settings
from llmconf.backends.specs import reopen
from llmconf.data.columns import column_of, parts_of_rows, take
from llmconf.data.conversations import merged
from llmconf.data.recorded import as_record
from llmconf.data.tables import Row, Table
from llmconf.errors import FingerprintError, InputError, option, warn
from llmconf.tasks import plugins
from llmconf.tasks.adapter import Adapter, few_shot_table, made_by_other_rules
from llmconf.tasks.asking import generate_for, naming_the_row, request_of
from llmconf.tasks.pipelines import calls_for, replies_for, text_of_reply
from llmconf.tasks.sampling.admission import RECORDED, Admission, Admit, check_admission
from llmconf.tasks.sampling.equivalence import Equivalence, SameAnswer, check_equivalence, first_released_key, key_for
from llmconf.tasks.sampling.rows import (
    FIELDS,
    SCORE_FIELDS,
    OpenQuestion,
    file_order,
    read_open_questions,
    without_verdicts,
)
from llmconf.tasks.sampling.spec import SamplingSpec
from llmconf.tasks.sampling.text_rules import text_rule
from llmconf.text.templates import Template
from llmconf.text.thinking import may_hold_thinking, without_thinking

_Draw = tuple[OpenQuestion, int]  # a question, and the number of a draw


def template_variables(spec: SamplingSpec) -> frozenset[str]:
    if is_pipeline(spec.model):
        return frozenset()
    return Template(spec.template).variables if spec.template else frozenset({"question"})


class Sampler(Adapter[OpenQuestion, SamplingSpec]):
    """Draws answers, merges those that are the same, and judges them.

    `admit`, `equivalence` and `judge` are passed again, since a spec has only their names. `stops_early` is for the
    rules that are calibrated on it.
    """

    fields = FIELDS
    score_fields = SCORE_FIELDS

    def __init__(
        self,
        spec: SamplingSpec,
        model: Model | None = None,
        *,
        admit: Admit | None = None,
        equivalence: SameAnswer | None = None,
        judge: Model | None = None,
        judge_options: BackendOptions | None = None,
        nli: Backend | None = None,
        stops_early: bool = True,
        **options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(spec, model, nli=nli, **options)
        if admit is not None:
            plugins.require_same("admit", spec.admit, check_admission("admit", admit))
        if equivalence is not None:
            plugins.require_same("equivalence", spec.equivalence, check_equivalence(equivalence))
        if judge is not None and not (spec.judge and spec.judge.model):
            raise FingerprintError("The fingerprint field 'judge' names no model of its own, and one was given.")
        self.most_draws = spec.max_samples
        self.stops_early = stops_early
        self._admit = admit
        self._same_answer = equivalence
        self._judge = judge
        self._judge_options: BackendOptions = judge_options or {}
        # Verdicts from elsewhere have not changed, so their stored calibration holds if its draws merge as they did.
        self._as_first_released = not spec.has_newest_text_rules and self.outdated is None

    @cached_property
    def admission(self) -> Admission:
        return self.admission_by("admit", self.spec.admit, self._admit)

    @cached_property
    def equivalence(self) -> Equivalence:
        name = self.spec.equivalence
        key = key_for(name, self.admission.name, self.admission.rule)
        if self._as_first_released and name == "text":
            key = first_released_key
        plugin = plugins.Plugin("equivalence", name, self._same_answer)
        return Equivalence(plugin, lambda: self._entailment_model(self.spec.nli or {}), key)

    @property
    def outdated(self) -> str | None:
        equivalence = self.spec.equivalence
        rests_on_the_rules = self.admission.rule or not (equivalence == "text" or plugins.is_callable(equivalence))
        return self.outdated_overlap if rests_on_the_rules else None

    @property
    def outdated_overlap(self) -> str | None:
        """This is `outdated` for a method that itself measures ROUGE-L, as CLM and selecting sentences do."""
        return None if self.spec.has_newest_text_rules else "an older release compared its answers differently"

    def admission_by(self, argument: str, name: str, given: Admit | None) -> Admission:
        final_only = argument == "admit" and self.spec.equivalence == "final_answer"
        plugin = plugins.Plugin(argument, name, given)
        return Admission(plugin, text_rule(name, final_only), self._judge_backend, self.spec.judge)

    def questions_in(self, table: Table, variables: Collection[str]) -> Sequence[OpenQuestion]:
        """The table's rows, for a prompt that shows these variables."""
        questions = read_open_questions(table, variables, self.most_draws, self.admission.name == RECORDED)
        current = not self._as_first_released
        has_records = table.has("format_version")
        for at, samples in enumerate(column_of(questions, "samples")):
            answers = list(map(self._answer_in, samples)) if may_hold_thinking("".join(samples)) else samples
            other_rules = has_records and made_by_other_rules(table.rows[at], current)
            if other_rules or answers != samples:
                self._bring_up_to_date(questions[at], answers)
        return questions

    def _read(self, table: Table, labelled: bool, answer_format: str | None) -> Sequence[OpenQuestion]:
        questions = self.questions_in(table, self.variables)
        if labelled:
            if not (table.has("answer") or table.has("correct") or plugins.is_callable(self.admission.name)):
                raise table.missing_column("answer")
            self.admission.require_labels(without_verdicts(questions))
        return questions

    def _bring_up_to_date(self, question: OpenQuestion, answers: list[str]) -> None:
        """Take recorded draws without their thinking, and forget what it or other text rules made of them."""
        if answers != question.samples or not plugins.is_callable(self.equivalence.name):
            question.same_as.clear()
        if self.admission.rule:
            question.correct.clear()
        question.samples[:] = answers

    def _answer_in(self, draw: str) -> str:
        return (draw if self._as_first_released else without_thinking(draw)).strip()

    def records(self, table: Table, answer_format: str | None) -> list[Row]:
        questions = self.read(table, labelled=False)
        labelled = [question for question in questions if question.references]
        self.admission.require_labels(labelled)
        self.draw(questions, [self.most_draws] * len(questions), run=JOB)
        self.label(labelled)
        count_failed_draws(questions)
        return list(map(self._record, questions))

    @cached_property
    def examples(self) -> Sequence[OpenQuestion]:
        return read_open_questions(few_shot_table(self.spec.few_shot), self.variables, None, False)

    def check(self, questions: Sequence[OpenQuestion]) -> None:
        """Fail now on a prompt that could not be drawn from. A dry run counts every draw here."""
        if self.live and (wanted := self._wanted(questions, [self.most_draws] * len(questions))):
            requests = calls_for(wanted, self.spec) if self.calls_a_pipeline else self._prompts(wanted)
            with naming_the_row(lambda: ((question, request.context) for question, request in requests)):
                self.backend().check([request_of(question, request) for question, request in requests])

    def draw(self, questions: Sequence[OpenQuestion], counts: Sequence[int], run: Run) -> None:
        """Bring each question up to its count of draws, in one batch."""
        if wanted := self._wanted(questions, counts):
            take = self._take_replies if self.calls_a_pipeline else self._take_generations
            take(wanted, run.named("Sampling"))
        self.equivalence.assign(questions, run)

    def label(self, questions: Sequence[OpenQuestion]) -> None:
        """Extend each question's `correct` to all its samples."""
        samples = column_of(questions, "samples")
        correct = column_of(questions, "correct")
        waiting = [at for at, verdicts in enumerate(correct) if len(verdicts) < len(samples[at])]
        unjudged = [samples[at][len(correct[at]) :] for at in waiting]
        for at, verdicts in zip(waiting, self.admission.verdicts(take(questions, waiting), unjudged), strict=True):
            correct[at].extend(verdicts)

    def complete(self, questions: Sequence[OpenQuestion]) -> None:
        """Give each question all its draws, merged and judged."""
        # A model gets one batch. Without one, each part is judged while the readings of its texts are still cached.
        asks_a_model = self.live or self.spec.judge or self.spec.nli
        for part in [questions] if asks_a_model else parts_of_rows(take(questions, file_order(questions))):
            self.draw(part, [self.most_draws] * len(part), JOB)
            self.label(part)

    @cached_property
    def variables(self) -> frozenset[str]:
        return template_variables(self.spec)

    @cached_property
    def _template(self) -> Template:
        return Template(self.spec.template)

    @cached_property
    def _opening(self) -> list[Message]:
        turns = [Message("system", self.spec.system or "")]
        for example in self.examples:
            turns += [*self._turns(example), Message("assistant", example.references[0])]
        return turns

    def _turns(self, question: OpenQuestion) -> list[Message]:
        asked = self._template.render(question.prompt_values(), question.place, with_cue=True)
        return [*question.history, Message("user", asked)]

    def _wanted(self, questions: Sequence[OpenQuestion], counts: Sequence[int]) -> list[_Draw]:
        wanted: list[_Draw] = []
        for at, (samples, count) in enumerate(zip(column_of(questions, "samples"), counts, strict=True)):
            if len(samples) >= count:
                continue
            question = questions[at]
            if not self.live:
                raise InputError(
                    f"{question.place}: it has {len(samples)} samples, and {count} are needed. Give every "
                    f"row as many, or calibrate with a lower {option('max_samples')}."
                )
            wanted += [(question, number) for number in range(len(samples), count)]
        return wanted

    def _prompts(self, wanted: Sequence[_Draw]) -> list[tuple[OpenQuestion, Sample]]:
        spec = self.spec
        settings = sampling_settings(spec.max_tokens, spec.temperature, spec.stop, spec.sample_seed)
        questions = {id(question): question for question, _ in wanted}
        chats = {key: Chat(merged([*self._opening, *self._turns(each)])) for key, each in questions.items()}
        return [(question, Sample(chats[id(question)], number, **settings)) for question, number in wanted]

    def _take_generations(self, wanted: Sequence[_Draw], run: Run) -> None:
        for (question, _), drawn in zip(wanted, generate_for(self.backend(), self._prompts(wanted), run), strict=True):
            question.add_draw(self._answer_in(drawn.text), logprob=drawn.logprob, failure=drawn.failure)

    def _take_replies(self, wanted: Sequence[_Draw], run: Run) -> None:
        for (question, _), reply in zip(wanted, replies_for(self.backend(), wanted, self.spec, run), strict=True):
            if isinstance(reply, Failure):
                question.add_draw("", failure=reply.reason)
            else:
                question.add_draw(self._answer_in(text_of_reply(reply)), confidence=reply.confidence)

    def _record(self, question: OpenQuestion) -> Row:
        names = ["samples", "correct", "logprobs", "same_as", "failed_draws"]
        if any(confidence is not None for confidence in question.confidences):
            names.append("confidences")
        drawn = {name: getattr(question, name) for name in names if getattr(question, name)}
        return as_record(question.columns | question.to_row() | drawn, self.spec.dump())

    def _judge_backend(self) -> Backend:
        stored = self.spec.judge.model if self.spec.judge else None
        if stored is None:
            return self.backend()
        options: BackendOptions = {}
        if not isinstance(self._judge, Backend):
            options = shared(self._backend_options) | self._judge_options
        self._judge = judge = reopen(stored, self._judge, **options)
        return judge


def count_failed_draws(questions: Sequence[OpenQuestion]) -> dict[str, int]:
    """How many rows had a draw fail, by the first reason."""
    failed = list(filter(None, column_of(questions, "failed_draws")))
    counts = Counter(reasons[0] for reasons in failed)
    if counts:
        draws = sum(map(len, failed))
        warn(f"{draws:,} draws failed, in {counts.total():,} rows ({', '.join(counts)}). They count as empty answers.")
    return dict(counts)
