"""Comparing answers by their text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

_ARTICLES = frozenset({"a", "an", "the"})
_NUMBER = r"(?:(?<![\w.])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
# Signs, decimals and the marks of C++ and C# carry meaning. Chinese and Japanese have no spaces to split at.
_WORD = re.compile(
    rf"[\u3040-\u30ff\u3400-\u9fff]|{_NUMBER}(?!\w)|(?:[^\W\u3040-\u30ff\u3400-\u9fff]|[\u0900-\u0dff\u0e00-\u0e7f])+[+#]*"
)
_FINAL = re.compile(r"\\boxed\{([^{}]*)\}|(?:####|answer\**\s*(?:is\b:?|:))[\s*]*([^\n]+)", re.IGNORECASE)


@lru_cache(maxsize=2**16)
def words(text: str) -> tuple[str, ...]:
    """Without case, accents, punctuation and articles, unless nothing else would be left.

    >>> words("The U.S.A., in Bogotá: -1,000.5"), words("A"), words("?!")
    (('usa', 'in', 'bogota', '-1000.5'), ('a',), ('?!',))
    """
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.replace("\u2212", "-")).casefold())
    plain = re.sub(r"(?<=[a-z])['\u2019]|(?<=\b[a-z])\.(?=[a-z]\b)", "", unicodedata.normalize("NFC", plain))
    found = [word.replace(",", "") for word in _WORD.findall(plain)]
    return tuple([word for word in found if word not in _ARTICLES] or found or plain.split())


def spelling(text: str) -> tuple[str, ...]:
    """Like `words`, but accents and the punctuation inside a word still count.

    >>> spelling("The Winnie-Mae, Malmö."), spelling("-5")
    (('winnie-mae', 'malmö'), ('-5',))
    """
    parts = unicodedata.normalize("NFC", text).casefold().split()
    bare = (part.lstrip("\"'(*").rstrip("\"')*.,;:!?。") for part in parts)
    return tuple([part for part in bare if part and part not in _ARTICLES] or parts)


def final_answer(text: str) -> str:
    """What follows the last "Answer:", "the answer is", "####" or \\boxed; or else the last line."""
    if marked := _FINAL.findall(text):
        return str("".join(marked[-1])).strip()
    return text.strip().rpartition("\n")[2]


def number_in(text: str) -> Fraction | None:
    """The first number of a marked final answer, or else the last number of the text.

    >>> number_in("2 + 3 = 5, so the answer is $1,250.50 for 3 days") == 1250.5
    True
    """
    text = text.replace("\u2212", "-")
    marked = bool(_FINAL.search(text))
    found = re.findall(rf"({_NUMBER}|\.\d+)(?:/([1-9]\d*))?", final_answer(text) if marked else text)
    if not found:
        return None
    top, bottom = found[0 if marked else -1]
    return Fraction(Decimal(top.replace(",", ""))) / Fraction(Decimal(bottom or 1))


def token_f1(first: str, second: str) -> float:
    shared = (Counter(words(first)) & Counter(words(second))).total()
    return 2 * shared / (len(words(first)) + len(words(second))) if shared else 0.0


def rouge_l(firsts: Sequence[str], seconds: Sequence[str]) -> NDArray[np.float64]:
    """ROUGE-L F1 of every pair: twice the longest common subsequence of words, over the two lengths."""
    lists = [list(map(words, texts)) for texts in (firsts, seconds)]
    return np.asarray(cdist(lists[0], lists[1], scorer=Indel.normalized_similarity, dtype=np.float64))


def sentences(text: str) -> list[str]:
    from sentencex import segment

    return [part for line in text.splitlines() for part in map(str.strip, segment("en", line)) if part]
