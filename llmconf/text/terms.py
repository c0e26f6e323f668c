"""The terms by which a claim is looked up in its evidence, in any script."""

# ruff: noqa: RUF001 (Cyrillic letters that look like Latin ones are meant)

import re
import unicodedata
from functools import lru_cache
from itertools import chain

from llmconf.text.prose import without_accents

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:(?![{_UNSPACED}])[^\W\d_]|[\u0900-\u0963\u0971-\u0dff])"  # Indic vowel signs are not letters to `re`
_NUMBER = r"\d+(?:[.,:]\d+)*"
_ASCII_TOKEN = re.compile(rf"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|{_NUMBER}")  # it takes camelCase apart
_TOKEN = re.compile(rf"[A-Z]?[a-z]++(?![^\W\d_A-Z])|{_LETTER}+|{_NUMBER}|[{_UNSPACED}]+")
_IS_UNSPACED = re.compile(rf"[{_UNSPACED}]")
_CONTRACTION = re.compile(r"n['\u2019]t\b|['\u2019](?:s|re|ve|ll|d|m)\b")
_PART_END = re.compile(r'[:;.!?"(]')
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_ENDING = re.compile(r"(?<=...)(?:ing|ies|ied|ed|es|ly|e|y|(?<!s)s)\Z")
_STEM_LETTERS = 5
_NUMBER_WORDS = "two three four five six seven eight nine ten eleven twelve"
_AS_DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split(), 2)}

_DENIALS = (
    "no not never none cannot without neither nor lack lacks lacking false null unavailable"
    " nicht kein keine keinen ohne nie pas sans jamais aucun sin nunca non senza nao sem niet geen не нет без"
)
_FUNCTION_WORDS = (
    "a an the and or but if then else so as at by for from in into of off on onto out over to up with within about"
    " after before between during through under until while is are was were be been being am do does did done have"
    " has had having can could may might must shall should will would i me my we us our you your he him his she her it"
    " its they them their this that these those there here who whom whose which what when where why how than too very"
    " also just some any each other such both either one own same etc well"
    " der die das den dem des ein eine einen einem einer und oder ist sind war wird werden mit von zu im auf fur sich"
    " le la les un une du de et ou est sont dans pour sur au aux que qui par el los las una y es en con por para del se"
    " il lo di da che e o os um uma em com het een van op и в на с по что это"
)
# What an answer says of itself, of its sources and to its reader is in no source.
_TALK = (
    "passage context source document text information detail data based according given provided mentioned stated"
    " described noted listed suggest indicate say answer question response unable sure sorry apologize hope help please"
    " let know following follow step summary overview overall conclusion however therefore additionally furthermore"
    " moreover finally first second next note specific specifically example include including various several"
)


@lru_cache(maxsize=2**16)
def _terms_of(token: str) -> tuple[str, ...]:
    if token[0].isdigit():
        return (_number(token),)
    if _IS_UNSPACED.match(token):  # a word is about two characters
        return tuple(token[at : at + 2] for at in range(max(len(token) - 1, 1)))
    word = token.casefold() if token.isascii() else without_accents(token.casefold())
    if word in _AS_DIGITS:
        return (_AS_DIGITS[word],)
    if word in _WHOLE_WORDS:
        return (f"{word} ",)  # no stem ends in a space
    return (_ENDING.sub("", word)[:_STEM_LETTERS],)


def _number(token: str) -> str:
    """One spelling for 1,000.50 and 1000.5, and for 17:00 and 5."""
    digits = "".join(str(unicodedata.digit(each, each)) for each in token)
    hours, colon, rest = digits.partition(":")
    if colon and len(hours) <= 2:
        minutes = rest.partition(":")[0].lstrip("0")
        return f"{int(hours) % 12 or 12}:{minutes}".removesuffix(":")
    digits = digits.replace(",", "" if _THOUSANDS.fullmatch(digits) else ".")
    return digits.rstrip("0").removesuffix(".") if digits.count(".") == 1 else digits


def tokens(text: str) -> list[str]:
    """Split a text into words and numbers as they are written, and into runs of scripts that have no spaces."""
    if "'" in text or "\u2019" in text:
        text = _CONTRACTION.sub(lambda found: " not" if found[0][0] == "n" else "", text)
    return _ASCII_TOKEN.findall(text) if text.isascii() else _TOKEN.findall(unicodedata.normalize("NFKC", text))


def terms(text: str) -> list[str]:
    """List a text's terms: the first letters of each word, numbers in one spelling, and pairs of unspaced characters.

    >>> terms("Refunds don't cost $1,000.50"), terms("巴黎很大")
    (['refun', 'do ', 'not ', 'cost', '1000.5'], ['巴黎', '黎很', '很大'])
    """
    return list(chain.from_iterable(map(_terms_of, tokens(text))))


def names(text: str) -> set[str]:
    """Give the terms of the capitalised words that do not open the text or a part of it."""
    inner = chain.from_iterable(tokens(part)[1:] for part in _PART_END.split(text) if part)
    return {term for token in inner if token[0].isupper() for term in _terms_of(token)}


@lru_cache(maxsize=2**16)
def is_denial(term: str) -> bool:
    """Tell whether a term negates what it stands beside."""
    return term in DENIALS or term[0] in "不没沒无無未非않없" or term in ("ない", "せん")


_WHOLE_WORDS = frozenset(f"{_FUNCTION_WORDS} {_DENIALS}".split())
DENIALS = frozenset(f"{word} " for word in _DENIALS.split())
TALK = frozenset(terms(_TALK))
WITHOUT_CONTENT = frozenset(f"{word} " for word in _WHOLE_WORDS) | TALK
