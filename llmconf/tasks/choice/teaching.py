"""Teaching the embedding read-out: which rows to have labelled, and what is learnt from them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from llmconf.backends import JOB
from llmconf.core.arrays import Floats
from llmconf.core.sets.full import RefittedRidge
from llmconf.core.sets.instructive import instructive_rows
from llmconf.core.sets.packed import pack, unpack
from llmconf.core.sets.ridge import Lessons, RidgeClassifier
from llmconf.core.sets.vector_space import nearest, parts
from llmconf.errors import InputError
from llmconf.storage.documents import Document, digest
from llmconf.tasks.choice.adapter import ChoiceAdapter
from llmconf.tasks.choice.embedding import row_text, vectors_of
from llmconf.tasks.choice.rows import LabelledText, Question

# The most distinct unlabelled rows that are used: to learn from, to choose among, and to keep in a file.
_MOST_TO_LEARN_FROM = 10_000
_MOST_TO_CHOOSE_AMONG = 6000
_MOST_TO_STORE = 5000
_EXAMPLE_CHARACTERS = 400


@dataclass(frozen=True, eq=False)
class ExampleBank:
    """The labelled rows among which a prompt's `count` examples are found."""

    texts: Sequence[LabelledText]
    vectors: Floats
    count: int

    @classmethod
    def of(cls, rows: Sequence[Question], count: int) -> Self:
        texts = [
            LabelledText(" ".join(row_text(row).split())[:_EXAMPLE_CHARACTERS], str(row.right_options[0]))
            for row in rows
        ]
        return cls(texts, vectors_of(rows), count)

    def nearest(self, vectors: Floats, own: bool = False) -> list[list[LabelledText]]:
        """Each row's examples, the nearest last. `own` says that the rows are the bank's, and none shows itself."""
        by_part = (nearest(vectors[part], self.vectors, self.count + 1) for part in parts(len(vectors)))
        found = [positions for each in by_part for positions in each.tolist()]
        if own:
            found = [[at for at in positions if at != row] for row, positions in enumerate(found)]
        return [[self.texts[at] for at in reversed(positions[: self.count])] for positions in found]


@dataclass(frozen=True, eq=False)
class Taught:
    """What the embedding read-out has learnt. It is all numbers, unless prompts show the nearest examples."""

    classifier: RidgeClassifier | RefittedRidge
    bank: ExampleBank | None = None

    def logits(self, vectors: Floats) -> Floats:
        return self.classifier.logits(vectors)

    def examples(self, vectors: Floats) -> list[list[LabelledText]]:
        return self.bank.nearest(vectors) if self.bank else [[] for _ in vectors]

    def to_dict(self) -> dict[str, object]:
        name = "full_conformal" if isinstance(self.classifier, RefittedRidge) else "classifier"
        stored: dict[str, object] = {name: self.classifier.to_dict()}
        if self.bank:
            stored["examples"] = {
                "texts": list(map(list, self.bank.texts)),
                "vectors": pack(self.bank.vectors, "float32"),
            }
        return stored


def stored_lessons(adapter: ChoiceAdapter) -> dict[str, object]:
    """The fields of a file that hold what the adapter was taught, if it was."""
    return {"embedding": adapter.learnt.to_dict()} if adapter.learnt else {}


def restored(adapter: ChoiceAdapter, stored: Document) -> ChoiceAdapter:
    """The adapter with what `stored_lessons` wrote."""
    if not adapter.learns_from_labels:
        return adapter
    learnt = stored["embedding"]
    if "full_conformal" in learnt:
        return adapter.knowing(Taught(RefittedRidge.from_dict(learnt["full_conformal"])))
    bank = None
    if examples := learnt.get("examples"):
        texts = [LabelledText(*pair) for pair in examples["texts"]]
        bank = ExampleBank(texts, unpack(examples["vectors"]), adapter.spec.nearest)
    return adapter.knowing(Taught(RidgeClassifier.from_dict(learnt["classifier"]), bank))


def teach(
    adapter: ChoiceAdapter,
    training: Sequence[Question],
    unlabelled: Sequence[Question],
    seed: int,
    later: Sequence[Question] = (),
) -> ChoiceAdapter:
    """An adapter that has learnt from these rows, or the same one if it has no embedding read-out.

    The training rows are left with scores that did not see their labels, so a combiner can be fitted on them. The
    `later` rows teach nothing. They are only embedded in the same batch.
    """
    if not adapter.learns_from_labels:
        return adapter
    lessons, usable, _ = _lessons(adapter, training, _distinct(unlabelled, _MOST_TO_LEARN_FROM, seed), later)
    classifier, held_out = RidgeClassifier.learn(lessons)
    bank = ExampleBank.of(usable, adapter.spec.nearest) if adapter.spec.nearest and usable else None
    taught = adapter.knowing(Taught(classifier, bank))
    examples = bank.nearest(lessons.vectors, own=True) if bank else [[] for _ in usable]
    taught.embedding().keep(usable, held_out, examples)
    return taught


