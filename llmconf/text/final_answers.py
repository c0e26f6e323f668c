"""Finding the final answer of a reply that holds more than that."""

import re
from functools import lru_cache
from typing import NamedTuple

from llmconf.text.json_values import json_value
from llmconf.text.notation import opens_a_box, unwrapped
from llmconf.text.overlap import sentences
from llmconf.text.statements import REJECTS, Statement, may_state_an_answer, statements, takes_back
from llmconf.text.units import CURRENCY_SIGNS, unit_at

_BETWEEN_BOXES = re.compile(r"(?:[\s$,;]|\\[()\[\], ]|\\q?quad|\\text\{|\}|\b(?:and|or|to)\b|\b\w(?:_\w)? ?=)*")
_BEFORE_A_BOX = re.compile(rf"(?:(?<![\w)}}])-)?(?:\\\$|(?!\$)[{CURRENCY_SIGNS}])?\Z")
_AFTER_A_BOX = re.compile(
    r"\\?%|\^\{?\\circ\}?|(?:\\[, ]| )?\\text\{ ?([^{}]*)\}(?:\^\d)?|\$? (?:thousand|[mb]illion)\b"
)
_END_OF_FORMULA = re.compile(r"(?:\$|\\\))?(?= )")
_FILLER = re.compile(r"(?:[\s:,]|\*\*(?=\s)|(?:therefore|thus|then|simply|clearly|indeed)\b)*")
_BLOCK = re.compile(
    r"```.*?```|\\\[.*?\\\]|\$\$.*?\$\$|[{\[].*\n\s*[}\]]|(?:(?:[-*•]|\d+[.)]) [^\n]*\n?){2,}", re.DOTALL
)
_LAST_FENCE = re.compile(r"```[\w+-]*\n(?:(?!```).)*```\Z", re.DOTALL)
_CALCULATION = re.compile(r"[-+*/x\u00d7÷^()\d.,$ ]*\d[ )]*= *(?=[^=]+\Z)")


class FinalAnswer(NamedTuple):
    """The piece of a reply that is its answer. `text` is empty if the reply is unclear, and `rest` follows it."""

    text: str
    marked: bool = False
    rest: str = ""


_UNCLEAR = FinalAnswer("", marked=True)


def is_bare(reply: str) -> bool:
    """Tell at a glance that a reply is one line with no marked answer in it."""
    return not ("\n" in reply or "=" in reply or may_state_an_answer(reply))


@lru_cache(maxsize=2**14)
def final_answer(reply: str) -> FinalAnswer:
    r"""Find the last answer that a reply states, by words, ####, a tag or a box; or else take its last line.

    >>> final_answer("The answer is 12. No wait, the answer is 14. Done.").text
    '14.'
    >>> final_answer(r"It is \boxed{2} or \boxed{3}").text, final_answer("The answer is 12. No, wait.").text
    ('\\boxed{2} or \\boxed{3}', '')
    """
    reply = reply.strip()
    if is_bare(reply) or json_value(unwrapped(reply)):
        return FinalAnswer(reply)
    if not (stated := statements(reply)):
        return _UNCLEAR if opens_a_box(reply) else FinalAnswer(_last_line(reply))
    if not (asserted := [statement for statement in stated if statement.asserted]):
        return _UNCLEAR
    start, end = _extent(reply, asserted)
    rest = reply[end:]
    if opens_a_box(rest) and asserted[-1] is stated[-1]:  # cut off in a later box
        return _UNCLEAR
    text = reply[start:end].strip()
    is_a_piece = (text.endswith(",") and rest.strip()) or (
        opens_a_box(text) and _is_inside_a_formula(reply, start, end)
    )
    if is_a_piece or takes_back(reply[end - 1 :]):
        return _UNCLEAR
    if text.count("**") == 1 and text.rstrip(".").endswith("**"):  # **Answer: Lima**
        text = text.rpartition("**")[0]
    return FinalAnswer(_result(text), True, rest)


def _is_inside_a_formula(reply: str, start: int, end: int) -> bool:
    return bool(re.match(r"[\d/^]", reply[start - 1 : start]) or re.match(r"/|\^(?!\{?\\circ)", reply[end : end + 8]))


def _extent(reply: str, stated: list[Statement]) -> tuple[int, int]:
    last = stated[-1]
    if last.end is None:
        return _sentence_at(reply, last.start)
    if reply[last.marker] == "<":
        return last.start, last.end
    first = last
    for earlier in reversed(stated[:-1]):
        if earlier.end is None or not _BETWEEN_BOXES.fullmatch(reply, earlier.end + 1, first.marker):
            break
        if reply[earlier.start : earlier.end] != reply[last.start : last.end]:
            first = earlier
    return _with_sign_and_unit(reply, first.marker, last.end + 1)


def _with_sign_and_unit(reply: str, start: int, end: int) -> tuple[int, int]:
    """A sign or a unit belongs to a number also where it stands outside the box."""
    if not re.fullmatch(r"\\boxed\{[-\d.,]+\}", reply[start:end]):
        return start, end
    before = _BEFORE_A_BOX.search(reply, max(0, start - 3), start)
    start = before.start() if before else start
    if (after := _AFTER_A_BOX.match(reply, end)) and (after[1] is None or unit_at(after[1], 0)[1] == len(after[1])):
        return start, after.end()
    gap = _END_OF_FORMULA.match(reply, end)
    if gap and (found := unit_at(reply, gap.end()))[0].name and not found[0].counted:
        return start, found[1]
    return start, end


def _sentence_at(reply: str, position: int) -> tuple[int, int]:
    filler = _FILLER.match(reply, position)
    start = filler.end() if filler else position
    block = _BLOCK.match(reply, start)
    if block and (block.end() == len(reply) or reply[block.end()] in "\n." or block[0].endswith("\n")):
        return block.span()
    line = reply[start:].partition("\n")[0]
    if line.startswith("**") and line.count("**") == 1:  # **Answer:**Lima
        start += 2
        line = line[2:]
    sentence = next(iter(sentences(line)), "") if re.search(r"\. |。.", line) else line
    if re.fullmatch(r"\W*[^\W\d]\W*", sentence):  # an initial, or the letter of an option
        sentence = line
    return start, start + line.find(sentence) + len(sentence)


def _last_line(reply: str) -> str:
    if reply.endswith("```") and reply.count("```") == 2 and (fence := _LAST_FENCE.search(reply)):
        return fence[0]
    earlier, _, last = reply.rpartition("\n")
    before = earlier.rstrip().rpartition("\n")[2]
    is_reasoning = before.endswith((".", ":", "。")) or "=" in before
    if earlier and (not is_reasoning or not re.search(r"\w", last) or (before[-1] == ":" and REJECTS.search(before))):
        return reply  # a list, a table or code has no last word
    return _result(last.strip())


def _result(text: str) -> str:
    calculation = _CALCULATION.match(text) if "=" in text and len(text) < 400 else None
    return text[calculation.end() :] if calculation and "x" not in calculation[0].replace(" x ", "") else text
