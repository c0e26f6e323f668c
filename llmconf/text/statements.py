"""Where a reply states its answer, and whether it stands by it. Final answers and votes are both found by this."""

import re
from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from llmconf.text.notation import boxes

_ANSWER = (
    r"answer|respuesta|resposta|réponse|risposta|antwort|antwoord|cevap|yan\u0131t|jawaban|odpowiedź"
    r"|ответ|उत्तर|الإجابة|الجواب"
)
_RIGHT = r"correcta|correta|correcte|corretta|finale?|here|to (?:the|this|your) (?:question|problem)"
_IS = r"is|would be|must be|should be|will be|es|est|é|è|ist|lautet|adalah|هي|هو"
_MARKER = re.compile(
    rf"\b(?:{_ANSWER})(?: (?:{_RIGHT}))?[*_]{{0,3}}"
    rf"(?: (?:{_IS})\b[*_]{{0,3}} ?[:\uff1a]?| ?[:\uff1a]| [-=\u2014] (?=[^\W\d]))"
    r"|(?:答案|正解|答え|回答|정답|答(?=[:\uff1a]))(?:(?:应该|应)?[是为為は은] ?[:\uff1a]?| ?[:\uff1a])"
    r"|^[#* ]{0,8}(?:final )?answer[* ]{0,4}$"
    r"|(?P<hashes>####)(?= *[-+$\\\d.\u2212]+(?![\d.]* [A-Z])| *[^\n#]+\s*\Z)"
    r"|<answer>(?P<tagged>[^<]*(?:<(?!/?answer>)[^<]*)*)</answer>",
    re.IGNORECASE | re.MULTILINE,
)
_HINT = re.compile(rf"{_ANSWER}|答|正解|정답|####|box")
_CLAUSE_ENDS = re.compile(r"[.!?;]\s|[\n。]|\b(?:but|so|therefore|thus|hence|however)\b|所以|因此", re.IGNORECASE)
REJECTS = re.compile(
    r"\b(?:not?|never|cannot|neither|nor|wrong\w*|bad|poor|weak\w*|incorrect\w*|false|invalid|traps?|tempting|distractors?|mistake\w*"
    r"|misleading|unlikely|worst|least|eliminat\w+|exclud\w+|rul(?:e[ds]?|ing) out|reject\w*|fails?|except|nope"
    r"|falsche?|nicht|fausse|mauvaise|pas|errada|sbagliata|yanl\u0131ş|değil\w*|salah|bukan|не\w*)\b"
    r"|n't\b|[不错誤误❌✗]|ではな|ではあり|間違|아니|아닙",
    re.IGNORECASE,
)
_SUPPOSES = re.compile(
    r"\b(?:if|whether|unless|suppos\w+|assum\w+|might|may|could|doubt|thought|says|said|claim\w*"
    r"|(?:some|many|others|people|students|you|they) (?:\w+ )?(?:think|believe|say|guess|expect))\b"
    r"|\b(?:second|next|another|at first|initially)\b[ ,-]*(?:\w+ ){0,2}\Z|如果",
    re.IGNORECASE,
)
# Before "answer", any other word may make it someone else's or a poor one.
_ENDORSES = re.compile(
    r"(?:\A|[^a-z ]|\b(?:the|my|our|its|this|that|final|correct(?:ed)?|right|best|good|true|exact|only|short|simplified"
    r"|numeric(?:al)?|desired|required|likely|probable|appropriate|accurate|suitable|overall|actual|total|revised|and"
    r"|approximate|then|now|is)) *\Z",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:if|unless|suppos\w+)\b.*\b(?:were|was|had)\b|\b(?:example|format)\b", re.IGNORECASE)
