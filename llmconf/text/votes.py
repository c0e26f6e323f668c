"""Finding the option that a reply chooses. An unclear reply is no vote."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from llmconf.text.json_values import json_in
from llmconf.text.notation import plain_characters, plain_latex, unwrapped
from llmconf.text.statements import REJECTS, clause_after, clause_before, is_asserted, statements, takes_back
from llmconf.text.thinking import without_thinking

VOTE_FIELD = "answer"
_NOUN = r"(?i:option|choice|label|letter|opción|选项)"
_MARKUP = re.compile(r"[*`$]|\\[()\[\]]|(?<!\w)_+|_+(?!\w)")
_LABEL = re.compile(
    rf"(?:[\s:\"'(\[{{#<>]|{_NOUN}|therefore|clearly|definitely|I think|la )*"
    r"([A-Za-z]{1,3})(?![A-Za-z\d+#]|['.-]\w)[)\]}>\"']*"
)
_MENTION = re.compile(r"(?<![A-Za-z\d'-])(?![AI] (?!is |and |or |would |could )[a-z])[A-Z]{1,3}(?![A-Za-z\d'-])")
_CHOOSES = re.compile(
    r"\b(?:(?:correct|right|best|good|final|my|the) (?:option|choice|letter|label|one)(?: (?:is|would be|must be)\b|:)"
    r"|^(?:option|choice|letter|label):|it(?:'s| is| (?:must|has to|should) be)\b"
    r"|I(?:'ll|'d| will| would)? (?:choose|pick|select|say|go with|vote for)\b)|(?<!不)(?:选择|选)(?![项择])"
    r"|\b(?:so|therefore|thus|hence|definitely|^answer|answer's|final:|cevap),?(?= \(?[A-Z]\W*\Z)|^\{['\"]answer['\"]:"
    r"|\A(?=[A-Z](?:です|是正确))"
    r"|\b(?=(?-i:[A-Z]{1,3})\)? is (?:correct|right|the (?:(?:correct|right|best) \w+|answer))\b)",
    re.IGNORECASE | re.MULTILINE,
)
_AFTER_A_LABEL = re.compile(r"(?:[.:,](?!\d)|- |[ (\"'])*")
_BEFORE_A_TEXT = re.compile(r"[\s:\"']*")
_CLOSES = re.compile(r"[\"')}]*(?:[.!。]?(?:\n|\Z|</)|[.。] )")
_TEXT_GOES_ON = re.compile(r"[\w%]|[.,/]\d")
_WORD_GOES_ON = re.compile(r" (?!(?:is|since|because|as|for|given|here|or|and)\b)[^\W\d]")
_EXPLANATION = re.compile(r"\)?(?:\. |,? \(?(?:because|since)\b| is (?:correct|right|the (?:correct|right|best))\b)")
_JOINED = re.compile(
    rf"(?:[,/&+;、 ()]|[或和与と]者?"
    rf"|\b(?:or|and|o|y|ou|et|oder|und|veya|ve|to|maybe|possibly|perhaps|also)\b|{_NOUN}){{1,12}}"
    r"([A-Z]{1,3}|[b-h])(?![A-Za-z\d'])"
)
# A reason may deny other things, as in "B, since it is not red".
_REASON = re.compile(
    r"\b(?:because|since|as(?! well)|whereas)\b|(?:[,(] ?|\A)(?:not (?-i:[A-Z])\b|而?不是)|[,(] ?not\b|因为",
    re.IGNORECASE,
)
_DOUBT = re.compile(r"\)?,? ?(?:\?|(?:only )?if\b|unless\b)")
_DENIED = re.compile(r"\b([A-Z]{1,3})\)? (?:is(?: not|n't| wrong| incorrect)|can(?:not|'t))|\bnot \(?([A-Z]{1,3})\b")
_PREFERS = re.compile(
    r"\b(?i:better|instead|also|too|as well|equally|rather|change\w*|switch\w*)\b|\A\W*[A-Z]{1,3}\W*\Z"
)
_EXPLANATION_BELOW = re.compile(r"\W*\n\W*(?:explanation|reason\w*|why):", re.IGNORECASE)
_VERDICT = re.compile(r"\b[A-Z]\W*\Z")
_NEARBY = 200
_PREAMBLE = re.compile(
    r"""[\s*_`"'(\[{$]*(?:(?i:the )?(?i:correct |best )?"""
    r"""(?i:answer|option|choice|label|letter)(?: is)?[\s*_`"'(\[{$:]+)*"""
)
_SHARE = re.compile(r"""\b([A-Z]{1,3})[*_`"')\]}$]*\s*[:=][\s*"]*(\d+(?:\.\d+)?(?:[eE]-?\d+)?|\.\d+)\s*(%?)""")


class _Named(NamedTuple):
    """An option that a reply names, up to `end`. `option` is None if it names two, or none that exists."""

    option: int | None
    end: int


