"""How many words two texts share, and where their sentences end."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from llmconf.text.notation import plain_characters
from llmconf.text.prose import without_accents
from llmconf.text.units import CURRENCY_SIGNS

_ARTICLES = frozenset({"a", "an", "the"})
# A pattern that opens with letters, and looks behind afterwards, is searched several times as fast.
_ARTICLE = re.compile(r"(?:the(?<!\Sthe)|an(?<!\San)|a(?<!\Sa)) (?=[\"'(]?\w[\w.])")
_INSIDE_A_WORD = re.compile(r"['.,](?:(?<=[a-z]')|(?<=\b[a-z]\.)(?=[a-z]\b)|(?<=\d,)(?=\d{3}(?!\d)))")
# Anything but Latin letters, digits and punctuation that only parts words. Most texts have none, and need no `_WORD`.
_SIGN = re.compile(r"""[^a-z0-9 ()\[\]"'?!:;&](?!(?<=[.,])(?!\d)|(?<=[a-z][-/])[a-z])""")
_PUNCTUATION_TO_SPACES = bytes.maketrans(b"()[]\"'?!:;&.,-/", b" " * 15)
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese have no spaces to split at
_WORD = re.compile(
    rf"[a-z]+(?= )|[{_UNSPACED}]"
    rf"|(?:(?<![a-z\d.])-)?(?:[{CURRENCY_SIGNS}]-?)?(?:\d+|(?<!\w)(?=\.\d))(?:[.,]\d+)*%?(?![^\W{_UNSPACED}])"
    rf"|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff\u0e00-\u0e7f])+(?:[+#]+(?!\w)|-(?![\w -]))?"
    rf"|[<>!]=|[<>=+^%±\u00d7÷{CURRENCY_SIGNS}]|(?<=\d)[-*/](?=\d)|(?<=\w )[-*/](?= \w)"
)


@lru_cache(maxsize=2**16)
def words(text: str) -> tuple[str, ...]:
    """Split a text into words without case, accents, punctuation and articles. Signs and operators are kept.

    >>> words("The U.S.A., in Bogotá: -$1,000.5"), words("x > 3"), words("A"), words("?!")
    (('usa', 'in', 'bogota', '-$1000.5'), ('x', '>', '3'), ('a',), ('?!',))
    """
    plain = text.lower() if text.isascii() else without_accents(plain_characters(text).casefold())
    parts = plain.split()
    if not _ARTICLES.isdisjoint(parts):
        parts = _ARTICLE.sub("", plain).split()
    if "".join(parts).encode(errors="replace").isalnum():  # on bytes, this is true of ASCII alone
        return tuple(parts)
    plain = _INSIDE_A_WORD.sub("", " ".join(parts))
    if _SIGN.search(plain):
        return tuple(_WORD.findall(plain) or parts)
    return tuple(plain.encode().translate(_PUNCTUATION_TO_SPACES).decode().split() or parts)


def figures(text: str) -> list[str]:
    """List the numbers and operators of a text, in order."""
    return [word for word in words(text) if not word.isalpha()]


def token_f1(first: str, second: str) -> float:
    """Compute the F1 of the words that two texts share, in any order."""
    shared = (Counter(words(first)) & Counter(words(second))).total()
    return 2 * shared / (len(words(first)) + len(words(second))) if shared else 0.0


def rouge_l(firsts: Sequence[str], seconds: Sequence[str]) -> NDArray[np.float64]:
    """Compute the ROUGE-L F1 of every pair: twice the longest common subsequence of words, over the two lengths."""
    lists = list(map(words, firsts))
    others = lists if seconds is firsts else list(map(words, seconds))  # one list halves the work
    return np.asarray(cdist(lists, others, scorer=Indel.normalized_similarity, dtype=np.float64))


def sentences(text: str) -> list[str]:
    """Split a text into sentences. A line break always ends one."""
    from sentencex import segment

    return [part for line in text.splitlines() for part in map(str.strip, segment("en", line)) if part]
