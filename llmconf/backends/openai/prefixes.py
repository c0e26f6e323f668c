"""Cache breakpoints. From GPT-5.6 on, a prompt is read from OpenAI's cache only up to a mark, and writing costs extra.

A prompt is always cut into the same parts. Only the marks depend on other prompts, and they change no score.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from llmconf.backends.openai.dialect import turns_of
from llmconf.backends.requests import Context
from llmconf.storage.documents import digest

_PARAGRAPH_END = re.compile(r"(?<=\n\n)(?=[^\n])")
_MOST_CUTS = 32
_MOST_MARKS = 4  # that one request may write
_SHORTEST_PREFIX = 500  # characters; a shorter one is not worth a mark
_MOST_REMEMBERED = 100_000


class SharedPrefixes:
    """How many calls have opened with each run of parts."""

    def __init__(self) -> None:
        self._calls = Counter[int]()

    def note(self, contexts: list[Context]) -> None:
        """Count the prompts of calls that are about to be made."""
        if len(self._calls) > _MOST_REMEMBERED:
            self._calls = Counter()
        self._calls.update(prefix for context in contexts for prefix, _ in _prefixes(context))

    def parameters(self, context: Context) -> dict[str, object]:
        """Give the messages of a request, marked wherever other calls stop sharing them, and its cache settings."""
        prefixes = list(_prefixes(context))
        counts = [self._calls[prefix] for prefix, _ in prefixes]
        branches = [
            at
            for at, (sharing, sharing_more) in enumerate(pairwise([*counts, 1]))
            if sharing > max(1, sharing_more) and prefixes[at][1] >= _SHORTEST_PREFIX
        ]
        return marked(context, branches[:1] + branches[1:][1 - _MOST_MARKS :])


def marked(context: Context, marks: list[int]) -> dict[str, object]:
    """Give the messages with a breakpoint after the parts of these numbers, and have nothing else cached."""
    contents = [(role, [_as_part(text) for text in texts]) for role, texts in _in_parts(context)]
    parts = [part for _, content in contents for part in content]
    for at in marks:
        parts[at]["prompt_cache_breakpoint"] = {"mode": "explicit"}
    return {
        "messages": [{"role": role, "content": content} for role, content in contents],
        "prompt_cache_options": {"mode": "explicit"},
        "prompt_cache_key": f"llmconf-{digest(parts[0]['text']).hex()[:16]}",
    }


def _as_part(text: str) -> dict[str, object]:
    return {"type": "text", "text": text}


def _in_parts(context: Context) -> list[tuple[str, list[str]]]:
    """Each earlier message is one part. The last is cut into paragraphs, since a list of labels may open it."""
    *earlier, (last_role, last) = turns_of(context)
    return [*((role, [text]) for role, text in earlier), (last_role, _PARAGRAPH_END.split(last, _MOST_CUTS))]


def _prefixes(context: Context) -> Iterator[tuple[int, int]]:
    """Yield, for each part, a hash of the prompt up to its end, and the length of that."""
    prefix = length = 0
    for role, texts in _in_parts(context):
        for text in texts:
            prefix = hash((prefix, role, text))
            length += len(text)
            yield prefix, length