class _Reply:
    """A reply without its markup, and the options that it was shown."""

    def __init__(self, text: str, labels: Sequence[str], options: Sequence[str]) -> None:
        self.text = text
        self.labels = labels
        self.options = [unwrapped(_plain(option)) for option in options]

    def vote(self, finished: bool) -> int | None:
        """Go by the clearest thing that the reply has: all of it, a stated answer, a choice, or a letter set apart."""
        whole = "" if self.text.endswith("?") else unwrapped(self.text)
        for names in (self.labels, self.options):
            if whole and whole in names:
                return names.index(whole)
        if alike := [at for at, option in enumerate(self.options) if whole and option.lower() == whole.lower()]:
            return alike[0] if len(alike) == 1 else None
        stated = [self._named_at(each.start, by_text=True) for each in statements(self.text) if each.asserted]
        if any(stated):
            return self._if_it_stands(stated[-1]) if stated[-1] else None
        if chosen := self._chosen_after(0):
            agreed = len({named.option for named in chosen}) == 1
            return self._if_it_stands(chosen[-1]) if agreed and self._is_alone(chosen[-1]) else None
        named = self._set_apart(finished)
        return self._if_it_stands(named) if named and (self._is_alone(named) or self._is_a_verdict(named)) else None

    def _is_a_verdict(self, named: _Named) -> bool:
        """Tell whether a letter is followed by its explanation, which may speak of the other letters."""
        return bool(_EXPLANATION_BELOW.match(self.text, named.end)) and not _VERDICT.search(self.text, named.end)

    def _chosen_after(self, position: int) -> list[_Named]:
        """List the options that are named in words such as "I choose B" and "B is correct"."""
        phrases = [found for found in _CHOOSES.finditer(self.text, position) if is_asserted(self.text, found.start())]
        return list(filter(None, (self._named_at(found.end(), by_text=False) for found in phrases)))

    def _set_apart(self, finished: bool) -> _Named | None:
        """Find a letter that opens the reply, or is its last line."""
        if named := self._named_at(0, by_text=False):
            line = self.text[named.end :].partition("\n")[0]
            if not line.strip(" .!。)") or (finished and _EXPLANATION.match(line)):
                return named
        earlier = self.text.rpartition("\n")[0].rstrip()
        heading = earlier.rpartition("\n")[2]
        if not (earlier and finished) or (heading.endswith(":") and REJECTS.search(heading)):
            return None
        named = self._named_at(self.text.rfind("\n") + 1, by_text=False)
        return named if named and not self.text[named.end :].strip(" .!。)") else None

    def _named_at(self, start: int, by_text: bool) -> _Named | None:
        """Read the option that stands here, by its letter or else, if `by_text`, by its whole text."""
        letter = _LABEL.match(self.text, start)
        option = self._option_of(letter[1]) if letter else None
        spelt = self._spelt_at(letter.end(), _AFTER_A_LABEL, option) if letter and option is not None else None
        if spelt and spelt.option == option:
            return self._unless_joined(spelt)
        # "A big city" and "C. elegans" may be options themselves.
        whole = self._spelt_at(start, _BEFORE_A_TEXT, None)
        if whole and (letter is None or option is None or whole.end > letter.end()):
            return whole if by_text and _CLOSES.match(self.text, whole.end) else _Named(None, whole.end)
        if letter is None:
            return None
        is_a_word = letter[1] in ("A", "I") or not letter[1].isupper()
        if is_a_word and letter[0][-1].isalpha() and _WORD_GOES_ON.match(self.text, letter.end()):
            return None
        if option is None:
            return _Named(None, letter.end()) if len(letter[1]) == 1 else None
        if spelt and not REJECTS.search(clause_after(self.text, spelt.end)):  # one's letter and another's text
            return _Named(None, spelt.end)
        return self._unless_joined(_Named(option, letter.end()))

    def _option_of(self, letters: str) -> int | None:
        label = letters.upper() if len(letters) == 1 else letters
        return self.labels.index(label) if label in self.labels else None

    def _spelt_at(self, start: int, gap: re.Pattern[str], expected: int | None) -> _Named | None:
        """Find the option whose whole text stands here, after a gap: the longest, if several do."""
        start = skipped.end() if (skipped := gap.match(self.text, start)) else start
        ends = {
            at: start + len(option)
            for at, option in enumerate(self.options)
            if option and self.text[start : start + len(option)].lower() == option.lower()
        }
        ends = {at: end for at, end in ends.items() if not _TEXT_GOES_ON.match(self.text, end)}
        if not ends:
            return None
        end = max(ends.values())
        longest = [at for at in ends if ends[at] == end]
        if expected in longest:
            return _Named(expected, end)
        return _Named(longest[0] if len(longest) == 1 else None, end)

    def _unless_joined(self, named: _Named) -> _Named:
        """Void the choice in "A or C", but not in "A, C is wrong"."""
        joined = _JOINED.match(self.text, named.end)
        if joined and self._option_of(joined[1]) not in (None, named.option):
            after = clause_after(self.text, joined.end())
            if not (after.startswith((" is", " does", " would", " can", " and", ",")) and REJECTS.search(after)):
                return _Named(None, named.end)
        return named

    def _if_it_stands(self, named: _Named) -> int | None:
        """Return the option, unless what follows doubts it, withdraws it or prefers another."""
        if named.option is None:
            return None
        rest = self.text[named.end :]
        chosen_text = self.options[named.option].lower()
        comment = _MENTION.split(_REASON.split(clause_after(rest.lstrip(".:) -"), 0))[0])[0].lower()
        if not comment.startswith("is "):  # a judge's "B. The candidate is wrong" only repeats the option
            comment = comment.replace(chosen_text, "")
        is_a_new_sentence = rest.startswith(". ") and named.end > len("Option A") and len(comment.split()) > 3
        if (REJECTS.search(comment) and not is_a_new_sentence) or _DOUBT.match(rest):
            return None
        if takes_back(rest.lower().replace(chosen_text, "") if REJECTS.search(chosen_text) else rest):
            return None
        if any(self._option_of(found[1] or found[2]) == named.option for found in _DENIED.finditer(rest)):
            return None
        others = [option.lower() for option in self.options if option.lower() != chosen_text]
        if unwrapped(rest.strip().partition("\n")[0]).lower() in others and rest.strip():
            return None
        if any(other.option not in (None, named.option) for other in self._chosen_after(named.end)):
            return None
        sentence_end = named.end + len(_REASON.split(clause_after(rest, 0))[0])
        for rival in self._rivals(named):
            clause = clause_before(self.text, rival.start()) + clause_after(self.text, rival.start())
            if rival.start() >= named.end and (rival.start() < sentence_end or _PREFERS.search(clause)):
                return None
        return named.option

    def _is_alone(self, named: _Named) -> bool:
        return not self._rivals(named)

    def _rivals(self, named: _Named) -> list[re.Match[str]]:
        """List the other letters in the reply, but for those in a clause that rejects them."""
        option_span = range(named.end - len(self.options[named.option or 0]), named.end)
        return [
            mention
            for mention in _MENTION.finditer(self.text)
            if self._option_of(mention[0]) not in (None, named.option)
            and mention.start() not in option_span
            and not REJECTS.search(self._clause_of(mention))
        ]

    def _clause_of(self, mention: re.Match[str]) -> str:
        after = self.text[mention.end() : mention.end() + _NEARBY].lstrip(".) ")
        return f"{clause_before(self.text, mention.start())} {clause_after(after, 0)}"


