"""How a logged prediction did, given its truth, and how sure it was, without."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from llmconf.data.cells import category, excerpt, is_missing, listed, structure, text, truth_value
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.monitoring.logs import Entry
from llmconf.tasks.choice.adapter import OptionScorer
from llmconf.tasks.choice.answer_keys import key_values
from llmconf.tasks.choice.rows import Question, QuestionReader
from llmconf.tasks.claims.rows import read_responses
from llmconf.tasks.sampling.adapter import Drawer
from llmconf.tasks.sampling.admission import RECORDED
from llmconf.tasks.sampling.rows import read_open_questions

SIGNS = {
    "choice": "top probability",
    "sampling": "number of draws",
    "claims": "share of claims kept",
    "escalation": "confidence",
    "regression": "interval's middle",
}


def is_promised(entry: Entry, task: str) -> bool:
    """An escalation's promise is about automatic answers, and an abstaining rule's about the rest."""
    if entry.failed:
        return False
    if task == "escalation":
        return not truth_value(entry.decision["escalate"], "escalate")
    return entry.decision.get("reason") != "abstained"


def losses(entries: Sequence[Entry], calibrated: Any, answer_format: str | None) -> list[float]:
    """1 for a miss. A single true or false in `correct` is taken as the verdict."""
    stated = [
        not (is_missing(own := entry.row.get("correct")) or isinstance(structure(own), list)) for entry in entries
    ]
    others = [entry for entry, given in zip(entries, stated, strict=True) if not given]
    found = iter(_worked_out(others, calibrated, answer_format) if others else ())
    return [
        1.0 - truth_value(entry.row["correct"], f"{entry.place}: correct") if given else float(next(found))
        for entry, given in zip(entries, stated, strict=True)
    ]


def truth_positions(entries: Sequence[Entry], calibrated: Any, answer_format: str | None) -> list[int | None]:
    """The position of each row's right option, or None where the log and the truths do not tell it."""
    answered = [entry for entry in entries if not is_missing(entry.row.get("answer"))]
    rows = _questions(answered, _sets(answered), calibrated.scorer.reader, answer_format) if answered else None
    positions = {entry.line: row.truth for entry, row in zip(answered, rows, strict=True)} if rows else {}
    return [positions.get(entry.line) for entry in entries]


def sign_of(decision: Row, task: str) -> float:
    """NaN where a prediction has none."""
    try:
        if task == "regression":
            return float(decision["lower"]) / 2 + float(decision["upper"]) / 2
        return float(
            max(decision["probs"])
            if task == "choice"
            else decision[{"sampling": "draws", "claims": "retention"}.get(task, "confidence")]
        )
    except (KeyError, TypeError, ValueError):
        return math.nan


def _worked_out(entries: Sequence[Entry], calibrated: Any, answer_format: str | None) -> Sequence[float]:
    if calibrated.task == "regression":
        (truths,) = read_numbers(_table(entries, ("y",)), ["y"], ["y"])
        return [
            not _end(each, "lower") <= y <= _end(each, "upper")
            for each, y in zip(entries, truths.tolist(), strict=True)
        ]
    if calibrated.task == "claims":
        return _of_claims(entries, calibrated.rule.promise)
    automatic = calibrated.task == "escalation"
    sets = [[each.decision.get("answer")] for each in entries] if automatic else _sets(entries)
    scorer = calibrated.tiers[0].scorer if automatic else calibrated.scorer
    if isinstance(scorer, Drawer):
        return _of_samples(entries, sets, scorer)
    return _of_options(
        entries, sets, scorer.reader if isinstance(scorer, OptionScorer) else QuestionReader(), answer_format
    )


def _sets(entries: Sequence[Entry]) -> list[list[Any]]:
    return [listed(each.decision["set"], f"{each.place}: set") for each in entries]


def _questions(
    entries: Sequence[Entry], sets: Sequence[list[Any]], reader: QuestionReader, answer_format: str | None
) -> list[Question] | None:
    """The rows as the task reads them, or None if their options are unknown."""
    by_position = any(type(member) is int for own in sets for member in own)
    if (
        reader.labels
        or (by_position and all(each.decision.get("probs") for each in entries))
        or all({"choices", "a"} & set(each.row) for each in entries)
    ):
        return replace(reader, variables=()).read(_table(entries, without=("logits",)), True, answer_format)
    return None


def _of_options(
    entries: Sequence[Entry], sets: Sequence[list[Any]], reader: QuestionReader, answer_format: str | None
) -> list[bool]:
    if rows := _questions(entries, sets, reader, answer_format):
        return [not any(row.members[at] in own for at in row.truths) for row, own in zip(rows, sets, strict=True)]
    truths = [
        {category(value).casefold() for value in key_values(each.row["answer"], list(map(text, own))) or ()}
        for each, own in zip(entries, sets, strict=True)
    ]
    members = [{category(member).casefold() for member in own} for own in sets]
    every = set().union(*truths)
    if every and all(re.fullmatch(r"[a-z]|\d", truth) for truth in every) and every.isdisjoint(set().union(*members)):
        raise InputError(
            f"{entries[0].place}: the answer {excerpt(entries[0].row['answer'])} looks like a position. Give the "
            "option's text, or the choices too."
        )
    return [right.isdisjoint(own) for right, own in zip(truths, members, strict=True)]


def _of_samples(entries: Sequence[Entry], sets: Sequence[list[Any]], scorer: Drawer) -> list[bool]:
    rows = read_open_questions(_table(entries), (), None, True)
    admission = scorer.admission_by("admit", "match", None) if scorer.admission.name == RECORDED else scorer.admission
    pairs = [(row, text(member)) for row, own in zip(rows, sets, strict=True) for member in own if not row.correct]
    verdicts = iter(admission.verdicts(pairs))
    right = ({each for each, ok in zip(row.samples, row.correct, strict=False) if ok} for row in rows)
    return [
        not any([text(member) in known if row.correct else next(verdicts) for member in own])  # noqa: C419
        for row, own, known in zip(rows, sets, right, strict=True)
    ]


def _of_claims(entries: Sequence[Entry], promise: Any) -> list[float]:
    found = []
    for entry, row in zip(entries, read_responses(_table(entries)), strict=True):
        logged, labelled = listed(entry.decision["claims"], "claims"), row.claims or []
        if len(logged) != len(labelled) or any(
            claim.text not in ("", own["text"]) for claim, own in zip(labelled, logged, strict=True)
        ):
            raise InputError(f"{entry.place}: its claims are not those of the logged prediction, in their order.")
        false = [not claim.label for claim, own in zip(labelled, logged, strict=True) if own["kept"]]
        found.append(sum(false) / max(len(false), 1) if promise.on_share else float(sum(false) > promise.max_false))
    return found


def _end(entry: Entry, name: str) -> float:
    try:
        return float(entry.decision[name])
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{entry.place}: {name} must be a number.") from None


def _table(entries: Sequence[Entry], only: Sequence[str] = (), without: Sequence[str] = ()) -> Table:
    """A router's log has a format_version too, and is no score record."""
    left_out = {"format_version", *without}
    rows = [
        {name: value for name, value in each.row.items() if name in (only or each.row) and name not in left_out}
        for each in entries
    ]
    return Table("the log", rows, [each.place for each in entries])
