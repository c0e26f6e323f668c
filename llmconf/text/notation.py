"""One way to write what Markdown, LaTeX and Unicode write in many."""

import re
import unicodedata

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+")
_SUBSCRIPT_AFTER_DIGIT = re.compile(r"(?<=\d)[₀-₉]+")
_BEFORE_A_VULGAR_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_SAME_SIGNS = (
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e«»「」", '"')
    | dict.fromkeys("\u200b\u200e\u200f\ufeff\u00ad", "")
    | {"\u2044": "/", "≤": "<=", "≥": ">=", "≠": "!=", "\u066b": ".", "\u066c": ",", "\u066a": "%"}
)
_OTHER_SIGN = re.compile(f"[{''.join(_SAME_SIGNS)}]")
_FONT = r"\\(?:text(?:bf|it|rm|normal|tt)?|math(?:rm|bf|it|sf)|mbox|operatorname)\s*"
_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\", r" \\newline "),
        (r"\{,\}|,\\! ?", ","),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\\!", ""),
        (r"\\[,;: ]|\\q?quad\b|~(?=[\\a-zA-Z])", " "),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\frac\s*(\d|[a-z](?![a-z]{2}))", r"\\frac{\1}"),
        (r"(\\frac\s*\{(?:[^{}]|\{[^{}]*\})*\}|\\sqrt)\s*(\w)", r"\1{\2}"),
        (r"\s*(?:\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree)", "°"),
        (rf"{_FONT}\{{([^{{}}]*)\}}", r" \1"),
        (r"\\([%$])", r"\1"),
        (r"\\le(?:q|qslant)?(?![a-zA-Z])", "<="),
        (r"\\ge(?:q|qslant)?(?![a-zA-Z])", ">="),
        (r"\\neq?(?![a-zA-Z])", "!="),
    ]
]
# A mark that follows a space is no punctuation ("cd .."), and neither is a factorial or the dots of 0.333...
_CLOSING = re.compile(
    r"(?<=[^\s\d.,;:!?])(?<!\b[a-z])(?<!\))[.,;:!?。、।؟،۔]{1,6}\Z|(?<=[\da-z)])[.,;:?。、।؟،۔]\Z"  # noqa: RUF001
)
_WRAPPED = re.compile(
    r"```[\w+-]*\n(.*?)\s*```|\*{1,3}([^*]+)\*{1,3}|`([^`]+)`|\"([^\"]+)\"|'([^']+)'"
    r"|\${1,2}((?:[^$\\]|\\.)+)\${1,2}|\\\(((?:(?!\\\)).)+)\\\)|\\\[((?:(?!\\\]).)+)\\\]|\(([^\W\d]+)\)|([A-Z])\)",
    re.DOTALL,
)
_INITIALS = re.compile(r"(?<!\w)[a-zA-Z]\.[a-zA-Z]\.\Z")
_LONGEST_CLOSING = 6
_MOST_WRAPPERS = 8


def plain_characters(text: str) -> str:
    """Return the text in one width and with one kind of minus and of quote. 2² does not become 22.

    >>> plain_characters("\uff12² \u2212 1½")
    '2^{2} - 1 1/2'
    """
    if text.isascii():
        return text
    if not unicodedata.is_normalized("NFKC", text):
        text = _SUPERSCRIPTS.sub(r"^{\g<0>}", text)
        text = _SUBSCRIPT_AFTER_DIGIT.sub(r"_{\g<0>}", text)
        text = unicodedata.normalize("NFKC", _BEFORE_A_VULGAR_FRACTION.sub(" ", text))
    return _OTHER_SIGN.sub(lambda sign: _SAME_SIGNS[sign[0]], text)


def plain_latex(text: str) -> str:
    r"""Return the text without the LaTeX that changes only how it looks.

    >>> plain_latex(r"\boxed{\$12{,}500}"), plain_latex(r"\left(\dfrac12\right)")
    ('$12,500', '(\\frac{1}{2})')
    """
    if "\\" not in text and "{,}" not in text:
        return text
    text = re.sub(r"\\boxed\{(\\boxed\{[^{}]*\})\}", r"\1", text)
    for start, inner, end in reversed(boxes(text)):
        before, after = text[:start], text[end:]
        if "$" not in before and "\\(" not in before:  # the delimiter that closes a formula, before its unit
            after = re.sub(r"\A(?:\$|\\\)) ", " ", after)
        text = before + text[inner : end - 1] + after
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    return text.strip()


def boxes(text: str) -> list[tuple[int, int, int]]:
    """Find where each outermost `\\boxed{...}` starts, where its content starts, and where it ends."""
    found: list[tuple[int, int, int]] = []
    position = 0
    while box := _BOX.search(text, position):
        depth = 1
        for brace in _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                break
        if depth:
            break
        position = brace.end()
        found.append((box.start(), box.end(), position))
    return found


def opens_a_box(text: str) -> bool:
    """Tell whether a LaTeX box opens in the text, closed or not."""
    return bool(_BOX.search(text))


def unwrapped(text: str) -> str:
    """Return the text without closing punctuation, and the quotes, emphasis or delimiters around all of it.

    >>> unwrapped('**"Lima."**'), unwrapped("$x$."), unwrapped("5!"), unwrapped("O-")
    ('Lima', 'x', '5!', 'O-')
    """
    for _ in range(_MOST_WRAPPERS):
        text = text.strip()
        if text[-1:].isalnum() or _INITIALS.search(text[-5:]):
            break
        if closing := _CLOSING.search(text, len(text) - _LONGEST_CLOSING):
            text = text[: closing.start()]
        if not (wrapped := _WRAPPED.fullmatch(text)):
            break
        text = wrapped[wrapped.lastindex or 0]
    return text