def teach_in_full(
    adapter: ChoiceAdapter,
    chosen: Sequence[Question],
    sample: Sequence[Question],
    unlabelled: Sequence[Question],
    seed: int,
    later: Sequence[Question] = (),
) -> ChoiceAdapter:
    """An adapter for full conformal sets. Each row of the sample is left with the scores that the others give."""
    fixed, _, _ = _lessons(adapter, chosen, _distinct(unlabelled, _MOST_TO_STORE, seed), [*sample, *later])
    usable = [row for row in sample if row.vector is not None]
    truths = np.array([row.truth for row in usable], dtype=np.int64)
    ridge = RefittedRidge.learn(fixed, _matrix(usable, fixed.names), truths)
    taught = adapter.knowing(Taught(ridge))
    taught.embedding().keep(usable, ridge.left_out_logits(), [[] for _ in usable])
    return taught


def refitted_ridge(adapter: ChoiceAdapter) -> RefittedRidge | None:
    """The regression of an adapter that was taught for full conformal sets."""
    classifier = adapter.learnt.classifier if isinstance(adapter.learnt, Taught) else None
    return classifier if isinstance(classifier, RefittedRidge) else None


def most_instructive(
    adapter: ChoiceAdapter, unlabelled: Sequence[Question], count: int, seed: int, labelled: Sequence[Question] = ()
) -> list[int]:
    """The positions of up to `count` distinct rows whose labels would teach most, the best first.

    `labelled` are the training rows that have been answered so far. No row that repeats one of them is picked.
    The rows come in three rounds, so that the later ones can go where the labels so far leave doubt: first half of
    them, and then a quarter twice. So call it again for the rest.
    """
    if not adapter.learns_from_labels:
        raise InputError("Only an embedding model learns from chosen rows. Write embed:NAME.")
    known = set(map(row_text, labelled))
    fresh = [row for row in unlabelled if row_text(row) not in known]
    candidates = _distinct(fresh, max(_MOST_TO_CHOOSE_AMONG, count), seed)
    lessons, _, candidates = _lessons(adapter, labelled, candidates, ())
    if count < 1 or not candidates:
        return []
    copies = Counter(map(row_text, fresh))
    weights = np.array([copies[row_text(row)] for row in candidates], dtype=np.float64)
    this_round = min(count, math.ceil((count + len(labelled)) / (4 if labelled else 2)))
    positions = {id(row): at for at, row in enumerate(unlabelled)}
    return [positions[id(candidates[at])] for at in instructive_rows(lessons, weights, this_round).tolist()]


def _distinct(rows: Sequence[Question], most: int, seed: int) -> list[Question]:
    """One row for each text, in an order that depends on the seed and the texts alone.

    Each copy of a text draws a place, so a frequent text is the likelier to be among the first `most`.
    """
    copies = Counter[str]()
    first: dict[str, Question] = {}
    places: dict[str, bytes] = {}
    for row in rows:
        text = row_text(row)
        copies[text] += 1
        first.setdefault(text, row)
        place = digest([seed, text, copies[text]])
        places[text] = min(places.get(text, place), place)
    return [first[text] for text in sorted(places, key=places.__getitem__)[:most]]


def _lessons(
    adapter: ChoiceAdapter, labelled: Sequence[Question], unlabelled: Sequence[Question], later: Sequence[Question]
) -> tuple[Lessons, list[Question], list[Question]]:
    """The lessons, and the labelled and unlabelled rows in them: those with a vector and, if labelled, a truth."""
    names = adapter.embedding().embed_with_names([*labelled, *unlabelled, *later], JOB)
    labelled = [row for row in labelled if row.vector is not None and row.truths]
    unlabelled = [row for row in unlabelled if row.vector is not None]
    targets = np.zeros((len(labelled), len(names)))
    for at, row in enumerate(labelled):
        targets[at, list(row.truths)] = 1 / len(row.truths)
    return Lessons(names, _matrix(labelled, names), targets, _matrix(unlabelled, names)), labelled, unlabelled


def _matrix(rows: Sequence[Question], names: Floats) -> Floats:
    return vectors_of(rows).reshape(len(rows), names.shape[1])
