"""Which draws give the same answer. A draw is compared with earlier ones alone, so more draws change nothing."""

import math
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import cast

from llmconf.backends import Backend, Failure, Likelihoods, Run
from llmconf.backends.specs import NLI_MODEL
from llmconf.data.columns import column_of
from llmconf.errors import InputError
from llmconf.tasks import plugins
from llmconf.tasks.asking import naming_the_row
from llmconf.tasks.sampling.rows import OpenQuestion
from llmconf.tasks.sampling.text_rules import MatchRule, TextRule
from llmconf.text.answers import read_reply
from llmconf.text.final_answers import final_answer
from llmconf.text.final_numbers import final_number
from llmconf.text.overlap import figures
from llmconf.text.prose import spelling

_Pair = tuple[OpenQuestion, str, str]
# The name of a rule, or a function of two generations.
SameAnswer = str | Callable[[str, str], bool]


def check_equivalence(setting: SameAnswer) -> str:
    """The setting as the fingerprint has it."""
    name = f"nli:{NLI_MODEL}" if setting == "nli" else str(plugins.name_of(setting))
    if not (callable(setting) or name in ("text", "final_answer") or name.startswith("nli:")):
        raise InputError(f"equivalence must be text, final_answer, nli, nli:MODEL or a function; got {name!r}.")
    return name


def key_for(equivalence: str, admit: str, rule: TextRule | None) -> Callable[[str], Hashable]:
    """Return the function that gives two draws the same key only if admission cannot tell them apart."""
    if plugins.is_callable(equivalence):
        return str
    if equivalence == "final_answer":
        return lambda draw: (rule.view(draw) if rule else _final_key(draw)) or draw
    if isinstance(rule, MatchRule):
        return lambda draw: read_reply(draw) or draw
    if rule:
        return lambda draw: (rule.view(draw), read_reply(draw) or draw)
    # The user's function may tell apart what differs in case or punctuation alone.
    return str if plugins.is_callable(admit) else spelling


def _final_key(draw: str) -> Hashable:
    final = final_answer(draw)
    is_worked_out = "=" in draw and not final.marked
    return (is_worked_out and final_number(draw)) or spelling(final.text)


def first_released_key(draw: str) -> Hashable:
    """Return the key for a fingerprint without a version, whose guarantee rests on how its draws were merged."""
    parts = unicodedata.normalize("NFC", draw).casefold().split()
    bare = (part.lstrip("\"'(*").rstrip("\"')*.,;:!?。") for part in parts)
    return tuple([part for part in bare if part and part not in ("a", "an", "the")] or parts)


@dataclass(frozen=True)
class Equivalence:
    """Draws with the same `key` are one answer. An NLI model or the user's function may join others."""

    plugin: plugins.Plugin
    nli: Callable[[], Backend]
    key: Callable[[str], Hashable]

    @property
    def name(self) -> str:
        return self.plugin.stored

    def assign(self, questions: Sequence[OpenQuestion], run: Run) -> None:
        """Extend each question's `same_as` to all its samples: -1 for an empty one."""
        by_meaning = self.name not in ("text", "final_answer")
        while questions := self._assign_by_text(questions, by_meaning):
            earlier = [(question, first) for question in questions for first in sorted(set(question.same_as) - {-1})]
            pairs = [(q, q.samples[first], q.samples[len(q.same_as)]) for q, first in earlier]
            matches: dict[str, int] = {}
            for (question, first), same in zip(earlier, self._same(pairs, run), strict=True):
                if same:
                    matches.setdefault(question.place, first)
            for question in questions:
                question.same_as.append(matches.get(question.place, len(question.same_as)))

    def _assign_by_text(self, questions: Sequence[OpenQuestion], by_meaning: bool) -> list[OpenQuestion]:
        """Assign draws as far as their text decides, and give the questions whose next draw it does not."""
        draws = zip(column_of(questions, "samples"), column_of(questions, "same_as"), strict=True)
        return [
            questions[at]
            for at, (samples, same_as) in enumerate(draws)
            if len(same_as) < len(samples) and not self._extend(same_as, samples, by_meaning)
        ]

    def _extend(self, same_as: list[int], samples: Sequence[str], by_meaning: bool) -> bool:
        """Tell whether the texts decided all of one question's draws."""
        known = (
            {self.key(text): first for text, first in zip(samples, same_as, strict=False) if text} if same_as else {}
        )
        seen = {"": -1}
        for text in samples[len(same_as) :]:
            if text not in seen:
                key = self.key(text)
                if by_meaning and key not in known:
                    return False
                seen[text] = known.setdefault(key, len(same_as))
            same_as.append(seen[text])
        return True

    def _same(self, pairs: Sequence[_Pair], run: Run) -> list[bool]:
        if plugins.is_callable(self.name):
            return [self.plugin.verdict(q.place, *texts) for q, *texts in pairs]
        # An NLI model takes -5 for 5 and x > 3 for x < 3. For the others, each must follow from the other.
        possible = [at for at, (_, first, second) in enumerate(pairs) if figures(first) == figures(second)]
        forth = list(compress(possible, self._follows([pairs[at] for at in possible], run)))
        back = self._follows([(q, second, first) for q, first, second in map(pairs.__getitem__, forth)], run)
        same = set(compress(forth, back))
        return [at in same for at in range(len(pairs))]

    def _follows(self, pairs: Sequence[_Pair], run: Run) -> list[bool]:
        if not pairs:
            return []
        requests = [
            Likelihoods(f"{q.text} {first}".strip(), (f"{q.text} {second}".strip(),)) for q, first, second in pairs
        ]
        with naming_the_row(lambda: ((pair[0], each.context) for pair, each in zip(pairs, requests, strict=True))):
            results = self.nli().answer(requests, run.named("Comparing answers"))
        return [not isinstance(each, Failure) and cast(list[float], each)[0] > math.log(0.5) for each in results]
