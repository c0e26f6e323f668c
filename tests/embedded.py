"""A simulated embedding model, its traffic, and the calibrators over it as cases for the shared checks."""

import re
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from llmconf import Escalation, MultipleChoice
from llmconf.backends.embeddings import Embedder
from llmconf.backends.requests import Failure

MINILM = "embed:sentence-transformers/all-MiniLM-L6-v2"
TOPICS = ["cards", "loans", "fees", "fraud", "limits", "travel"]
_DIMENSIONS = 12


@cache
def vector_of(text):
    """A topic's direction, and noise that depends on the message's number. A bare topic is a label's name."""
    topic, number = re.search(rf"({'|'.join(TOPICS)})(?: (\d+))?", text).groups()
    noise = np.random.default_rng([TOPICS.index(topic), int(number or 0)]).normal(size=_DIMENSIONS)
    return np.eye(_DIMENSIONS)[TOPICS.index(topic)] + 0.4 * noise


class TopicEmbedder(Embedder):
    """It fails on a text with the word "blocked". `seen` has the texts that it was asked about."""

    def __init__(self, name="topics", cache=False):
        super().__init__(cache=cache)
        self.name, self.seen = name, []

    @property
    def fingerprint(self):
        return {"model": self.name, "revision": self.name}

    def vectors_of(self, texts):
        self.seen += texts
        yield {text: Failure("filtered") if "blocked" in text else vector_of(text) for text in texts}


def messages(rng, n, field="question"):
    pairs = zip(rng.choice(TOPICS, n).tolist(), rng.integers(1, 2**40, n).tolist(), strict=True)
    return [{field: f"{topic} {number}", "answer": topic} for topic, number in pairs]


def texts_of(rows):
    return [row["question"] for row in rows]


def topic_task(**settings):
    return MultipleChoice(TopicEmbedder(), choices=TOPICS, **settings)


@dataclass(eq=False)
class EmbeddedChoice:
    """Full conformal sets or, with a delta, sets from halves. The message is in the context, since the checks give
    rows questions of their own."""

    options: dict = field(default_factory=dict)
    slack: float = 0.035
    trials = 15
    model = TopicEmbedder()
    takes_a_delta_later = False

    def draw(self, rng, n, ties=False):
        rows = [row | {"question": "Hello."} for row in messages(rng, n, "context")]
        if ties:  # one text for each topic, with another label 14% of the time
            for row in rows:
                row["context"] = f"{row['answer']} 1"
                if rng.random() < 0.14:
                    row["answer"] = TOPICS[TOPICS.index(row["answer"]) - 1]
        return np.array(rows)

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return topic_task().calibrate(sample, alpha, delta=delta, seed=seed)

    def outputs(self, calibrated, sample):
        return [each.set for each in calibrated.predict_many(sample)]

    def misses(self, calibrated, sample):
        sets = self.outputs(calibrated, sample)
        return np.array([row["answer"] not in kept for row, kept in zip(sample, sets, strict=True)])

    def promised(self, sample):
        return np.ones(len(sample), dtype=bool)

    def is_trivial(self, output):
        return output == TOPICS


class EmbeddedGate(EmbeddedChoice):
    trials = 6
    takes_a_delta_later = True

    def calibrate(self, sample, alpha, delta=None, seed=0):
        return Escalation(topic_task()).calibrate(sample, alpha, delta, seed=seed)

    def outputs(self, calibrated, sample):
        return [(None if each.escalate else each.answer, each.reason) for each in calibrated.predict_many(sample)]

    def misses(self, calibrated, sample):
        pairs = zip(sample, self.outputs(calibrated, sample), strict=True)
        return np.array([np.nan if answer is None else answer != row["answer"] for row, (answer, _) in pairs])

    def is_trivial(self, output):
        return output == (None, "nothing_certified")
