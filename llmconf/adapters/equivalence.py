"""Which draws give the same answer. A draw is compared with earlier ones alone, so more draws change nothing."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from llmconf.adapters import plugins
from llmconf.adapters.answer_text import final_answer, number_in
from llmconf.adapters.scorer import naming_the_row
from llmconf.backends import Backend, Failure, Likelihoods
from llmconf.backends.specs import NLI_MODEL
from llmconf.data.sampled import OpenQuestion
from llmconf.errors import InputError

_Pair = tuple[OpenQuestion, str, str]


def check_equivalence(setting: Any) -> str:
    """The setting as the fingerprint has it."""
    name = f"nli:{NLI_MODEL}" if setting == "nli" else str(plugins.name_of(setting))
    if not (callable(setting) or name in ("text", "final_answer") or name.startswith("nli:")):
        raise InputError(f"equivalence must be text, final_answer, nli, nli:MODEL or a function; got {name!r}.")
    return name


@dataclass(frozen=True)
class Equivalence:
    """`normalise` must not merge texts that admission tells apart: a wrong one would stand for a right one."""

    name: str
    function: Callable[..., Any] | None
    nli: Callable[[], Backend]
    normalise: Callable[[str], Hashable]

    def assign(self, questions: Sequence[OpenQuestion], batch_work: bool) -> None:
        """Extend each question's `same_as` to all its samples: -1 for an empty one."""
        by_meaning = self.name not in ("text", "final_answer")
        while waiting := [question for question in questions if len(question.same_as) < len(question.samples)]:
            undecided = [question for question in waiting if not self._assign_by_text(question, by_meaning)]
            earlier = [(question, first) for question in undecided for first in sorted(set(question.same_as) - {-1})]
            pairs = [(q, q.samples[first], q.samples[len(q.same_as)]) for q, first in earlier]
            matches: dict[str, int] = {}
            for (question, first), same in zip(earlier, self._same(pairs, batch_work), strict=True):
                if same:
                    matches.setdefault(question.place, first)
            for question in undecided:
                question.same_as.append(matches.get(question.place, len(question.same_as)))

    def _assign_by_text(self, question: OpenQuestion, by_meaning: bool) -> bool:
        """As far as the text decides. Whether that was all the way."""
        known = {self._key(text): first for text, first in zip(question.samples, question.same_as, strict=False)}
        for at in range(len(question.same_as), len(question.samples)):
            key = self._key(question.samples[at])
            if key and key not in known and by_meaning:
                return False
            question.same_as.append(known.setdefault(key, at) if key else -1)
        return True

    def _key(self, text: str) -> Hashable:
        if self.name != "final_answer":
            # A function may tell apart what differs in case or punctuation alone.
            return text if plugins.is_callable(self.name) else self.normalise(text)
        number = number_in(text)
        return self.normalise(final_answer(text)) if number is None else (number,)

    def _same(self, pairs: Sequence[_Pair], batch_work: bool) -> list[bool]:
        if plugins.is_callable(self.name):
            return [bool(plugins.call("equivalence", self.name, self.function, q.place, *texts)) for q, *texts in pairs]
        # Each must follow from the other, and the second way is asked only where the first holds.
        forth = self._follows(pairs, batch_work)
        reversed_pairs = [(q, second, first) for (q, first, second), held in zip(pairs, forth, strict=True) if held]
        back = iter(self._follows(reversed_pairs, batch_work))
        return [held and next(back) for held in forth]

    def _follows(self, pairs: Sequence[_Pair], batch_work: bool) -> list[bool]:
        if not pairs:
            return []
        requests = [
            Likelihoods(f"{q.text} {first}".strip(), (f"{q.text} {second}".strip(),)) for q, first, second in pairs
        ]
        with naming_the_row(lambda: ((pair[0], each.context) for pair, each in zip(pairs, requests, strict=True))):
            results = self.nli().answer(requests, "Comparing answers" if batch_work else None)
        return [not isinstance(each, Failure) and cast(list[float], each)[0] > math.log(0.5) for each in results]
