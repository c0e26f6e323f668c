"""The embedding read-out: a row's vector, its score for each label, and what a language model is then shown."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from llmconf.backends import Backend, BackendOptions, Failure, Model, Run
from llmconf.backends.embeddings import Embedder, is_embedder
from llmconf.backends.options import shared
from llmconf.backends.rehearsal import replies_are_made_up
from llmconf.errors import BackendError, InputError, option
from llmconf.tasks.choice.rows import LabelledText, Question
from llmconf.tasks.choice.spec import EMBEDDING, ChoiceSpec

Matrix = NDArray[np.float64]
_LOGITS_PER_COSINE = 20.0  # the scale at which sentence-transformers trains its models
_BETWEEN_WORDS = re.compile(r"_+|(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z])[-./:](?=[a-z])")


class Learnt(Protocol):
    """What a calibration has learnt about embeddings."""

    def logits(self, vectors: Matrix) -> Matrix:
        """Each row's logit for each label."""

    def examples(self, vectors: Matrix) -> Sequence[Sequence[LabelledText]]:
        """The labelled rows that each row's prompt shows."""

    def to_dict(self) -> dict[str, object]:
        """Its fields as JSON values."""


class _Names(NamedTuple):
    """What is known before anything is learnt: the vectors of the labels' names."""

    vectors: Matrix

    def logits(self, vectors: Matrix) -> Matrix:
        return _LOGITS_PER_COSINE * vectors @ self.vectors.T

    def examples(self, vectors: Matrix) -> Sequence[Sequence[LabelledText]]:
        return [() for _ in vectors]


class EmbeddingReadout:
    """Scores a spec's labels by `learnt` or, before anything is learnt, by the cosine to their names."""

    def __init__(self, spec: ChoiceSpec, embedder: Embedder, learnt: Learnt | None) -> None:
        self._spec = spec
        self._embedder = embedder
        self._learnt = learnt

    def complete(self, questions: Sequence[Question], run: Run) -> None:
        """Score the rows that were not yet scored by what is learnt now."""
        stale = [row for row in questions if EMBEDDING not in row.scores or row.scored_by is not self._learnt]
        if not stale:
            return
        learnt = self._learnt or _Names(self.embed_with_names(stale, run))
        self._embed(stale, [], run)
        embedded = [row for row in stale if row.vector is not None]
        if replies_are_made_up():  # a dry run's vectors need not fit what was learnt
            self.keep(embedded, np.zeros((len(embedded), len(self._spec.labels or ()))), [()] * len(embedded))
        elif embedded:
            vectors = vectors_of(embedded)
            with self._embedder.between_batches(len(embedded)):
                self.keep(embedded, learnt.logits(vectors), learnt.examples(vectors))

    def keep(self, questions: Sequence[Question], logits: Matrix, examples: Sequence[Sequence[LabelledText]]) -> None:
        """Give each row its scores, and its prompt's shortlist and examples."""
        for row, scores, shown in zip(questions, logits, examples, strict=True):
            if self._spec.steers_prompts:  # what a language model made of another prompt no longer counts
                row.scores.clear()
                row.failures.clear()
            row.scores[EMBEDDING] = scores.tolist()
            row.scored_by = self._learnt
            row.examples = shown
            if self._spec.shortlist:
                row.shortlist = sorted(np.argsort(-scores, kind="stable")[: self._spec.shortlist].tolist())

    def embed_with_names(self, questions: Sequence[Question], run: Run) -> Matrix:
        """Give the rows their vectors, and return those of the labels. It is one batch, so a dry run counts it all."""
        labels = self._spec.labels or []
        vectors = self._embed(questions, [label_text(*label) for label in labels], run)
        for (label, _), vector in zip(labels, vectors, strict=True):
            if isinstance(vector, Failure):
                raise BackendError(f"The embedding model failed on the label {label!r}: {vector.reason}.")
        return np.array(vectors, dtype=np.float64)

    def _embed(
        self, questions: Sequence[Question], more: list[str], run: Run
    ) -> Sequence[NDArray[np.float32] | Failure]:
        lacking = [row for row in questions if row.vector is None and EMBEDDING not in row.failures]
        if not (lacking or more):
            return []
        vectors = self._embedder.embed([*map(row_text, lacking), *more], run)
        for row, vector in zip(lacking, vectors, strict=False):
            if isinstance(vector, Failure):
                failed = self._spec.readouts if self._spec.steers_prompts else [EMBEDDING]
                row.failures.update(dict.fromkeys(failed, vector.reason))
            else:
                row.vector = vector
        return vectors[len(lacking) :]


def vectors_of(questions: Sequence[Question]) -> Matrix:
    """The vectors of rows that have been embedded."""
    return np.array([row.vector for row in questions], dtype=np.float64)


def label_text(name: str, description: str) -> str:
    """A label as it is embedded: its name in words, and its description.

    >>> label_text("card_arrival", ""), label_text("getWeather", "The forecast for a city.")
    ('card arrival', 'get Weather: The forecast for a city.')
    """
    words = _BETWEEN_WORDS.sub(" ", name).strip() or name
    return f"{words}: {description}" if description else words


def row_text(question: Question) -> str:
    """A row as it is embedded. The newest words come first, since a model cuts a long text at its end."""
    turns = [turn.content for turn in reversed(question.history) if turn.role != "system"]
    shown = [str(value) for value in question.shown.values() if value is not None]
    spoken = "\n".join(filter(None, [question.text, *turns, *shown, question.context]))
    return spoken or "\n".join(turn.content for turn in question.history) or "(empty)"


def as_embedder(backend: Backend) -> Embedder:
    """The backend, if it is an embedding model."""
    if not isinstance(backend, Embedder):
        raise InputError(f"{backend.fingerprint['model']} is no embedding model. Write embed:NAME.")
    return backend


def options_of_embedder(model: Model, own: BackendOptions | None, of_the_model: BackendOptions) -> BackendOptions:
    """The options of an embedder beside a language model. A local one costs nothing, so no budget counts it."""
    if not is_embedder(model):
        raise InputError(f"{option('embedder')} takes embed:NAME or embed:openai:NAME; got {model!r}.")
    taken: BackendOptions = {}
    if isinstance(model, str) and model.startswith("embed:openai:"):
        taken = shared(of_the_model)
    elif isinstance(model, str):
        if "cache" in of_the_model:
            taken["cache"] = of_the_model["cache"]
        if "device" in of_the_model:
            taken["device"] = of_the_model["device"]
    return taken | (own or {})
