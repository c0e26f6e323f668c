"""`ClaimFilter`: from labelled responses to a calibration."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Unpack

from llmconf.backends import Backend
from llmconf.backends.protocol import check_count, sampling_settings
from llmconf.backends.specs import NLI_MODEL, entailment_model, has_local_extra, shared
from llmconf.data import shipped
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint
from llmconf.tasks import plugins
from llmconf.tasks.claims.adapter import SUPPLIED, ClaimScorer, as_list, is_split_by_sentence
from llmconf.tasks.claims.calibrated import CalibratedClaims
from llmconf.tasks.claims.fit import ClaimsMethod, fit
from llmconf.tasks.claims.rows import Response, read_responses
from llmconf.tasks.claims.scorers import OF_A_MODEL, SCORERS
from llmconf.tasks.letter_scoring import choose_way
from llmconf.tasks.model_task import ModelTask
from llmconf.tasks.reading import Reading
from llmconf.text.templates import template_source

EVIDENCE_WINDOW = 128


class ClaimFilter(ModelTask[Response, CalibratedClaims]):
    """Answers with their doubtful claims removed, so that a false one is left with a chosen probability.

    model       answers, splits and scores, as far as that is needed; none for recorded scores or entailment alone
    scorers     any of "p_true", "verbalised", "likelihood", "consistency", "entailment" and functions of
                (claim, row); or which recorded scores to use. By default, those that the model and the rows allow
    decomposer  "sentences" (the default) or "atomic", for responses that come without claims
    retriever   a function of (claim, question) that returns passages, in place of context or supplied evidence
    nli         the model for entailment: cross-encoder/nli-deberta-v3-xsmall, or another name or a backend
    resamples   the other answers that consistency draws: 5
    system, template, max_tokens, temperature    how an answer is written: 256 tokens, at temperature 0
    depends_on  as for `MultipleChoice`

    Further arguments, such as dtype and cache, go to `llmconf.backend`.
    """

    _scorer_type, _method_type = ClaimScorer, ClaimsMethod
    _sweep_alphas = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
    _recorded_defaults: ClassVar = {"task": "claims", "model": None, "depends_on": {}}
    _live_defaults: ClassVar = {
        "generator": SUPPLIED, "decomposer": "sentences", "evidence": None, "inputs": {}, "scorers": [], "scoring": {},
        "prompts": {}, "nli": None, "resamples": 5, "system": None, "template": "", "max_tokens": 256,
        "temperature": 0.0, "sample_seed": 0,
    }  # fmt: skip

    def __init__(
        self,
        model: Any = None,
        *,
        scorers: Sequence[str | Callable[[str, Row], float | None]] | None = None,
        decomposer: str | None = None,
        retriever: Callable[[str, str], str | Sequence[str]] | None = None,
        nli: str | Backend | None = None,
        resamples: int | None = None,
        system: str | None = None,
        template: PathLike | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        depends_on: Mapping[str, Any] | None = None,
        **backend_options: Any,
    ) -> None:
        super().__init__(model, backend_options)
        if decomposer not in (None, "sentences", "atomic"):
            raise InputError(f"decomposer must be sentences or atomic; got {decomposer!r}.")
        if retriever is not None and not callable(retriever):
            raise InputError(f"retriever must be a function of (claim, question); got {retriever!r}.")
        self._scorers, self._retriever, self._nli_named, self._template = as_list(scorers), retriever, nli, template
        self._names: list[str] = [plugins.name_of(each) for each in self._scorers]
        if len(set(self._names)) < len(self._names) or (scorers is not None and not self._names):
            raise InputError(f"scorers must be one or more, each with a name of its own; got {self._names}.")
        checked = sampling_settings(1 if max_tokens is None else max_tokens, temperature or 0, (), 0)
        self._plain_settings: Fingerprint = {
            "decomposer": decomposer,
            "evidence": plugins.name_of(retriever),
            "resamples": None if resamples is None else check_count("resamples", resamples),
            "max_tokens": max_tokens and checked["max_tokens"],
            "temperature": None if temperature is None else checked["temperature"],
            "system": system,
            "depends_on": depends_on,
        }

    def calibrate(
        self,
        data: Any,
        alpha: float = 0.1,
        *,
        promise: str | None = None,
        max_false: int | None = None,
        delta: float | None = None,
        holdout: float | None = None,
        group_by: str | None = None,
        unit: str | None = None,
        merge_repeats: bool | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> CalibratedClaims:
        """Calibrate on responses whose claims are labelled true or false.

        promise    "none_false" (the default): with probability 1 - alpha, no kept claim is false
                   "few_false": the same, for at most `max_false` of them
                   "false_share": the expected share of false ones among the kept is at most alpha
        delta, holdout, group_by, unit, merge_repeats, seed    as for `MultipleChoice`
        """
        common: dict[str, Any] = {"holdout": holdout, "delta": delta, "group_by": group_by, "unit": unit, "seed": seed}
        common["merge_repeats"] = merge_repeats
        return self._calibrate(data, ClaimsMethod(alpha=alpha, promise=promise, max_false=max_false, **common), reading)

    def _fit(
        self, scorer: ClaimScorer, rows: list[Response], method: ClaimsMethod, reading: Reading
    ) -> tuple[CalibratedClaims, list[Response]]:
        recorded = sorted({name for row in rows for claim in row.claims or () for name in claim.scores})
        available = scorer.fingerprint.get("scorers", recorded)
        if not available or not set(self._names) <= set(available):
            raise InputError(f"scorers must be among those that the claims have, {available}; got {self._names}.")
        return fit(scorer, rows, [name for name in available if name in (self._names or available)], method, reading)

    def _stated(self, base: Fingerprint, reading: Reading) -> Fingerprint:
        return self._plain_settings | {
            "template": self._template and template_source(self._template),
            "nli": self._nli_named and self._nli.fingerprint,
        }

    def _live_scorer(self, fingerprint: Fingerprint, table: Table, seed: int) -> ClaimScorer:
        if self._model is None:
            return self._scorer(fingerprint | self._for_model(fingerprint, table, seed), None)
        return super()._live_scorer(fingerprint, table, seed)  # type: ignore[return-value]

    def _for_model(self, fingerprint: Fingerprint, table: Table, seed: int) -> Fingerprint:
        rows = read_responses(table)
        settled = self._sources(fingerprint, rows)
        names = self._names or self._default_scorers(settled)
        if unknown := [name for name in names if name not in SCORERS and not plugins.is_callable(name)]:
            raise InputError(f"A scorer is one of {', '.join(SCORERS)}, or a function; got {unknown[0]!r}.")
        self._require_inputs(settled, names, table.name)
        with_nli = "entailment" in names or (
            "consistency" in names and (self._nli_named or (not self._backend.paid and has_local_extra()))
        )
        asks = {
            "p_true": "p_true" in names or ("consistency" in names and not with_nli),
            "verbalised": "verbalised" in names,
        }
        prompts = {
            "atoms": settled["decomposer"] == "atomic",
            "truth": "p_true" in names or "verbalised" in names,
            "support": "consistency" in names and not with_nli,
        }
        ways = {"p_true": None, "verbalised": "verbalised"}
        return settled | {
            "inputs": settled["inputs"] if self._model is not None else {"context": settled["inputs"]["context"]},
            "scorers": names,
            "scoring": {name: choose_way(self._backend, ways[name], None) for name, used in asks.items() if used},
            "prompts": {name: shipped.template(f"claims_{name}").strip() for name, used in prompts.items() if used},
            "nli": self._nli.fingerprint if with_nli else None,
            "template": fingerprint["template"] or shipped.template("claims_answer").strip(),
            "sample_seed": seed,
        }

    def _sources(self, fingerprint: Fingerprint, rows: Sequence[Response]) -> Fingerprint:
        """Where responses, claims and evidence come from, as the rows show."""
        split = [row for row in rows if row.claims is not None]
        decomposer = fingerprint["decomposer"]
        if self._plain_settings["decomposer"] is None and not all(map(is_split_by_sentence, split)):
            decomposer = SUPPLIED
        inputs = {
            "question": _how_often(bool(row.text or row.history) for row in rows),
            "context": _how_often(bool(row.context) for row in rows),
        }
        with_evidence = any(claim.evidence is not None for row in split for claim in row.claims or ())
        found = SUPPLIED if with_evidence else None if inputs["context"] == "never" else "context"
        return {
            "generator": SUPPLIED if split or any(row.response is not None for row in rows) else "model",
            "decomposer": decomposer,
            "evidence": fingerprint["evidence"] or found,
            "inputs": inputs,
        }

    def _default_scorers(self, sources: Fingerprint) -> list[str]:
        """All that can run, less the dear ones where calls cost money."""
        if self._model is None:
            return ["entailment"] if sources["evidence"] else ["p_true"]
        asked, free = sources["inputs"]["question"] == "always", not self._backend.paid
        wanted = {
            "p_true": True,
            "verbalised": not free,
            "likelihood": asked and free and self._backend.supports("likelihoods"),
            "consistency": asked and free and not sources["evidence"] and self._backend.supports("sample"),
            "entailment": sources["evidence"] and (self._nli_named or has_local_extra()),
        }
        return [name for name, used in wanted.items() if used]

    def _require_inputs(self, sources: Fingerprint, names: Sequence[str], table: str) -> None:
        jobs = {"to write answers": sources["generator"] == "model", "to split them": sources["decomposer"] == "atomic"}
        jobs |= {f"for the scorer {name}": name in names for name in OF_A_MODEL}
        if self._model is None and (job := next((job for job, needed in jobs.items() if needed), None)):
            raise InputError(f"{table} needs a model {job}: pass {option('model')}.")
        if "entailment" in names and not sources["evidence"]:
            raise InputError(f"Entailment needs evidence, and {table} has no context, no evidence and no retriever.")
        if sources["inputs"]["question"] != "always" and (
            sources["generator"] == "model" or {"likelihood", "consistency"} & set(names)
        ):
            raise InputError(f"Every row of {table} needs a question, to be answered or for likelihood or consistency.")

    def _scorer(self, fingerprint: Fingerprint, model: Any) -> ClaimScorer:
        functions: dict[str, Any] = (
            {"scorers": self._scorers, "retriever": self._retriever} if "scorers" in fingerprint else {}
        )
        nli = self._nli if fingerprint.get("nli") and "_nli" in vars(self) else None
        return ClaimScorer(fingerprint, model, nli=nli, **functions, **self._backend_options)

    @cached_property
    def _nli(self) -> Backend:
        if isinstance(self._nli_named, Backend):
            return self._nli_named
        return entailment_model(
            self._nli_named or NLI_MODEL, window=EVIDENCE_WINDOW, **shared(self._backend_options, "device")
        )


def _how_often(flags: Iterable[bool]) -> str:
    seen = set(flags)
    return "sometimes" if len(seen) > 1 else "always" if True in seen else "never"
