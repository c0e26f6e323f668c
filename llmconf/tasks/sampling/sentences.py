"""The confident sentences within long answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from llmconf.core.arrays import Floats
from llmconf.core.statements import Subject
from llmconf.core.thresholds import Thresholds
from llmconf.storage.documents import Document, digest
from llmconf.tasks import plugins
from llmconf.tasks.row_draws import RowDraws
from llmconf.tasks.sampling.admission import Admission
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.text.overlap import rouge_l, sentences

AGREEMENT = "agreement"


@dataclass(frozen=True)
class SentenceScorer:
    """Scores sentences by agreement, or by the user's function of (sentence, question), as `plugin` names it."""

    admission: Admission
    plugin: plugins.Plugin
    row_draws: RowDraws

    def confidences(self, question: OpenQuestion, draws: int) -> tuple[list[tuple[int, str]], Floats]:
        """Each sentence with its draw, and its confidence (columns) after each number of draws.

        Agreement is the mean, over the draws so far, of the ROUGE-L with another draw's nearest sentence.
        """
        found = [(at, part) for at, sample in enumerate(question.samples[:draws]) for part in sentences(sample)]
        owners = np.array([at for at, _ in found], dtype=np.int64)
        texts = [part for _, part in found]
        if self.plugin.stored == AGREEMENT:
            nearest = np.zeros((draws, len(found)))
            np.maximum.at(nearest, owners, rouge_l(texts, texts))
            nearest[owners, np.arange(len(found))] = 0
            values = nearest.T.cumsum(axis=1) / np.arange(1, draws + 1)
        else:
            results = (self.plugin.run(question.place, text, question.text) for text in texts)
            scores = [self.plugin.as_number(question.place, result) for result in results]
            values = np.repeat(np.array(scores, dtype=np.float64)[:, None], draws, axis=1)
        key = self.row_draws.key(question).hex()
        jitter = 1e-9 * self.row_draws.of_keys(digest([key, text]) for text in texts)
        return found, np.where(owners[:, None] <= np.arange(draws), values + jitter[:, None], -np.inf)

    def verdicts(self, candidates: Sequence[tuple[OpenQuestion, str]]) -> list[bool]:
        """A sentence is held against each sentence of the references."""
        split = {
            question.place: replace(
                question, references=tuple(p for text in question.references for p in sentences(text))
            )
            for question in {question.place: question for question, _ in candidates}.values()
        }
        return self.admission.verdicts([(split[question.place], text) for question, text in candidates])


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
        candidates = [(q, text) for q, (parts, _) in zip(questions, found, strict=True) for _, text in parts]
        verdicts = iter(scorer.verdicts(candidates))
        scores = [values[[not next(verdicts) for _ in parts]].max(initial=-np.inf) for parts, values in found]
        return cls(scorer, Thresholds(np.array(scores), alpha, delta).checked("no sentence is selected"))

    def select(self, question: OpenQuestion, draws: int, kept: Sequence[int]) -> list[str]:
        found, values = self.scorer.confidences(question, draws)
        confident = (values[:, -1] > self.thresholds.table[0, 0]).tolist()
        return list(
            dict.fromkeys(text for (at, text), sure in zip(found, confident, strict=True) if sure and at in kept)
        )

    def guarantee(self, row: Subject) -> str:
        sentence = self.thresholds.guarantee("every selected sentence is acceptable", row)
        return f"{sentence} For both promises at once, add the alphas, and the deltas."

    def to_dict(self) -> dict[str, object]:
        names = {"admit": self.scorer.admission.name, "score": self.scorer.plugin.stored}
        level = {"alpha": self.thresholds.alpha, "delta": self.thresholds.delta}
        return {**names, **level, "threshold": float(self.thresholds.table[0, 0]), **self.thresholds.to_dict()}

    @classmethod
    def from_dict(cls, stored: Document, scorer: SentenceScorer) -> Self:
        return cls(scorer, Thresholds.from_dict(stored, stored["alpha"], stored["delta"]))
