"""Comparing answers that are words."""

import re
import unicodedata

from llmconf.text.notation import plain_characters, unwrapped

_ARTICLE = re.compile(
    r"(?!a (?:major|minor|flat|sharp|positive|negative)\Z)"  # a key or a blood group
    r"(?:the|an?) (?!(?:and|or|to|vs|plus|minus|times)\b)(?=[^\W\d_]{2})"
)
_ACCENT = re.compile(r"(?<=[a-z])[\u0300-\u036f]+|[\u064b-\u0652\u0670\u0640]")  # and Arabic vowel marks
_STROKED = str.maketrans("\u0131øłđħ", "ioldh")
_INITIALS = re.compile(r"[a-z](?=\.)(?<![\w./@-].)(?:(?:\. ?[a-z])+\.(?!\w)|(?:\.[a-z]){2,}(?= |\Z))")
_BETWEEN_WORDS = re.compile(r"[-,.](?:(?<=[^\W\d_]{2}.)(?:(?<=-)|(?<=,) )(?=[^\W\d_]{2})|(?<=[^\W\d_]\.) )")
_SPACED_SIGN = re.compile(r" (?:[+=<>&] ?|[-/] )|[+=<>&] |, (?!\d{3})")
_SIGN = re.compile(r"[-.,+=<>&/]")
_CASE_MATTERS = re.compile(r"[\d\\{^=]")


def folded(text: str) -> str:
    """Return the text without case, Latin accents, Arabic vowel marks and a leading article. Every sign stays.

    >>> folded("The U.S.A."), folded("Saint-Étienne"), folded("a + b"), folded("A, C")
    ('usa', 'saint etienne', 'a+b', 'a,c')
    """
    text = " ".join(text.casefold().split())
    if not text.isascii():
        text = without_accents(text)
    if _SIGN.search(text):
        if "." in text:
            text = _INITIALS.sub(lambda initials: re.sub("[. ]", "", initials[0]), text)
        text = _BETWEEN_WORDS.sub(" ", text)
        if _SIGN.search(text):
            text = _SPACED_SIGN.sub(lambda sign: sign[0].strip(), text)
    return _without_article(text)


def without_accents(lower_case: str) -> str:
    """Return a text without Latin accents and strokes, and without Arabic vowel marks."""
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", lower_case).translate(_STROKED))
    return unicodedata.normalize("NFC", bare)


def spelling(text: str) -> str:
    """Return what a careful reader would not tell apart. Accents count, and so does the case of mW and MW.

    >>> spelling("The Winnie-Mae, Malmö."), spelling("5 mW.")
    ('winnie-mae, malmö', '5 mW')
    """
    text = " ".join(unwrapped(plain_characters(text)).split())
    return text if _CASE_MATTERS.search(text) else _without_article(text.casefold())


def _without_article(text: str) -> str:
    article = text.startswith(("the ", "a ", "an ")) and _ARTICLE.match(text)
    return text[article.end() :] if article else text
