"""Simulated data, and a simulated model for tests that need thousands of calibrations or a fault."""

import json
import random
import re
import shlex

import numpy as np
from click.testing import CliRunner

from llmconf import Backend, BackendError
from llmconf.cli import main

SMOL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "hf:openai-community/gpt2"
FLAN = "hf:google/flan-t5-small"


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def classified(rng, n, classes=4):
    """Probabilities of varied sharpness, and labels drawn from them."""
    logits = rng.normal(size=(n, classes)) * rng.uniform(0.5, 6, size=(n, 1))
    return softmax(logits), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def voted(rng, n, classes=4):
    """All votes for one class, with the truth elsewhere 14% of the time: nothing but ties."""
    top = rng.integers(classes, size=n)
    truths = np.where(rng.random(n) < 0.14, (top + rng.integers(1, classes, size=n)) % classes, top)
    return np.eye(classes)[top], truths


def recorded_rows(probs, truths, **columns):
    return [
        {
            "probs": row,
            "answer": truth,
            "answer_format": "index0",
            **{name: values[at] for name, values in columns.items()},
        }
        for at, (row, truth) in enumerate(zip(probs.tolist(), truths.tolist(), strict=True))
    ]


def sampled(rng, n, draws=20, ties=False):
    """Recorded draws of a model whose skill, and whose favourite mistake, vary by question."""
    groups = np.where(rng.random(n) < 0.4, "hard", "easy")
    skill = np.where(groups == "hard", rng.beta(1, 2, n), rng.beta(1.5, 1, n))
    if ties:  # every draw of a question is the same
        skill = (rng.random(n) > 0.14).astype(float)
    right = rng.random((n, draws)) < skill[:, None]
    mistakes = rng.geometric(1.0 if ties else rng.uniform(0.15, 0.9, (n, 1)), (n, draws))
    logprobs = -1.0 * np.ones((n, draws)) if ties else -rng.gamma(2, np.where(right, 0.5, 1.0))
    texts = np.where(right, "right", np.char.add("wrong no", mistakes.astype(str)))
    columns = {"samples": texts, "correct": right, "logprobs": logprobs, "group": groups}
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*(values.tolist() for values in columns.values()), strict=True)
    ]


def claimed(rng, n, ties=False):
    """Responses whose claims have two recorded scores on very different scales. False claims come in company."""
    rows = []
    for hard in (rng.random(n) < 0.4).tolist():
        labels = rng.random(rng.integers(1, 7)) > rng.beta(2 if hard else 1, 4)
        scores = np.ones((len(labels), 2)) if ties else (rng.normal(size=(len(labels), 2)) + labels[:, None]) * [1, 900]
        pairs = zip(labels.tolist(), scores.tolist(), strict=True)
        claims = [{"label": label, "scores": {"a": a, "b": b}} for label, (a, b) in pairs]
        rows.append({"claims": claims, "group": "hard" if hard else "easy"})
    return rows


def rated(rng, n, ties=False):
    """Recorded confidences that are right about the chance of being right, apart from in the hard group."""
    confidences, hard = rng.beta(3, 1, n), rng.random(n) < 0.4
    correct = rng.random(n) < confidences - 0.03 * hard
    columns = zip(
        (confidences.round(1) if ties else confidences).tolist(), correct.tolist(), hard.tolist(), strict=True
    )
    return [{"confidence": c, "correct": right, "group": "hard" if h else "easy"} for c, right, h in columns]


def houses(rng, n):
    """Sizes, and prices whose noise grows with them."""
    size = rng.uniform(40, 250, n)
    return size[:, None], 50 + 2 * size + rng.normal(0, 0.3 * size)


def sums(count, start=0, options=4, shuffle=True):
    """Questions that `Adder` can partly answer. Unshuffled, the right option is first."""
    rows = []
    for number in range(start, start + count):
        choices = [str(100_000 + number + 7 + offset) for offset in range(options)]
        answer = choices[0]
        if shuffle:
            random.Random(number).shuffle(choices)
        rows.append({"question": f"What is {100_000 + number} plus 7?", "choices": choices, "answer": answer})
    return rows


class Adder(Backend):
    """Reads the prompt as a small model would: with noise, some skill, and a strong taste for option A."""

    def __init__(self, letter_skill=0.0, text_skill=2.0, mass=0.0, fail_at=None, name="adder", **shared):
        super().__init__(**shared)
        self.skill, self.mass, self.fail_at, self.name = (letter_skill, text_skill), mass, fail_at, name
        self.seen = []

    @property
    def fingerprint(self):
        return {"model": self.name, "revision": f"{self.name} {self.skill} {self.mass}"}

    def supports(self, kind):
        return kind != "sample"

    def compute(self, requests):
        for request in requests:
            if len(self.seen) == self.fail_at:
                raise BackendError("the connection was lost")
            self.seen.append(request)
            yield {request: self._scores(request)}

    def _scores(self, request):
        prompt, lettered = request.context.messages[-1].content, request.kind == "labels"
        texts = request.options if lettered else request.continuations
        return (np.log(adding(prompt, texts, self.skill[not lettered], 2.0 * lettered)) + self.mass).tolist()


def adding(prompt, options, skill, taste_for_first=0.0):
    asked = re.search(r"What is (\d+) plus 7", prompt)
    truth = asked and str(int(asked.group(1)) + 7)
    scores = np.array([random.Random(prompt + text).gauss(0, 1) + skill * (text.strip() == truth) for text in options])
    scores[0] += taste_for_first
    return softmax(scores)


def run(command, exit_code=0, typed=None):
    result = CliRunner().invoke(main, shlex.split(command), input=typed, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)
