"""Which claims of an answer need which others, and how each reads on its own."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from llmconf.text.markdown.blocks import COLONS, Block, Span, cells
from llmconf.text.markdown.cues import cue_finder, points_ahead
from llmconf.text.markdown.inline import plain
from llmconf.text.markdown.pieces import without_marker
from llmconf.text.terms import WITHOUT_CONTENT, terms

_FEWEST_WORDS_OF_A_SENTENCE = 5
_LONGEST_LABEL = 60
_RECENT_CLAIMS = 5
_STOPS = (".", "!", "?", "\u3002", "\uff01", "\uff1f")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_FOOTNOTE_MARK = re.compile(r"\[\^[^\]\s]{1,200}\]")


@dataclass(slots=True)
class ClaimReading:
    """A claim as it reads in its answer.

    words       the claim without markup and citation marks; for a table's row, each cell after its header
    referent    what it speaks of without naming it: an earlier sentence, a heading or a lead-in
    leans_on    the positions of the earlier claims without which it could be misread
    introduces  whether it only leads to claims that lean on it, as "The steps are:" does
    """

    words: str
    referent: str = ""
    leans_on: list[int] = field(default_factory=list)
    introduces: bool = False

    @property
    def statement(self) -> str:
        """The claim after what it refers to, which is what a scorer is shown."""
        return f"{self.referent} {self.words}".strip()


def _block_after(block: Block) -> Block | None:
    """Give the block that a paragraph's closing colon points at. The next item of its own list is none."""
    for inner in (block, *block.ancestors()):
        siblings = inner.parent.children if inner.parent else [inner]
        if inner is not siblings[-1]:
            following = siblings[bisect_right(siblings, inner.start, key=lambda sibling: sibling.start)]
            return None if following.kind in ("item", "heading", "rule") else following
    return None


def led_to_by(last_words: str, paragraph: Block) -> Block | None:
    """Give the next block if a paragraph's last sentence points at it, or breaks off in front of it."""
    following = _block_after(paragraph)
    breaks_off = following and following.parent is paragraph.parent and not last_words.endswith(_STOPS)
    return following if breaks_off or last_words.endswith(COLONS) or points_ahead(last_words) else None


def read_claims(
    text: str, document: Block, spans: Sequence[Span], language: str = "en", question: str = ""
) -> list[ClaimReading]:
    """Read the claims at these places, which are in the order of their ends.

    >>> from llmconf.text.markdown.blocks import parse
    >>> text = "Rome is old. It is big."
    >>> second = read_claims(text, parse(text), [(0, 12), (13, 23)])[1]
    >>> second.statement, second.leans_on
    ('Rome is old. It is big.', [0])
    """
    return _Linker(text, document, spans, language, question).read()


