"""Finding the number that a reply arrives at."""

import re
import unicodedata
from fractions import Fraction
from functools import lru_cache

from llmconf.text.algebra import Expression
from llmconf.text.answers import Answer, read, read_reply
from llmconf.text.final_answers import final_answer
from llmconf.text.notation import plain_characters, plain_latex
from llmconf.text.quantities import Quantity, quantities
from llmconf.text.statements import takes_back
from llmconf.text.units import Unit

_INLINE_FORMULA = re.compile(
    r"(?<![\\\w])\$\$?(?=\S)((?:[^$\n\\]|\\.){1,400}?)(?<=\S)\$\$?(?!\d)|\\[(\[](.{1,400}?)\\[)\]]", re.DOTALL
)
# A calculator note, a citation, a step's number and a stated confidence are no answers.
_ASIDE = re.compile(
    r"<<[^<>]*>>|(?<=\w )\[\d+\]|\bstep \d+(?=[:,)](?!\d))|^[ *-]{0,8}confidence\b.*",
    re.IGNORECASE | re.MULTILINE,
)
_EMPHASIS = re.compile(r"\*(?<![\w*)]\*)\*?(?=[^\s*])([^*\n]{1,80})\*\*?(?![\w*])")
# A number is not the answer where it is a piece of a formula, a range, a list, a bound or a name.
_PIECE_BEFORE = re.compile(
    r"(?:[a-zA-Z_.](?! )|[\d)}%π] ?(?:[-+*/\u00d7÷·,&]|\*\*)|\d:|\b[a-z] ?[-+*/]|[a-zA-Z]-"
    r"|\d x|[\^<>±√{]|[<>!]=|\\(?!approx)[a-z]+ ?[(\[]?"
    r"|\^ ?\(|(?:sqrt|log|ln|sin|cos|tan|exp) ?\(?|\d|\+/-?|\A-|\d ?~|[十百千万亿]"
    r"|\d ?%|(?<![\w)!])!) ?\Z|\u2014\Z|[a-zA-Z]\(\Z"
)
_HEDGE_BEFORE = re.compile(
    r"(?:\b(?:not|never|than|under|over|below|above|at most|at least|up to|twice|double|triple|minus|plus"
    r"|(?:root|half|third|quarter|square|cube|power|factorial|log(?:arithm)?|reciprocal|inverse|negative) of)"
    r"|% of|\d (?:mod(?:ulo)?|choose|to the(?: power)?)"
    r"|n't(?: be)?|\d\S*(?: [a-z]+)? (?:or(?: maybe| perhaps)?|to|times|divided by|out of)"
    r"|between \S+(?: \w+)? and|\d,? and|\d in|unknown.*|不是|\d[或到至~]) ?\Z",
    re.IGNORECASE,
)
_PIECE_AFTER = re.compile(
    r"(?!(?:st|nd|rd|th)\b)[a-zA-Z_(]|[:,]\d|\.\.\.|\.?\\|\+|!(?!\s*\Z)|-ish| ?[-/\u00d7÷·]\s*\Z"
    r"| ?(?:[\^π√±<>]|\*\*|[-+*/\u00d7÷] ?[\d(\\]|[+*] ?[a-z]\b|- [a-z]\b|\\[a-z])"
    r"| (?:pi|sqrt|squared|cubed|doubled|tripled|halved|factorial|[KMBxyi](?![&'])"
    r"|or (?:more|less|fewer|so|above|below)|(?:and|&) (?:up|above|below)(?!\s+\w)|and a half|halves|thirds?|[a-z]+ths"
    r"|(?:hundred|thousand|billion)s|[Mm]il(?:[lhyj]?i?[oõa]r?[dne]\w*|le)?|млн|млрд|тыс\w*|tausend"
    r"|is (?:not|wrong|incorrect))\b"
)
_FACTORIAL = re.compile(r"[)\]]* ?!")
_EXCLAIMS = re.compile(r"!(?:(?<=\d\*\*!)|(?<=\d\$!))")  # outside the emphasis or the formula, it is no factorial
_LEADS_TO_A_RESULT = "=≈≅≃~\u223c→⇒⟶⟹∴"
_BRACKETS_AND_PRIMES = "⌊⌋⌈⌉\u2032"
_EXPLAINS = re.compile(r",? (?:for|because|since|as|after|in|on|at|which|when|with|not|\(|- [a-z])")
_UNKNOWN_UNIT = re.compile(
    r" (?!(?:left|total|each|more|now|altogether|remain\w*|overall|exactly|today|too)\b)([^\W\d_]+)(?=[.,]?(?:\n|\Z))"
)
_MORE_THAN_ONE_CLAUSE = re.compile(r"\b(?:or|and|not|if)\b|, |\(")
_LAST_DIGIT = re.compile(r".*\d", re.DOTALL)
_SPACES = re.compile(r" [ \t]+|\t[ \t]*")
_PAIR = re.compile(r"[-\d.]+,(?!\d{3}\b)")
_NEARBY = 40