_GIVES_A_REASON = re.compile(r"\A.*[,:](?= *(?:(?:and|the|my|our|final|correct|right|best) +)*\**\Z)", re.IGNORECASE)
_TAKES_BACK = re.compile(
    r"\b(?:wait\b|oops|sorry|correction|scratch that|i mean\b|on (?:second thoughts?|reflection)"
    r"|or (?:maybe|perhaps|rather)|(?:that|this|which|it)(?: answer)?"
    r"(?:'s| is| was| would be) (?:wrong|incorrect|off|not (?:right|correct)|a mistake))"
    r"|(?:^|[.!?,(-] ?)(?:no[,.!]|(?:but )?actually\b|or\b(?!,? equivalently))|不对",
    re.IGNORECASE | re.MULTILINE,
)
_APPROVES = re.compile(
    r"[ *]*(?:indeed |also )?(?:correct|right|valid|unique|consistent|reasonable|verified|confirmed|based on"
    r"|the same|independent|in (?:the |its )?(?:simplest|lowest))\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(
    r"(?:\bnot|n't(?: be)?|\\neq?|\b(?:wrong|incorrect) (?:answer|option|choice)(?: is| would be|:))[ $\\(\[]*\Z",
    re.IGNORECASE,
)
_CLAUSE_LENGTH = 120


class Statement(NamedTuple):
    """The place of a stated answer, which starts at `start`. `end` is None unless a box or a tag closes it.

    It is not `asserted` in "a common wrong answer is 5" or "if the answer is 5".
    """

    marker: int
    start: int
    end: int | None
    asserted: bool


def may_state_an_answer(text: str) -> bool:
    """Tell quickly whether `statements` could find any."""
    return bool(_HINT.search(text.lower()))


def statements(text: str) -> list[Statement]:
    """List the places where a reply states an answer, in order."""
    boxed = [Statement(start, inner, end - 1, not _is_denied(text, start)) for start, inner, end in boxes(text)]
    starts = [box.marker for box in boxed]
    found = list(boxed)
    for statement in _in_words(text) if may_state_an_answer(text) else ():
        earlier = bisect(starts, statement.marker)
        if not earlier or statement.marker > (boxed[earlier - 1].end or 0):  # outside every box
            found.append(statement)
    return sorted(found, key=lambda statement: statement.start)


def _in_words(text: str) -> Iterator[Statement]:
    for marker in _MARKER.finditer(text):
        if marker["tagged"] is not None:
            yield Statement(marker.start(), *marker.span("tagged"), not _is_denied(text, marker.start()))
        elif not (marker.start() > len("The final ") and _APPROVES.match(text, marker.end()) and "is" in marker[0]):
            start = marker.start()
            is_endorsed = not marker[0].startswith("answer") or _ENDORSES.search(clause_before(text, start))
            asserted = marker["hashes"] or (is_endorsed and is_asserted(text, start))
            yield Statement(start, marker.end(), None, bool(asserted))


def _is_denied(text: str, position: int) -> bool:
    return bool(_DENIAL.search(text, max(0, position - _CLAUSE_LENGTH), position))


def is_asserted(text: str, position: int) -> bool:
    """Tell whether the clause that leads up to `position` neither denies nor supposes what follows."""
    lead = clause_before(text, position)
    if not _CONDITION.search(lead):
        lead = _GIVES_A_REASON.sub("", lead)  # "Since A is wrong, the answer is B"
    return not (REJECTS.search(lead) or _SUPPOSES.search(lead))


def clause_before(text: str, position: int) -> str:
    """Return the part of a clause that leads up to `position`."""
    return str(_CLAUSE_ENDS.split(text[max(0, position - _CLAUSE_LENGTH) : position])[-1])


def clause_after(text: str, position: int) -> str:
    """Return the part of a clause that starts at `position`."""
    return str(_CLAUSE_ENDS.split(text[position : position + _CLAUSE_LENGTH], maxsplit=1)[0])


def takes_back(rest: str) -> bool:
    """Tell whether what follows an answer withdraws it, as "No, wait" does."""
    return bool(_TAKES_BACK.search(rest))