class _Linker:
    def __init__(self, text: str, document: Block, spans: Sequence[Span], language: str, question: str) -> None:
        self._text = text
        self._document = document
        self._spans = spans
        self._cues = cue_finder(language)
        self._question = question
        self._leaves = list(document.leaves()) or [document]
        self._ends = [end for _, end in spans]
        # By its last character, since a supplied claim may start with the marker of its item.
        self._places = [max(bisect_left(self._leaves, end, key=lambda leaf: leaf.start) - 1, 0) for end in self._ends]
        self._readings = [ClaimReading(self._words(at)) for at in range(len(spans))]

    def read(self) -> list[ClaimReading]:
        self._link_lead_ins()
        self._link_announced_blocks()
        self._link_footnotes()
        self._link_within(self._document)
        for at, reading in enumerate(self._readings):
            self._link_by_cues(at)
            reading.leans_on = sorted(set(reading.leans_on))
        return self._readings

    def _leaf(self, at: int) -> Block:
        return self._leaves[self._places[at]]

    def _within(self, block: Block) -> range:
        """The positions of the claims that end in a block."""
        return range(bisect_right(self._ends, block.start), bisect_right(self._ends, block.end))

    def _words(self, at: int) -> str:
        start, end = self._spans[at]
        leaf = self._leaf(at)
        if leaf.kind == "row" and leaf.parent and start <= leaf.start and end >= leaf.end:
            names = [plain(self._text[slice(*cell)]) for cell in cells(self._text, leaf.parent.children[0])]
            values = [plain(self._text[slice(*cell)]) for cell in cells(self._text, leaf)]
            named = zip_longest(names, values)
            return "; ".join(f"{name}: {value}" if name else value for name, value in named if value) + "."
        first = bisect_right(self._leaves, start, key=lambda each: each.end)
        lines = [line for each in self._leaves[first : self._places[at] + 1] for line in each.lines_between(start, end)]
        words = " ".join(self._text[max(start, left) : min(end, right)] for left, right in lines)
        return plain(without_marker(words.strip())) or self._text[start:end]

    def _link_lead_ins(self) -> None:
        """What follows a colon is read under it: its paragraph up to the next such label, or else the next block."""
        is_lead_in = [reading.words.endswith(COLONS) for reading in self._readings]
        for at in (at for at, flag in enumerate(is_lead_in) if flag):
            leaf = self._leaf(at)
            following = range(at + 1, self._within(leaf).stop)
            if following:
                label = next((other for other in following[1:] if is_lead_in[other]), following.stop)
                following = range(following.start, label)
            elif block := _block_after(leaf):
                following = self._within(block)
            for other in following:
                self._put_under(other, at)
                self._readings[at].introduces = True

    def _link_announced_blocks(self) -> None:
        """A list, table or quote may be introduced without a colon, by a sentence that also says something itself."""
        for leaf in self._leaves:
            own = self._within(leaf)
            block = led_to_by(self._readings[own[-1]].words, leaf) if own and leaf.kind == "paragraph" else None
            if block and block.children:
                for other in self._within(block):
                    self._readings[other].leans_on.append(own[-1])

    def _link_footnotes(self) -> None:
        """A footnote goes with the first claim that cites it."""
        first_places: dict[str, int] = {}
        citing_claims = {}  # by the start of each footnote
        for mark in _FOOTNOTE_MARK.finditer(self._text):
            first_place = first_places.setdefault(mark[0], mark.start())
            if self._text.startswith(":", mark.end()):
                citing_claims[mark.start()] = bisect_right(self._ends, first_place)
        for at, (start, _) in enumerate(self._spans):
            if (citing := citing_claims.get(start, at)) < at:
                self._readings[at].leans_on.append(citing)

    def _link_within(self, block: Block) -> None:
        """What is nested in an item is read under its opening, and a step after the one before it."""
        openings = [(child, own[0]) for child in block.children if (own := self._within(child))]
        if block.kind == "item" and openings:
            first_block, opening = openings[0]
            words = self._readings[opening].words
            is_label = not words.endswith(_STOPS) or any(colon in words[:_LONGEST_LABEL] for colon in COLONS)
            for other in self._within(block)[1:]:
                if is_label or other not in self._within(first_block):
                    self._put_under(other, opening)
        if block.kind == "list" and self._is_procedure(block, [opening for _, opening in openings]):
            before = self._step_before(block)
            for item, opening in openings:
                for other in self._within(item):
                    if before is not None:
                        self._readings[other].leans_on.append(before)
                before = opening
        for child in block.children:
            if child.children:
                self._link_within(child)

    def _step_before(self, steps: Block) -> int | None:
        """The opening of the last step of an earlier list, if this one goes on with its numbers."""
        number = steps.children[0].number
        if not steps.parent or not number or int(self._text[slice(*number)]) <= 1:
            return None
        siblings = steps.parent.children
        for at in reversed(range(bisect_left(siblings, steps.start, key=lambda sibling: sibling.start))):
            if siblings[at].kind == "list" and (last_step := siblings[at].children[-1]).number:
                return next(iter(self._within(last_step)), None)
        return None

    def _is_procedure(self, block: Block, openings: Sequence[int]) -> bool:
        if not openings:
            return False
        texts = [self._readings[at].words for at in openings]
        place = self._places[openings[0]]
        lead_in = self._leaves[place - 1] if place else None
        announcement = self._text[lead_in.start : lead_in.end][-200:] if lead_in else self._question
        announced = self._cues.announces_steps(announcement)
        commands = 2 * sum(map(self._cues.is_command, texts)) > len(texts)
        if any(map(self._cues.is_later_step, texts)):
            return True
        if block.children[0].number:
            return announced or commands
        return announced and commands  # bullets are more often tips than steps

    def _link_by_cues(self, at: int) -> None:
        reading = self._readings[at]
        leaf = self._leaf(at)
        if leaf.kind == "row":
            if at and self._leaf(at - 1).parent is leaf.parent and self._continues_a_row(leaf):
                reading.leans_on.append(at - 1)
            return
        previous = self._places[at - 1] if at else -1
        headings = [each for each in self._leaves[previous + 1 : self._places[at]] if each.kind == "heading"]
        unreadable = not self._cues.knows_the_language and previous == self._places[at]
        refers_back = self._cues.refers_back(reading.words)
        continues = self._cues.continues(reading.words) or (not headings and self._answers_a_question(at))
        if at and (refers_back or unreadable or continues or self._may_refer_back(at)):
            reading.leans_on.append(at - 1)
        if refers_back and headings:
            title = plain(self._text[slice(*headings[-1].lines[0])].strip("# "))
            reading.referent = title if title.endswith(COLONS) else f"{title}:"
        elif refers_back and at:
            earlier = self._readings[at - 1]
            # In a chain of pronouns, the sentence that has the name is enough.
            in_a_chain = earlier.referent and self._cues.refers_back(earlier.words)
            reading.referent = earlier.referent if in_a_chain else earlier.words
            reading.leans_on += self._before_the_list(at)

    def _continues_a_row(self, row: Block) -> bool:
        """An empty first cell stands for the one above it."""
        return any(start == end for start, end in cells(self._text, row)[:1])

    def _answers_a_question(self, at: int) -> bool:
        before, own = self._readings[at - 1].words, self._readings[at].words
        return at > 0 and before.endswith(_QUESTION_MARKS) and not own.endswith(_QUESTION_MARKS)

    def _may_refer_back(self, at: int) -> bool:
        """A late pronoun is taken to mean its own sentence's subject only if the answer has just spoken of that."""
        opening = self._cues.before_a_late_pronoun(self._readings[at].words)
        if opening is None:
            return False
        recent = self._readings[max(at - _RECENT_CLAIMS, 0) : at]
        return (set(terms(opening)) - WITHOUT_CONTENT).isdisjoint(terms(" ".join(each.words for each in recent)))

    def _before_the_list(self, at: int) -> list[int]:
        """After a list or a table, "it" may as well mean what the text before that spoke of."""
        around = set(self._leaf(at).ancestors())
        left = [block for block in self._leaf(at - 1).ancestors() if block not in around and block.kind != "item"]
        first = self._within(left[-1]).start if left else 0
        return [first - 1] if first else []

    def _put_under(self, at: int, other: int) -> None:
        if other < at:
            reading = self._readings[at]
            reading.leans_on.append(other)
            if _is_fragment(reading.words):
                reading.referent = self._readings[other].words


def _is_fragment(words: str) -> bool:
    """Tell whether a text is a few words, which say nothing without what leads to them."""
    return len(words.split()) < _FEWEST_WORDS_OF_A_SENTENCE and not words.endswith(_STOPS) and len(words) < 40