@lru_cache(maxsize=2**16)
def final_number(reply: str) -> Answer | None:
    """Find the number of a marked final answer, or else the last number of the reply. None means that it is unclear.

    >>> final_number("2 + 3 = 5, so the answer is $1,250.50 for 3 days").value
    Fraction(2501, 2)
    >>> final_number("It is 3 or 4."), final_number("x > 3")
    (None, None)
    """
    if reply.isdigit() and (found_alone := read_reply(reply))[0].kind == "mathematics":
        return found_alone[0]
    final = final_answer(reply)
    if number := _only_a_number(final.text):
        return number
    if any(answer.kind == "mathematics" for answer in read(final.text)) and (final.marked or final.text == reply):
        return None  # a pair, an interval or an equation
    if not final.marked:
        return _last_number(reply)
    result = _plain(final.text)
    if not _MORE_THAN_ONE_CLAUSE.search(result):
        result = re.split(r"(?<![<>!])=", result)[-1].strip()
    if number := _only_a_number(result):
        return number
    found = list(quantities(result))
    if not found:  # "Answer: let us work it out", with the work below
        return _last_number(final.rest) if "=" in final.rest else None
    if len(found) == 1 or (found[0].start == 0 and _EXPLAINS.match(result, found[0].end)):
        return _standing_alone(result, found[0])
    return None


@lru_cache(maxsize=2**16)
def reference_number(reference: str) -> Answer | None:
    """Find the number of a reference. Among several, it must be marked or be the result of a calculation."""
    several = not reference.isdigit() and len(list(quantities(_plain(reference)))) > 1
    if several and not (final_answer(reference).marked or "=" in reference or _only_a_number(reference)):
        return None
    return final_number(reference)


def _plain(text: str) -> str:
    text = _EXCLAIMS.sub(".", _ASIDE.sub("", plain_characters(text)))
    text = _EMPHASIS.sub(r"\1", _INLINE_FORMULA.sub(r"\1\2", text))
    return _SPACES.sub(" ", plain_latex(text))


def _only_a_number(text: str) -> Answer | None:
    for answer in read(text):
        value = answer.value
        if isinstance(value, int | Fraction) or (isinstance(value, Expression) and value.constant):
            return _as_a_number(answer)
    return None


def _last_number(reply: str) -> Answer | None:
    text = _plain(reply)
    last_digit = _LAST_DIGIT.match(text)
    # Only a LaTeX fraction can run over two lines, so the lines before that of the last digit need no reading.
    start = text.rfind("\n", 0, last_digit.end()) + 1 if last_digit and "\\frac" not in text else 0
    if not (found := list(quantities(text, start))):
        return None
    last = found[-1]
    if takes_back(text[last.end :]) or (len(found) > 1 and _are_one_measure(text, found[-2], last)):
        return None
    if number := _standing_alone(text, last):
        return number
    # The last number may be a piece of a closing formula.
    line = text[text.rfind("\n", 0, last.start) + 1 :].partition("\n")[0]
    return _only_a_number(re.split(r"(?<![<>!])=|\bis\b|: ", line)[-1])


def _are_one_measure(text: str, first: Quantity, second: Quantity) -> bool:
    """Tell whether two numbers belong together, as in "5 feet 3 inches"."""
    have_units = all(each.unit.name and not each.unit.counted for each in (first, second))
    return have_units and first.unit != second.unit and text[first.end : second.start] in (" ", " and ", ", ")


def _standing_alone(text: str, found: Quantity) -> Answer | None:
    before = text[max(0, found.start - _NEARBY) : found.start]
    is_a_piece = _PIECE_BEFORE.search(before) or _PIECE_AFTER.match(text, found.end) or _is_an_operand(text, found)
    is_a_pair = before.endswith(("(", "[")) and _PAIR.match(text, found.start)
    if found.value is None or is_a_pair or is_a_piece or _HEDGE_BEFORE.search(before):
        return None
    unit = found.unit
    if not unit.name and (word := _UNKNOWN_UNIT.match(text, found.end)):
        unit = Unit(word[1])
    return _as_a_number(Answer("mathematics", found.value, unit))


def _is_an_operand(text: str, found: Quantity) -> bool:
    """Tell whether a sign that touches a number could make it another, as in 5!, |-5|, ⌊5.5⌋ and ∛8.

    "It is 5!" may only be an exclamation, but a missed match is safe and a false one is not.
    """
    is_whole = found.value is not None and found.value.denominator == 1
    if is_whole and not found.unit.name and _FACTORIAL.match(text, found.end):
        return True
    return any(map(_is_an_operator, text[found.start - 1 : found.start] + text[found.end : found.end + 1]))


def _is_an_operator(sign: str) -> bool:
    is_mathematical = unicodedata.category(sign) in ("Sm", "Mn")  # a symbol, or a mark such as the bar over 0.3
    return sign in _BRACKETS_AND_PRIMES or (is_mathematical and sign not in _LEADS_TO_A_RESULT)


def _as_a_number(answer: Answer) -> Answer:
    """Where a number is asked for, 25% answers "what percentage" as 25 does."""
    return Answer(answer.kind, answer.value, answer.unit._replace(essential=answer.unit.name in ("BC", "‰")))
