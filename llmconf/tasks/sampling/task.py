"""`Sampling`: from labelled open-ended questions to a calibration."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Unpack

from llmconf.backends import Backend, BackendOptions, Model, Pipeline, backend
from llmconf.backends.options import shared
from llmconf.backends.settings import check_count, sampling_settings
from llmconf.backends.specs import entailment_model
from llmconf.core.sets.stopping import SetScoreName
from llmconf.data import limits, shipped
from llmconf.data.cells import is_missing, items
from llmconf.data.tables import Data, Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.tasks.evaluation import SetEvaluation
from llmconf.tasks.letter_scoring import choose_way
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.pipelines import refuse_prompt_settings
from llmconf.tasks.reading import Reading, table_of
from llmconf.tasks.sampling.adapter import Sampler, template_variables
from llmconf.tasks.sampling.admission import RECORDED, Admit, check_admission
from llmconf.tasks.sampling.calibrated import CalibratedSampling
from llmconf.tasks.sampling.equivalence import SameAnswer, check_equivalence
from llmconf.tasks.sampling.fit import MethodName, Preference, SamplingMethod, fit
from llmconf.tasks.sampling.rows import FIELDS, read_open_questions
from llmconf.tasks.sampling.sentences import SentenceScore
from llmconf.tasks.sampling.spec import JudgeSpec, SamplingSpec
from llmconf.tasks.spec import NEWEST_TEXT_RULES
from llmconf.tasks.task import Fitted, Texts
from llmconf.text.templates import template_source

_SHORT_ANSWER_TOKENS = 32


class Sampling(ModelTask[SamplingSpec, Sampler, SamplingMethod, CalibratedSampling, SetEvaluation]):
    """A task that gives each open question a set of answers, which holds an acceptable one with a chosen probability.

    It asks the model several times, and each reply is called a draw. Draws that agree are votes for one answer.

    Args:
        model: "hf:NAME", "openai:NAME", a `Pipeline`, or anything else that `llmconf.backend` takes. Leave it out if
            the rows carry their own draws in `samples`.
        max_samples: The most replies that are drawn for a question. Default: 20, or as many as the rows carry.
        stop_early: Stop drawing once the votes are clear (the default). Without that, sets are a little smaller and a
            gate answers a little more, for about twice the draws.
        admit: When a reply is acceptable: if it matches the labelled answer (match, the default), has its number
            (number), shares enough of its words (such as f1:0.5 or rouge_l:0.35), or a model says so (judge). In
            Python, also a function of (text, row).
        judge: The model that judges, if not the one that answers.
        judge_options: The keywords of `llmconf.backend` for the judge.
        equivalence: When two replies are one answer: if their texts are the same (text, the default), their final
            answers are (final_answer), or each implies the other (nli or nli:MODEL). In Python, also a function of two
            texts.
        system: A system prompt.
        template: A file with your own Jinja template for the prompt. In Python, also its text.
        few_shot: Labelled rows to show as examples in every prompt.
        max_tokens: The most tokens of a reply. Default: 32, or 256 with a template of your own.
        stop: A text that ends a reply. Default: the end of the line, or none with a template of your own.
        temperature: The temperature at which replies are drawn. Default: 1.
        depends_on: Whatever else the draws depend on, such as {"corpus": "v7"}.
        backend_options: The keywords of `llmconf.backend`, such as `dtype` and `cache`.
    """

    calibrated_type = CalibratedSampling
    adapter_type = Sampler
    _spec_type = SamplingSpec
    _method_type = SamplingMethod
    _sweep_alphas = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)

    def __init__(
        self,
        model: Model | None = None,
        *,
        max_samples: int | None = None,
        stop_early: bool = True,
        admit: Admit | None = None,
        judge: Model | None = None,
        judge_options: BackendOptions | None = None,
        equivalence: SameAnswer | None = None,
        system: str | None = None,
        template: PathLike | None = None,
        few_shot: Data | None = None,
        max_tokens: int | None = None,
        stop: Texts | None = None,
        temperature: float | None = None,
        depends_on: Mapping[str, object] | None = None,
        **backend_options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(model, backend_options)
        if judge_options and (judge is None or isinstance(judge, Backend)):
            raise InputError(f"The judge's settings need a judge by name, in {option('judge')}.")
        self._admit = "judge" if admit is None and judge is not None else admit
        self._stop_early = stop_early
        self._judge = judge
        self._judge_options: BackendOptions = judge_options or {}
        self._equivalence = equivalence
        self._template = template
        self._few_shot = few_shot
        checked = sampling_settings(1 if max_tokens is None else max_tokens, temperature or 0, stop or (), seed=0)
        self._plain_settings: dict[str, object] = {
            "max_samples": None
            if max_samples is None
            else check_count("max_samples", max_samples, most=limits.SAMPLES),
            "admit": None if self._admit is None else check_admission("admit", self._admit),
            "equivalence": None if equivalence is None else check_equivalence(equivalence),
            "max_tokens": None if max_tokens is None else checked["max_tokens"],
            "temperature": None if temperature is None else checked["temperature"],
            "stop": None if stop is None else checked["stop"],
            "system": system,
            "depends_on": depends_on,
        }

    def calibrate(
        self,
        data: Data,
        alpha: float = 0.1,
        *,
        delta: float | None = None,
        prefer: Preference | None = None,
        abstain: bool = False,
        method: MethodName | None = None,
        set_score: SetScoreName | None = None,
        sentence_alpha: float | None = None,
        sentence_admit: Admit | None = None,
        sentence_score: SentenceScore | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedSampling:
        """Calibrate on labelled rows, so that a set holds no acceptable answer at a rate of at most `alpha`.

        `delta`, `holdout`, `group_by`, `unit`, `merge_repeats`, `tune` and `seed` are as for
        `MultipleChoice.calibrate`. With `abstain` or the method clm, there are always tuning rows, and `delta` is 0.1
        by default.

        Args:
            prefer: Whether to keep the sets small (the default) or the draws few.
            abstain: Escalate the questions that the model is unsure of, and bound the misses among the others.
            method: A rule for stopping and keeping by its name, in place of a preference. clm is Conformal Language
                Modeling.
            set_score: For clm, whether it stops on the count of the kept draws, their greatest quality or the sum of
                their qualities. Default: whichever does best on the tuning rows.
            sentence_alpha: Also select sentences from the set, so that at most this share of the questions get an
                unacceptable one.
            sentence_admit: When a sentence is acceptable, compared with each sentence of the labelled answer. It takes
                the values of admit. Default: rouge_l:0.4.
            sentence_score: How a sentence's confidence is measured. In Python, also a function of (sentence, question).
                Default: grounding if the rows have a context, and else agreement.
        """
        chosen = SamplingMethod(
            alpha=alpha,
            delta=delta,
            prefer=prefer,
            abstain=abstain,
            method=method,
            set_score=set_score,
            sentence_alpha=sentence_alpha,
            sentence_admit=sentence_admit,
            sentence_score=sentence_score,
            holdout=holdout,
            group_by=group_by,
            unit=unit,
            merge_repeats=merge_repeats,
            tune=tune,
            seed=seed,
        )
        return self._calibrate(data, chosen, reading)

    def _fit_rows(
        self, adapter: Sampler, table: Table, method: SamplingMethod, reading: Reading
    ) -> Fitted[CalibratedSampling]:
        return fit(adapter, adapter.read(table, labelled=True), method, reading)

    def _settings(self, base: SamplingSpec, reading: Reading) -> Mapping[str, object]:
        settings = dict(self._plain_settings)
        if self._template is not None:
            settings["template"] = template_source(self._template)
        if self._few_shot is not None:
            settings["few_shot"] = _few_shot_rows(self._few_shot, base.changed(**settings), reading)
        return settings

    def _for_model(self, spec: SamplingSpec, table: Table, seed: int) -> SamplingSpec:
        if self.calls_a_pipeline:
            prompting = {name: self._plain_settings[name] for name in ("system", "max_tokens", "stop", "temperature")}
            refuse_prompt_settings(template=self._template, few_shot=self._few_shot, **prompting)
            if spec.admit == "judge" and self._judge is None:
                raise InputError(f"A pipeline cannot judge its own answers: name a model with {option('judge')}.")
            return self._with_helpers(spec)
        if self._template is None:
            spec = spec.changed(
                template=shipped.template("sampling").strip(), max_tokens=_SHORT_ANSWER_TOKENS, stop=["\n"]
            )
            spec = spec.changed(**self._plain_settings)
        read_open_questions(table, template_variables(spec), None, False)  # before the model is probed
        return self._with_helpers(spec).changed(sample_seed=seed)

    def _for_recorded(self, spec: SamplingSpec, table: Table) -> SamplingSpec:
        if self._judge is None and spec.admit == "judge":
            raise InputError(f"Recorded samples come with no model to judge them: name one with {option('judge')}.")
        spec = self._with_helpers(spec)
        if self._admit is None and any(not is_missing(row.get("correct")) for row in table.rows):
            spec = spec.changed(admit=RECORDED)
        if self._plain_settings["max_samples"] is None:
            most = max(len(items(row.get("samples")) or ()) for row in table.rows)
            spec = spec.changed(max_samples=max(most, 1))
        return spec

    def _with_helpers(self, spec: SamplingSpec) -> SamplingSpec:
        """The spec with its judge and its entailment model, where it has any."""
        if isinstance(self._judge_backend, Pipeline):
            raise InputError("A judge is a language model. To judge with a function of (text, row), pass it as admit=.")
        if self._judge is not None or spec.admit == "judge":
            judge = JudgeSpec(
                model=self._judge_backend.fingerprint if self._judge_backend else None,
                template=shipped.template("judge").strip(),
                scoring=choose_way(self._judge_backend or self._backend, None, None).with_schema(),
            )
            spec = spec.changed(judge=judge)
        return spec.changed(nli=self._nli.fingerprint) if self._nli else spec

    def _adapter(self, spec: SamplingSpec, model: Model | None) -> Sampler:
        return Sampler(
            spec.changed(text_rules=NEWEST_TEXT_RULES),  # also for older records, whose draws are compared again
            model,
            admit=self._admit,
            equivalence=self._equivalence,
            judge=self._judge_backend,
            nli=self._nli,
            stops_early=self._stop_early,
            **self._backend_options,
        )

    @cached_property
    def _judge_backend(self) -> Backend | None:
        if self._judge is None or isinstance(self._judge, Backend):
            return self._judge
        on_an_api = isinstance(self._judge, str) and self._judge.startswith("openai:")
        if on_an_api and "base_url" in self._backend_options and "base_url" not in self._judge_options:
            raise InputError("Say where the judge is, with --judge-base-url (judge_options= in Python).")
        return backend(self._judge, **shared(self._backend_options) | self._judge_options)

    @cached_property
    def _nli(self) -> Backend | None:
        kind, _, name = check_equivalence(self._equivalence or "text").partition(":")
        return entailment_model(name, **shared(self._backend_options, "device")) if kind == "nli" else None


def _few_shot_rows(few_shot: Data, spec: SamplingSpec, reading: Reading) -> list[Row]:
    examples = read_open_questions(table_of(few_shot, FIELDS, reading), template_variables(spec), None, False)
    if unanswered := next((example for example in examples if not example.references), None):
        raise InputError(f"{unanswered.place}: a few-shot example needs an answer.")
    return [replace(example, id=None, references=example.references[:1]).to_row() for example in examples]
