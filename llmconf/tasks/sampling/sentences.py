"""The confident sentences within long answers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

import numpy as np

from llmconf.backends import SERVING, Backend, BackendOptions, Failure, Likelihoods
from llmconf.backends.options import shared
from llmconf.backends.specs import NLI_MODEL, entailment_model
from llmconf.checks import one_of
from llmconf.core.arrays import Floats
from llmconf.core.statements import Subject
from llmconf.core.thresholds import Thresholds
from llmconf.storage.documents import Document, digest
from llmconf.storage.fingerprints import require_match
from llmconf.tasks import plugins
from llmconf.tasks.asking import answer_for
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.admission import Admission
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.text.evidence import IndexedEvidence
from llmconf.text.grounding import FIXED_WEIGHTS, GroundingWeights, ground
from llmconf.text.markdown.blocks import parse
from llmconf.text.markdown.leaning import ClaimReading, read_claims
from llmconf.text.markdown.pieces import pieces
from llmconf.text.overlap import rouge_l, sentences

SentenceScoreName = Literal["agreement", "grounding", "entailment"]
SentenceScore = SentenceScoreName | Callable[[str, str], float]


@dataclass(frozen=True)
class SentenceScorer:
    """Scores sentences in the way that `plugin` names: by a scorer of claims, by agreement or by the user's function.

    `grounding` has the weights for the scorer of that name, and `nli` the model for entailment.
    """

    admission: Admission
    plugin: plugins.Plugin
    row_draws: RowDraws
    grounding: GroundingWeights | None = None
    nli: Backend | None = None

    @classmethod
    def named(
        cls,
        score: SentenceScore | None,
        questions: Sequence[OpenQuestion],
        admission: Admission,
        row_draws: RowDraws,
        options: BackendOptions,
    ) -> Self:
        """Make the scorer that a user asks for. The default is grounding where rows have a context."""
        if score is None:
            score = "grounding" if any(question.context for question in questions) else "agreement"
        elif not callable(score):
            score = one_of("sentence_score", score, SentenceScoreName)
        return cls(
            admission,
            plugins.Plugin("sentence_score", plugins.name_of(score), score),
            row_draws,
            FIXED_WEIGHTS if score == "grounding" else None,
            entailment_model(NLI_MODEL, **shared(options, "device")) if score == "entailment" else None,
        )

    @classmethod
    def from_dict(
        cls,
        stored: Document,
        score: SentenceScore | None,
        admission: Admission,
        row_draws: RowDraws,
        options: BackendOptions,
    ) -> Self:
        """Read back what `to_dict` wrote. `score` is the user's function, if it is passed again."""
        plugins.require_same("sentence_score", stored["score"], score)
        nli = None
        if fingerprint := stored.get("nli"):
            nli_options = shared(options, "device")
            nli_options["revision"] = fingerprint["revision"]
            nli = entailment_model(fingerprint["model"], **nli_options)
            require_match(fingerprint, nli.fingerprint, "The NLI model", "the one that was calibrated")
        grounding = GroundingWeights.from_dict(stored["grounding"]) if "grounding" in stored else None
        return cls(admission, plugins.Plugin("sentence_score", stored["score"], score), row_draws, grounding, nli)

    def to_dict(self) -> dict[str, object]:
        stored: dict[str, object] = {"admit": self.admission.name, "score": self.plugin.stored}
        if self.grounding:
            stored["grounding"] = self.grounding.to_dict()
        if self.nli:
            stored["nli"] = self.nli.fingerprint
        return stored

    def confidences(self, question: OpenQuestion, draws: int) -> tuple[list[tuple[int, str]], Floats]:
        """Each sentence with its draw, and its confidence (columns) after each number of draws.

        Grounding and entailment are the support from the row's context. Without one, they are the mean support from
        the other draws so far. Agreement is that mean of the ROUGE-L with another draw's nearest sentence.
        """
        samples = question.samples[:draws]
        as_claims = bool(self.grounding or self.nli)
        claims = {sample: _read(sample, question.text) for sample in set(samples) if as_claims}
        found = [
            (at, part)
            for at, sample in enumerate(samples)
            for part in (claims[sample][0] if as_claims else sentences(sample))
        ]
        owners = np.array([at for at, _ in found], dtype=np.int64)
        texts = [part for _, part in found]
        if plugins.is_callable(self.plugin.stored):
            results = (self.plugin.run(question.place, text, question.text) for text in texts)
            scores = [self.plugin.as_number(question.place, result) for result in results]
            values = np.repeat(np.array(scores, dtype=np.float64)[:, None], draws, axis=1)
        elif as_claims and question.context:
            support = self._support(question, [claims[sample][1] for sample in samples], question.context)
            values = np.repeat(support[:, None], draws, axis=1)
        else:
            by_draw = np.zeros((draws, len(found)))
            if as_claims:
                readings = [claims[sample][1] for sample in samples]
                by_sample = {sample: self._support(question, readings, sample) for sample in claims}
                by_draw[: len(samples)] = [by_sample[sample] for sample in samples]
            else:
                np.maximum.at(by_draw, owners, rouge_l(texts, texts))
            by_draw[owners, np.arange(len(found))] = 0
            values = by_draw.T.cumsum(axis=1) / np.arange(1, draws + 1)
        key = self.row_draws.key(question).hex()
        jitter = 1e-9 * self.row_draws.of_keys(digest([key, text]) for text in texts)
        return found, np.where(owners[:, None] <= np.arange(draws), values + jitter[:, None], -np.inf)

    def _support(self, question: OpenQuestion, answers: Sequence[Sequence[ClaimReading]], source: str) -> Floats:
        """The chance that each sentence of these answers follows from a text. A pair that is too long has none."""
        evidence = IndexedEvidence([source])
        if self.grounding:
            measured = (each for own in answers for each in ground(own, [evidence] * len(own), question.text))
            return np.array(list(map(self.grounding.chance, measured)), dtype=np.float64)
        assert self.nli
        statements = [reading.statement for own in answers for reading in own]
        asked = [(question, Likelihoods(evidence.worth_reading(each)[0], (each,))) for each in statements]
        results = answer_for(self.nli, asked, SERVING)
        logprobs = [-math.inf if isinstance(each, Failure) else cast(list[float], each)[0] for each in results]
        return np.exp(np.array(logprobs, dtype=np.float64))

    def verdicts(self, questions: Sequence[OpenQuestion], texts: Sequence[Sequence[str]]) -> list[list[bool]]:
        """A sentence is held against each sentence of the references."""
        return self.admission.verdicts(list(map(_with_split_references, questions)), texts)