def label_in(reply: str, labels: Sequence[str], options: Sequence[str], finished: bool = True) -> int | None:
    """Return the position of the label that a reply chooses. One that is not `finished` was cut off.

    >>> [label_in(reply, "ABC", "xyz") for reply in ("<think>maybe A</think> C", "A good choice is C", "A or B")]
    [2, 2, None]
    """
    labels = tuple(labels)
    text = without_thinking(reply).strip()
    if text in labels:
        return labels.index(text)
    if isinstance(fields := json_in(text), dict) and fields:
        stated = [value for key, value in fields.items() if re.fullmatch(rf"(?i:(final.?)?{VOTE_FIELD})|{_NOUN}", key)]
        if len(stated) != 1 or not isinstance(stated[0], str):
            return None
        text = stated[0]
    return _Reply(_plain(text), labels, options).vote(finished)


def _plain(text: str) -> str:
    """Drop the markup. A box becomes a tag, which still states an answer."""
    text = re.sub(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{[^{}]*\})*)\}", r"<answer>\1</answer>", plain_characters(text))
    text = re.sub(r"</answer>(\W{0,6}(?:or|and|,)\W{0,6})<answer>", r"\1", text)
    return re.sub(r"[ \t]+", " ", _MARKUP.sub("", plain_latex(text))).strip()


def shares_in(reply: str, labels: Sequence[str]) -> list[float] | None:
    """Return the probability that a reply gives each label, as JSON or as lines. They are scaled to sum to 1.

    >>> shares_in('{"A": 0.75, "C": "25%"}', "ABC")
    [0.75, 0.0, 0.25]
    """
    pairs = _SHARE.findall(without_thinking(reply))
    stated = {label: float(number) / (100 if percent else 1) for label, number, percent in pairs}
    shares = [stated.get(label, 0.0) for label in labels]
    return [share / sum(shares) for share in shares] if 0 < sum(shares) < math.inf else None


def bare_label(text: str) -> str:
    """Return the start of a reply without what may stand before a label.

    >>> bare_label("**Answer:** (B)")
    'B'
    """
    preamble = _PREAMBLE.match(text)
    return text[preamble.end() if preamble else 0 :].rstrip(" \n*_.:,)]\"'`")


def opens_with_a_word(text: str) -> bool:
    """Tell whether an opening "A" or "I" is a word, and no label."""
    return bool(re.match(r"\s*(?:[AI] (?!is |because )[a-z]|I')", text))
