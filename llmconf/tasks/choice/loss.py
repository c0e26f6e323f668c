"""A set misses if it holds no right option."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import contains
from typing import NamedTuple

import numpy as np

from llmconf.data.cells import excerpt, is_missing, listed, text
from llmconf.data.columns import Array, Columns, column_of, sizes_of, take
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, warn
from llmconf.tasks.choice.answer_keys import key_values
from llmconf.tasks.choice.questions import members_at
from llmconf.tasks.choice.rows import SCORE_FIELDS, Member, Question, QuestionReader, gives_options
from llmconf.tasks.loss import LoggedLoss, Loss

_POSITION = re.compile(r"[(\[]?(?:[A-Za-z]|\d{1,2})[.):\]]?")
_WIDEST_UNKNOWN = 26


class GivenSet(NamedTuple):
    """The members of a set, and the probabilities of all the row's options where those are known."""

    members: Sequence[Member]
    probs: Sequence[float] | None = None


def given_sets(members: Sequence[Sequence[Member | None]]) -> Sequence[GivenSet]:
    """Give the sets that have these members. None stands for no member."""
    return Columns(GivenSet, {"members": members})


@dataclass(frozen=True)
class ChoiceLoss(Loss[Question, GivenSet]):
    """`takes_the_top` says that a set is always the most probable few options."""

    logged_field = "set"
    drift_signal = "top probability"

    reader: QuestionReader
    takes_the_top: bool = False

    def of(self, rows: Sequence[Question], given: Sequence[GivenSet]) -> Sequence[float]:
        truths = column_of(rows, "truths")
        owners = np.arange(len(rows)).repeat(sizes_of(truths))
        right = members_at(rows, owners, np.fromiter(chain.from_iterable(truths), dtype=np.int64))
        sets = take(column_of(given, "members"), owners)
        held = np.fromiter(map(contains, sets, right.tolist()), dtype=np.bool_)
        losses = np.ones(len(rows))
        losses[owners[held]] = 0
        return Array(losses)

    def given_in(self, logged: Row, place: str) -> GivenSet:
        members = [each if type(each) is int else text(each) for each in listed(logged["set"], f"{place}: set")]
        return GivenSet(members, listed(logged.get("probs"), f"{place}: probs") or None)

    def of_log(self, table: Table, given: Sequence[GivenSet], answer_format: str | None) -> list[LoggedLoss]:
        rows = self._read_truths(table, given, answer_format)
        placed = [
            bool(self.reader.labels) or options is None or gives_options(line)
            for line, options in zip(table.rows, column_of(rows, "options"), strict=True)
        ]
        return [
            LoggedLoss(value, truth if is_placed else None)
            for value, truth, is_placed in zip(self.of(rows, given), column_of(rows, "truth"), placed, strict=True)
        ]

    def _read_truths(self, table: Table, given: Sequence[GivenSet], answer_format: str | None) -> Sequence[Question]:
        """Answers are read as in calibration. A row that does not give its options gets those that its set shows."""
        rows = [{name: value for name, value in row.items() if name not in SCORE_FIELDS} for row in table.rows]
        bare = [] if self.reader.labels else [at for at, row in enumerate(rows) if not gives_options(row)]
        without_texts = any(type(member) is int for own in given for member in own.members)
        positions = not without_texts and _are_positions([rows[at] for at in bare], given, answer_format)
        for at in bare:
            if without_texts:
                rows[at]["probs"] = [1.0] * len(given[at].probs or range(_WIDEST_UNKNOWN))
            elif positions or (text(rows[at].get("answer_format")) or "text") != "text":
                rows[at]["choices"] = self._options_by_rank(given[at], rows[at], table.places[at])
            else:
                rows[at] |= {
                    "choices": _options_by_text(given[at], rows[at], table.places[at]),
                    "answer_format": "text",
                }
        return replace(self.reader, variables=()).read(replace(table, rows=rows), True, answer_format)

    def drift_of(self, logged: Row) -> float:
        return float(max(logged["probs"]))

    def _options_by_rank(self, given: GivenSet, row: Row, place: str) -> list[str]:
        """The members stand in the order of the options, so the highest probabilities tell their positions."""
        if not (self.takes_the_top and given.probs):
            raise InputError(
                f"{place}: the answer {excerpt(row.get('answer'))} is a position, and the log does not show the "
                "options. Give the option's text, or the choices too."
            )
        probs = given.probs
        top = sorted(sorted(range(len(probs)), key=lambda at: -probs[at])[: len(given.members)])
        members = dict(zip(top, map(str, given.members), strict=False))
        return [members.get(at, _unseen(at)) for at in range(len(probs))]


def _are_positions(rows: Sequence[Row], given: Sequence[GivenSet], answer_format: str | None) -> bool:
    """Unless the format is named: whether most answers are letters or small numbers, and no option is."""
    if answer_format is not None:
        return answer_format != "text"
    answers = [value for row in rows if is_missing(row.get("answer_format")) for value in _answers(row, ())]
    options = {member for own in given for member in own.members}
    positions = sum(bool(_POSITION.fullmatch(answer)) and answer not in options for answer in answers)
    return 2 * positions > len(answers)


def _options_by_text(given: GivenSet, row: Row, place: str) -> list[str]:
    """An answer is a member only if it is spelt the same, since two options can differ in case alone."""
    members = list(map(str, given.members))
    answers = _answers(row, members)
    if set(answers).isdisjoint(members) and {*map(str.casefold, answers)} & {*map(str.casefold, members)}:
        warn("An answer differs from an option in case alone, and counts as a miss. Add the choices to the truths.")
    return list(dict.fromkeys([*members, *answers, _unseen(0), _unseen(1)]))


def _answers(row: Row, options: Sequence[str]) -> list[str]:
    return key_values(row.get("answer"), options) or []


def _unseen(position: int) -> str:
    return f"(option {position + 1})"
