"""Questions, and a pipeline that answers them as a sampling model would."""

import random
import threading
from collections import Counter

from llmconf import Reply


def questions(count, start=0, **columns):
    return [{"question": f"Number {n}?", "answer": f"is {n}", **columns} for n in range(start, start + count)]


def number_in(row):
    return int(row["question"].removeprefix("Number ").removesuffix("?"))


def skill_at(number):
    """Three questions in four are easy."""
    return 0.98 if number % 4 else 0.3


class Guesser:
    """Each call is a fresh draw, whatever the order of the threads. `rows` has what it was given."""

    def __init__(self, with_confidence=False):
        self.rows = []
        self._with_confidence = with_confidence
        self._calls = Counter()
        self._lock = threading.Lock()

    def __call__(self, row):
        number = number_in(row)
        with self._lock:
            self.rows.append(dict(row))
            self._calls[number] += 1
            rng = random.Random(f"{number} {self._calls[number]}")
        reply = f"is {number}" if rng.random() < skill_at(number) else f"wrong {rng.randrange(3)}"
        return Reply(reply, skill_at(number) + rng.random() / 100) if self._with_confidence else reply


def always_right(row):
    return Reply(f"is {number_in(row)}", 1.0)