def _with_split_references(question: OpenQuestion) -> OpenQuestion:
    return replace(question, references=tuple(part for text in question.references for part in sentences(text)))


def _read(answer: str, question: str) -> tuple[list[str], list[ClaimReading]]:
    """An answer's sentences, as they are written and as they read in their place."""
    document = parse(answer)
    spans = pieces(answer, document)
    return [answer[start:end] for start, end in spans], read_claims(answer, document, spans, question=question)


@dataclass(frozen=True)
class SentenceRule:
    """Keeps the sentences of a set whose confidence is strictly above a threshold. A row's score is the highest
    confidence that a wrong sentence has in any of its draws, after any number of them, so the bound holds
    wherever sampling stops and whichever draws are kept."""

    scorer: SentenceScorer
    thresholds: Thresholds

    @classmethod
    def calibrate(
        cls, scorer: SentenceScorer, questions: Sequence[OpenQuestion], alpha: float, delta: float | None
    ) -> Self:
        found = [scorer.confidences(question, len(question.samples)) for question in questions]
        texts = [[text for _, text in parts] for parts, _ in found]
        wrong = (~np.array(verdicts, dtype=np.bool_) for verdicts in scorer.verdicts(questions, texts))
        scores = [values[own].max(initial=-np.inf) for (_, values), own in zip(found, wrong, strict=True)]
        return cls(scorer, Thresholds(np.array(scores), alpha, delta).checked("no sentence is selected"))

    def select(self, question: OpenQuestion, draws: int, kept: Sequence[int]) -> list[str]:
        found, values = self.scorer.confidences(question, draws)
        confident = (values[:, -1] > self.thresholds.table[0, 0]).tolist()
        return list(
            dict.fromkeys(text for (at, text), sure in zip(found, confident, strict=True) if sure and at in kept)
        )

    def guarantee(self, row: Subject) -> str:
        sentence = self.thresholds.guarantee("every selected sentence is acceptable", row)
        return f"{sentence} Each promise holds alone. For both at once, add their alphas, and add their deltas."

    def to_dict(self) -> dict[str, object]:
        names = self.scorer.to_dict()
        level = {"alpha": self.thresholds.alpha, "delta": self.thresholds.delta}
        return {**names, **level, "threshold": float(self.thresholds.table[0, 0]), **self.thresholds.to_dict()}

    @classmethod
    def from_dict(cls, stored: Document, scorer: SentenceScorer) -> Self:
        return cls(scorer, Thresholds.from_dict(stored, stored["alpha"], stored["delta"]))
