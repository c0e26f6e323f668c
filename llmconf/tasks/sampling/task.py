"""`Sampling`: from labelled open-ended questions to a calibration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Unpack

from llmconf.backends import Backend, backend
from llmconf.backends.protocol import check_count, sampling_settings
from llmconf.backends.specs import entailment_model, shared
from llmconf.core.sets.stopping import SetScoreName
from llmconf.data import limits, shipped
from llmconf.data.cells import is_missing
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import CURRENT_RULES, Fingerprint
from llmconf.tasks.letter_scoring import choose_way, with_schema
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.reading import Reading, table_of
from llmconf.tasks.sampling.adapter import Drawer, template_variables
from llmconf.tasks.sampling.admission import RECORDED, check_admission
from llmconf.tasks.sampling.calibrated import CalibratedSampling
from llmconf.tasks.sampling.equivalence import check_equivalence
from llmconf.tasks.sampling.fit import SamplingMethod, fit
from llmconf.tasks.sampling.rows import FIELDS, OpenQuestion, read_open_questions
from llmconf.text.templates import template_source

_SHORT_ANSWERS: Fingerprint = {"max_tokens": 32, "stop": ["\n"]}


class Sampling(ModelTask[OpenQuestion, CalibratedSampling]):
    """Sets of generations that hold an acceptable one with a chosen probability, from as few draws as it takes.

    model        "hf:NAME", "openai:NAME", or anything else that `llmconf.backend` takes; none for recorded samples
    max_samples  the most draws for a question: 20, or as many as the rows carry
    admit        what is acceptable: "match" (the default), "number", "f1:0.5", "rouge_l:0.35", "judge", or a
                 function of (text, row)
    judge        the model that judges, if not the one that answers; `judge_options` go to `llmconf.backend` for it
    equivalence  which draws are one answer: "text" (the default), "final_answer", "nli", or a function of two texts
    system, template, few_shot, depends_on    as for `MultipleChoice`
    max_tokens, stop    32 and the end of the line; with a template of your own, 256 and none
    temperature  1

    Further arguments, such as dtype and cache, go to `llmconf.backend`.
    """

    _scorer_type, _method_type = Drawer, SamplingMethod
    _sweep_alphas = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
    _recorded_defaults: ClassVar = {
        "task": "sampling", "model": None, "max_samples": 20, "admit": "match", "judge": None, "equivalence": "text",
        "nli": None, "depends_on": {},
    }  # fmt: skip
    _live_defaults: ClassVar = {
        "model": "", "system": None, "template": "", "few_shot": [], "max_tokens": 256, "temperature": 1.0, "stop": [],
        "sample_seed": 0,
    }  # fmt: skip

    def __init__(
        self,
        model: Any = None,
        *,
        max_samples: int | None = None,
        admit: str | Callable[[str, Row], bool] | None = None,
        judge: Any = None,
        judge_options: Mapping[str, Any] | None = None,
        equivalence: str | Callable[[str, str], bool] | None = None,
        system: str | None = None,
        template: PathLike | None = None,
        few_shot: Any = None,
        max_tokens: int | None = None,
        stop: Sequence[str] | None = None,
        temperature: float | None = None,
        depends_on: Mapping[str, Any] | None = None,
        **backend_options: Any,
    ) -> None:
        super().__init__(model, backend_options)
        self._admit = "judge" if admit is None and judge is not None else admit
        self._judge, self._judge_options, self._equivalence = judge, dict(judge_options or {}), equivalence
        self._template, self._few_shot = template, few_shot
        decoding: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature, "stop": stop}
        given = {name: value for name, value in decoding.items() if value is not None}
        checked = sampling_settings(**{name: self._live_defaults[name] for name in decoding} | given, seed=0)
        self._plain_settings: Fingerprint = {
            **{name: checked[name] for name in given},
            "max_samples": None
            if max_samples is None
            else check_count("max_samples", max_samples, most=limits.SAMPLES),
            "admit": None if self._admit is None else check_admission("admit", self._admit),
            "equivalence": None if equivalence is None else check_equivalence(equivalence),
            "system": system,
            "depends_on": depends_on,
        }

    def calibrate(
        self,
        data: Any,
        alpha: float = 0.1,
        *,
        delta: float | None = None,
        prefer: str | None = None,
        abstain: bool = False,
        method: str | None = None,
        set_score: SetScoreName | None = None,
        sentence_alpha: float | None = None,
        sentence_admit: str | Callable[[str, Row], bool] | None = None,
        sentence_score: Callable[[str, str], float] | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedSampling:
        """Calibrate on labelled rows, so that a set holds no acceptable answer at a rate of at most `alpha`.

        prefer          "small_sets" (the default) or "few_draws"
        abstain         escalate the questions that the model is unsure of, and bound the misses among the others
        method          in place of `prefer`: "frequency", "few_draws", "fixed_count" or "clm"
        set_score       for clm, stop on the "count", "max" or "sum" of the kept draws; by default, the best
        sentence_alpha  also select sentences, so that any of them is unacceptable at a rate of at most this
        sentence_admit  as `admit`, against the sentences of the reference; "rouge_l:0.4" by default
        sentence_score  a function of (sentence, question), in place of agreement between draws
        delta, holdout, group_by, unit, merge_repeats, seed    as for `MultipleChoice`
        The method clm, and abstaining, always have a delta: 0.1 by default.
        """
        common: dict[str, Any] = {"holdout": holdout, "delta": delta, "group_by": group_by, "unit": unit, "seed": seed}
        common["merge_repeats"] = merge_repeats
        chosen = SamplingMethod(
            alpha=alpha,
            prefer=prefer,
            abstain=abstain,
            method=method,
            set_score=set_score,
            sentence_alpha=sentence_alpha,
            sentence_admit=sentence_admit,
            sentence_score=sentence_score,
            **common,
        )
        return self._calibrate(data, chosen, reading)

    def _fit(
        self, scorer: Drawer, rows: list[OpenQuestion], method: SamplingMethod, reading: Reading
    ) -> tuple[CalibratedSampling, list[OpenQuestion]]:
        return fit(scorer, rows, method, reading)

    def _stated(self, base: Fingerprint, reading: Reading) -> Fingerprint:
        stated = dict(self._plain_settings)
        if self._template is not None:
            stated["template"] = template_source(self._template)
        if self._few_shot is not None:
            table = table_of(self._few_shot, FIELDS, reading)
            examples = read_open_questions(table, template_variables(base | stated), None, False)
            if unanswered := next((example for example in examples if not example.references), None):
                raise InputError(f"{unanswered.place}: a few-shot example needs an answer.")
            stated["few_shot"] = [replace(e, id=None, references=e.references[:1]).to_row() for e in examples]
        return stated

    def _for_model(self, fingerprint: Fingerprint, table: Table, seed: int) -> Fingerprint:
        settled: Fingerprint = {"sample_seed": seed}
        if self._template is None:
            settled["template"] = shipped.template("sampling").strip()
            settled |= {name: value for name, value in _SHORT_ANSWERS.items() if name not in self._plain_settings}
        read_open_questions(table, template_variables(fingerprint | settled), None, False)  # before a probe
        return settled | self._helpers(fingerprint)

    def _for_recorded(self, fingerprint: Fingerprint, table: Table) -> Fingerprint:
        settled = self._helpers(fingerprint)
        if self._admit is None and any(not is_missing(row.get("correct")) for row in table.rows):
            settled["admit"] = RECORDED
        if self._plain_settings["max_samples"] is None:
            settled["max_samples"] = max(1, *(len(row.samples) for row in read_open_questions(table, (), None, False)))
        return settled

    def _helpers(self, fingerprint: Fingerprint) -> Fingerprint:
        """The fingerprints of the judge and the NLI model, where there are any."""
        helpers: Fingerprint = {"nli": self._nli and self._nli.fingerprint}
        if self._judge is not None or fingerprint["admit"] == "judge":
            if self._judge is None and fingerprint["model"] is None:
                raise InputError(f"Recorded samples come with no model to judge them: name one with {option('judge')}.")
            helpers["judge"] = {
                "model": self._judge_backend and self._judge_backend.fingerprint,
                "template": shipped.template("judge").strip(),
                "scoring": with_schema(choose_way(self._judge_backend or self._backend, None, None)),
            }
        return helpers

    def _scorer(self, fingerprint: Fingerprint, model: Any) -> Drawer:
        functions: dict[str, Any] = {"admit": self._admit, "equivalence": self._equivalence}
        fingerprint = fingerprint | CURRENT_RULES  # also for older records, whose draws are compared again
        return Drawer(
            fingerprint, model, judge=self._judge_backend, nli=self._nli, **functions, **self._backend_options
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
        kind, _, name = (self._plain_settings["equivalence"] or "").partition(":")
        return entailment_model(name, **shared(self._backend_options, "device")) if kind == "nli" else None
