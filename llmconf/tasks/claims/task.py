"""`ClaimFilter`: from labelled responses to a calibration."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Unpack, cast, get_args

from llmconf.backends import JOB, Backend, BackendOptions, Model
from llmconf.backends.options import shared
from llmconf.backends.settings import check_count, sampling_settings
from llmconf.backends.specs import NLI_MODEL, entailment_model, has_local_extra
from llmconf.checks import one_of
from llmconf.core.risk.claims import PromiseName
from llmconf.data import shipped
from llmconf.data.tables import Data, Table
from llmconf.errors import InputError, option, warn
from llmconf.storage.files import PathLike
from llmconf.tasks import plugins
from llmconf.tasks.claims.adapter import ClaimsAdapter, Retriever, Scorer, as_list
from llmconf.tasks.claims.calibrated import CalibratedClaims
from llmconf.tasks.claims.decomposition import language_code, sentence_spans_of
from llmconf.tasks.claims.fit import FilterMethod, RuleName, fit
from llmconf.tasks.claims.pipeline import for_a_pipeline, write_responses
from llmconf.tasks.claims.rows import Response, read_responses
from llmconf.tasks.claims.spec import (
    GROUNDING,
    OF_A_MODEL,
    OF_EVIDENCE,
    SCORERS,
    SUPPLIED,
    ClaimsSpec,
    Decomposer,
    HowOften,
    Splitting,
)
from llmconf.tasks.evaluation import ClaimEvaluation
from llmconf.tasks.letter_scoring import Way, choose_way
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.pipelines import refuse_prompt_settings
from llmconf.tasks.reading import Reading
from llmconf.tasks.spec import NEWEST_TEXT_RULES
from llmconf.tasks.task import Fitted
from llmconf.text.templates import template_source

EVIDENCE_WINDOW = 128
_ROWS_TO_LOOK_FOR_PASSAGES = 5


class ClaimFilter(ModelTask[ClaimsSpec, ClaimsAdapter, FilterMethod, CalibratedClaims, ClaimEvaluation]):
    """A task that removes the doubtful claims from long answers, so that few answers keep a false one.

    Args:
        model: The model that writes, splits and scores responses, as far as that is needed. Leave it out for recorded
            scores, or to check responses that you supply against their evidence.
        scorers: How claims are scored: any of grounding, entailment, p_true, decisions, verbalised, likelihood and
            consistency, or the names of recorded scores. In Python, also functions of (claim, row). Default: those that
            the model and the rows allow.
        language: The language of the responses, as a code such as de, for finding sentences and pronouns. Default: en.
        decomposer: How a response that comes without claims is split: into its sentences (the default), or by the model
            into atomic facts.
        retriever: A function of (claim, question) that returns passages, in place of context or supplied evidence.
        nli: The model of the scorer entailment, which tells whether a passage supports a claim. It may be any
            classifier of pairs of texts, with two classes or three. Default: cross-encoder/nli-deberta-v3-xsmall.
        resamples: How many other answers the scorer consistency draws, to compare a claim with. Default: 5.
        system: A system prompt.
        template: A file with your own Jinja template for the prompt. In Python, also its text.
        max_tokens: The most tokens of an answer that the model writes. Default: 256.
        temperature: The temperature at which the model writes an answer. Default: 0.
        depends_on: Whatever else the scores depend on, such as {"corpus": "v7"}.
        backend_options: The keywords of `llmconf.backend`, such as `dtype` and `cache`.
    """

    calibrated_type = CalibratedClaims
    adapter_type = ClaimsAdapter
    _spec_type = ClaimsSpec
    _method_type = FilterMethod
    _sweep_alphas = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)

    def __init__(
        self,
        model: Model | None = None,
        *,
        scorers: Sequence[Scorer] | None = None,
        language: str | None = None,
        decomposer: Decomposer | None = None,
        retriever: Retriever | None = None,
        nli: str | Backend | None = None,
        resamples: int | None = None,
        system: str | None = None,
        template: PathLike | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        depends_on: Mapping[str, object] | None = None,
        **backend_options: Unpack[BackendOptions],
    ) -> None:
        super().__init__(model, backend_options)
        if retriever is not None and not callable(retriever):
            raise InputError(f"retriever must be a function of (claim, question); got {retriever!r}.")
        self._scorers = as_list(scorers)
        self._retriever = retriever
        self._nli_named = nli
        self._template = template
        self._names = list(map(plugins.name_of, self._scorers))
        if len(set(self._names)) < len(self._names) or (scorers is not None and not self._names):
            raise InputError(f"scorers must be one or more, each with a name of its own; got {self._names}.")
        checked = sampling_settings(1 if max_tokens is None else max_tokens, temperature or 0, (), seed=0)
        self._plain_settings: dict[str, object] = {
            "language": None if language is None else language_code(language),
            "decomposer": None if decomposer is None else one_of("decomposer", decomposer, Decomposer),
            "evidence": None if retriever is None else plugins.name_of(retriever),
            "resamples": None if resamples is None else check_count("resamples", resamples),
            "max_tokens": None if max_tokens is None else checked["max_tokens"],
            "temperature": None if temperature is None else checked["temperature"],
            "system": system,
            "depends_on": depends_on,
        }

    def calibrate(
        self,
        data: Data,
        alpha: float = 0.1,
        *,
        promise: PromiseName | None = None,
        max_false: int | None = None,
        rule: RuleName | None = None,
        delta: float | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        tune: bool = True,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedClaims:
        """Calibrate on responses with labelled claims, so that at most `alpha` of new responses keep a false claim.

        `delta`, `holdout`, `group_by`, `unit`, `merge_repeats`, `tune` and `seed` are as for
        `MultipleChoice.calibrate`.

        Args:
            promise: What alpha bounds. For none_false, the default, it is the chance that a response keeps a false
                claim. For few_false it is the chance that it keeps more than a few, and for false_share the expected
                share of false claims among the kept ones.
            max_false: How many false claims a response may keep, for the promise few_false.
            rule: With product, claims are kept while the product of their probabilities is high, which leaves fewer
                responses empty. With threshold, each claim is kept if its own score is high. Default: product if the
                promise is none_false and the scores are probabilities.
        """
        method = FilterMethod(
            alpha=alpha,
            promise=promise,
            max_false=max_false,
            rule=rule,
            delta=delta,
            holdout=holdout,
            group_by=group_by,
            unit=unit,
            merge_repeats=merge_repeats,
            tune=tune,
            seed=seed,
        )
        return self._calibrate(data, method, reading)

    def _fit_rows(
        self, adapter: ClaimsAdapter, table: Table, method: FilterMethod, reading: Reading
    ) -> Fitted[CalibratedClaims]:
        return fit(adapter, adapter.read(table, labelled=True), self._names, method, reading)

    def _settings(self, base: ClaimsSpec, reading: Reading) -> Mapping[str, object]:
        return self._plain_settings | {
            "template": template_source(self._template) if self._template else None,
            "nli": self._nli.fingerprint if self._nli_named else None,
        }

    def _live_adapter(self, spec: ClaimsSpec, table: Table, seed: int) -> ClaimsAdapter:
        if self._model is None:
            return self._adapter(self._for_model(spec, table, seed), None)
        return super()._live_adapter(spec, table, seed)

    def _for_model(self, spec: ClaimsSpec, table: Table, seed: int) -> ClaimsSpec:
        spec = self._with_sources(spec, read_responses(table))
        if self.calls_a_pipeline:
            prompting = {name: self._plain_settings[name] for name in ("system", "max_tokens", "temperature")}
            refuse_prompt_settings(template=self._template, **prompting)
            spec = self._with_passages_of_replies(spec, table)
        names = self._names or self._default_scorers(spec)
        if self.calls_a_pipeline:
            spec = for_a_pipeline(spec, names)
        if unknown := [name for name in names if name not in SCORERS and not plugins.is_callable(name)]:
            raise InputError(f"A scorer is one of {', '.join(SCORERS)}, or a function; got {unknown[0]!r}.")
        self._require_inputs(spec, names, table.name)
        compares_answers = "consistency" in names
        by_entailment = compares_answers and bool(
            self._nli_named or self.calls_a_pipeline or (not self._backend.paid and has_local_extra())
        )
        asks_for_support = compares_answers and not by_entailment
        if self._nli_named and not (by_entailment or "entailment" in names):
            raise InputError(f"{option('nli')} is for the scorers entailment and consistency, and neither is used.")

        scoring: dict[str, object] = {}
        if "p_true" in names or asks_for_support:
            scoring["p_true"] = choose_way(self._backend, None, None).with_schema().dump()
        ways: tuple[Way, ...] = ("verbalised", "decisions")
        scoring |= {way: choose_way(self._backend, way, None).dump() for way in ways if way in names}
        prompts = {
            "atoms": spec.decomposer == "atomic",
            "truth": any(name in names for name in ("p_true", *ways)),
            "support": asks_for_support,
        }
        return spec.changed(
            inputs=spec.inputs if self._model is not None else {"context": spec.inputs["context"]},
            scorers=names,
            statements=True,
            scoring=scoring,
            prompts={name: shipped.template(f"claims_{name}").strip() for name, used in prompts.items() if used},
            nli=self._nli.fingerprint if by_entailment or "entailment" in names else None,
            template=spec.template or _answer_template(),
            sample_seed=seed,
            text_rules=NEWEST_TEXT_RULES,
        )

    def _with_sources(self, spec: ClaimsSpec, rows: Sequence[Response]) -> ClaimsSpec:
        """The spec with where responses, claims and evidence come from, as the rows show."""
        split = [row for row in rows if row.claims is not None]
        splitting = _splitting_of(split, spec.language)
        if self._plain_settings["decomposer"] is None and splitting is None:
            spec = spec.changed(decomposer=SUPPLIED)
        if splitting == "lines":
            warn(
                "These claims are sentences as llmconf 0.1 found them, so new responses are split that way too, "
                "headings and code included. To have them read as Markdown, label the responses again."
            )
        if spec.evidence is None and any(claim.evidence is not None for row in split for claim in row.claims or ()):
            spec = spec.changed(evidence=SUPPLIED)
        elif spec.evidence is None and any(row.context for row in rows):
            spec = spec.changed(evidence="context")
        return spec.changed(
            splitting=splitting or "markdown",
            generator=SUPPLIED if split or any(row.response is not None for row in rows) else "model",
            inputs={
                "question": _how_often(bool(row.text or row.history) for row in rows),
                "context": _how_often(bool(row.context) for row in rows),
            },
        )

    def _with_passages_of_replies(self, spec: ClaimsSpec, table: Table) -> ClaimsSpec:
        """The default scorers depend on whether a pipeline returns passages, which its first replies show."""
        if self._names or spec.evidence or spec.generator != "model" or self._backend.dry_run:
            return spec
        trial = spec.changed(scorers=[GROUNDING], template=_answer_template()).with_fields(self._backend.fingerprint)
        rows = ClaimsAdapter(trial, self._backend).read(table, labelled=False)[:_ROWS_TO_LOOK_FOR_PASSAGES]
        write_responses(self._backend, rows, trial, JOB)  # the cache keeps these replies for the job itself
        return spec.changed(evidence="context") if any(row.context for row in rows) else spec

    def _default_scorers(self, spec: ClaimsSpec) -> list[str]:
        """All that can run, less the dear ones where calls cost money."""
        by_evidence = list(OF_EVIDENCE) if self._nli_named or has_local_extra() else [GROUNDING]
        if self.calls_a_pipeline:
            return by_evidence if spec.evidence and spec.generator == "model" else ["consistency"]
        if self._model is None:
            return by_evidence if spec.evidence else ["p_true"]
        free = not self._backend.paid
        asked = spec.inputs["question"] == "always"
        wanted = {
            "p_true": True,
            "verbalised": not free,
            "likelihood": asked and free and self._backend.supports("likelihoods"),
            "consistency": asked and free and not spec.evidence and self._backend.supports("sample"),
        }
        return [name for name, used in wanted.items() if used] + (by_evidence if spec.evidence else [])

    def _require_inputs(self, spec: ClaimsSpec, names: Sequence[str], table: str) -> None:
        jobs = {"to write answers": spec.generator == "model", "to split them": spec.decomposer == "atomic"}
        jobs |= {f"for the scorer {name}": name in names for name in OF_A_MODEL}
        if self._model is None and (job := next((job for job, needed in jobs.items() if needed), None)):
            raise InputError(f"{table} needs a model {job}: pass {option('model')}.")
        if not spec.evidence and (name := next((name for name in OF_EVIDENCE if name in names), None)):
            raise InputError(f"The scorer {name} needs evidence, and {table} has no context, evidence or retriever.")
        needs_questions = spec.generator == "model" or "likelihood" in names or "consistency" in names
        if needs_questions and not self.calls_a_pipeline and spec.inputs["question"] != "always":
            raise InputError(f"Every row of {table} needs a question, to be answered or for likelihood or consistency.")

    def _adapter(self, spec: ClaimsSpec, model: Model | None) -> ClaimsAdapter:
        if not spec.live:
            return ClaimsAdapter(spec, model, **self._backend_options)
        nli = self._nli if spec.nli and "_nli" in vars(self) else None  # records bring their own, opened when needed
        return ClaimsAdapter(
            spec, model, scorers=self._scorers, retriever=self._retriever, nli=nli, **self._backend_options
        )

    @cached_property
    def _nli(self) -> Backend:
        if isinstance(self._nli_named, Backend):
            return self._nli_named
        options = shared(self._backend_options, "device")
        return entailment_model(self._nli_named or NLI_MODEL, window=EVIDENCE_WINDOW, **options)


def _answer_template() -> str:
    return shipped.template("claims_answer").strip()


def _splitting_of(rows: Sequence[Response], language: str) -> Splitting | None:
    """The splitting whose sentences are exactly these rows' claims. New responses must be split as they were."""
    for splitting in get_args(Splitting):
        if all(sentence_spans_of(row, language, splitting) is not None for row in rows):
            return cast(Splitting, splitting)
    return None


def _how_often(flags: Iterable[bool]) -> HowOften:
    seen = set(flags)
    if len(seen) > 1:
        return "sometimes"
    return "always" if True in seen else "never"
