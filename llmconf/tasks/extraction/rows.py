"""Documents, with the draws that they carry or have been given."""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from pydantic import JsonValue

from llmconf.data import limits
from llmconf.data.batch_outputs import FAILURE
from llmconf.data.cells import category, excerpt, is_missing, listed, number, structure, text, truth_value
from llmconf.data.draw_lists import lists_by_draw
from llmconf.data.examples import COMMON_FIELDS, Example, read_examples
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError
from llmconf.storage.documents import digest
from llmconf.tasks.extraction.calls import calls_in, is_no_call
from llmconf.tasks.extraction.spec import ExtractionSpec
from llmconf.text.json_replies import exact_key, plain_json, written_json

if TYPE_CHECKING:
    from llmconf.tasks.extraction.comparing import Node
    from llmconf.tasks.extraction.consensus import Extracted

SCORE_FIELDS = ("samples",)
# `proposed` is not among them, since a gate reads it among the row's other columns.
FIELDS = COMMON_FIELDS | {"samples", "prediction", "correct", "logprobs", "confidences", "failed_draws"}
_PER_DRAW = ("logprobs", "confidences", "failed_draws")
_NO_DOCUMENT = ("proposed", "messages", "tools", "id")
# The log-probability of a whole reply, or that of each field by its path.
Logprobs = float | dict[str, float] | None


class ObjectDraw(NamedTuple):
    """One reply as it was given, a text or an object. `confidence` is a pipeline's own."""

    reply: JsonValue
    logprobs: Logprobs = None
    confidence: float | None = None
    failure: str | None = None

    @classmethod
    def of(
        cls, reply: object, logprobs: Logprobs = None, confidence: float | None = None, failure: str | None = None
    ) -> Self:
        """Make a draw of any reply. One that JSON cannot hold is a failed draw, as its text would be."""
        try:
            return cls(plain_json(reply), logprobs, confidence, failure)
        except InputError:
            return cls(None)


class Label(NamedTuple):
    """What is known of the right object: the `truth` itself, or only whether the given object is `correct`.

    An object that is called correct is right in every field, even if the truth spells some of them otherwise.
    """

    truth: JsonValue = None
    correct: bool | None = None

    @property
    def is_empty(self) -> bool:
        return self.truth is None and self.correct is None

    @property
    def judges_fields(self) -> bool:
        """Whether it tells which fields are wrong."""
        return bool(self.correct) or self.truth is not None


@dataclass
class FormRow(Example):
    """A row whose fields are to be filled in.

    offered           the object to vouch for, where the row brings one
    proposes_no_call  whether the row is a turn in which the agent called no tool
    label             empty unless the row is read as labelled
    extracted         what was made of its draws, once that is known; it is the same at every level
    """

    draws: list[ObjectDraw] = field(default_factory=list)
    offered: JsonValue = None
    proposes_no_call: bool = False
    label: Label = field(default_factory=Label)
    extracted: "Extracted | None" = field(default=None, init=False, repr=False, compare=False)

    def identity(self) -> bytes:
        if self.has_content:
            return super().identity()
        return digest([self.offered, [draw.reply for draw in self.draws], category(self.id)])

    @property
    def tree(self) -> "Node | None":
        """That of its extracted object, if it has one."""
        return self.extracted.tree if self.extracted else None

    @property
    def document(self) -> str:
        """All the text that a value can have been taken from. A pipeline may have had it under any name."""
        shown = [cell for name, cell in self.shown.items() if isinstance(cell, str) and name not in _NO_DOCUMENT]
        turns = [turn.content for turn in self.history]
        return "\n\n".join(dict.fromkeys(filter(None, [*turns, self.context, self.text, *shown])))


def read_forms(table: Table, spec: ExtractionSpec, variables: Collection[str], labelled: bool) -> list[FormRow]:
    return read_examples(table, FIELDS, variables, partial(_form, spec, labelled))


def _form(spec: ExtractionSpec, labelled: bool, row: Row, common: Row) -> FormRow:
    form = FormRow(**common, draws=_draws(row, spec.max_samples))
    if spec.origin != "draws":
        form.proposes_no_call = spec.origin == "proposed" and is_no_call(row.get("proposed"))
        form.offered = None if form.proposes_no_call else object_in(row.get(spec.origin))
    elif not is_missing(row.get("prediction")):
        raise InputError("it has a prediction, and the labelled rows had none. Leave it out, or calibrate with it.")
    if labelled:
        # Where the object is yet to be drawn, no verdict can be about it.
        form.label = Label(truth_in(row, spec.calls)) if spec.origin == "draws" else label_in(row, spec.calls)
    return form


def object_in(cell: object) -> JsonValue:
    """A cell's object. A text stays one, to be read as a reply, unless it is an object as pandas writes them."""
    if isinstance(cell, str) and cell.lstrip("[ ").startswith("{'"):
        cell = structure(cell)
    return None if is_missing(cell) else plain_json(cell)


def label_in(row: Row, calls: bool) -> Label:
    verdict = row.get("correct")
    return Label(truth_in(row, calls), None if is_missing(verdict) else truth_value(verdict, "correct"))


def truth_in(row: Row, calls: bool) -> JsonValue:
    """The object under `answer`, or None if that is empty. Where no tool should be called, it is an empty list."""
    cell = row.get("answer")
    if is_missing(cell):
        return None
    if calls and is_no_call(cell):
        return []
    truth = object_in(getattr(cell, "calls", cell))  # of an assistant's closing turn
    if isinstance(truth, str):
        written = written_json(truth)
        truth = written and written.value
    if calls:
        truth = calls_in(truth)
    if not isinstance(truth, dict | list):
        wanted = 'the right call, as in {"name": "f", "arguments": {"x": 1}}, or no_tool' if calls else "a JSON object"
        raise InputError(f"answer must be {wanted}; found {excerpt(cell)}.")
    return truth


def _draws(row: Row, most: int) -> list[ObjectDraw]:
    if not is_missing(row.get(FAILURE)):
        return [ObjectDraw(None, failure=text(row[FAILURE]))] * most
    replies = listed(row.get("samples"), "samples")
    limits.check(len(replies), limits.SAMPLES, "samples")
    if not (per_draw := lists_by_draw(row, _PER_DRAW, len(replies))):
        distinct: dict[Hashable, ObjectDraw] = {}  # most draws are the same, and need not each be kept
        return [distinct.setdefault(exact_key(draw.reply), draw) for draw in map(ObjectDraw.of, replies[:most])]
    columns = [per_draw.get(name, [None] * len(replies)) for name in _PER_DRAW]
    return [
        ObjectDraw.of(reply, _logprobs(logprobs), _confidence(confidence), text(failure) or None)
        for reply, logprobs, confidence, failure in zip(replies[:most], *columns, strict=False)
    ]


def _logprobs(cell: object) -> Logprobs:
    if isinstance(cell, Mapping):
        return {str(path): _logprob(value) for path, value in cell.items() if not is_missing(value)}
    return None if is_missing(cell) else _logprob(cell)


def _logprob(value: object) -> float:
    logprob = -math.inf if value in (-math.inf, "-Infinity") else number(value, "Each of logprobs")
    if logprob > 1e-4:
        raise InputError(f"logprobs holds {excerpt(value)}, and a log-probability is 0 or less.")
    return logprob


def _confidence(cell: object) -> float | None:
    return None if is_missing(cell) else number(cell, "Each of confidences")
