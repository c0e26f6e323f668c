"""What a guard makes of the call that an agent proposes."""

from typing import TypeAlias

from pydantic import JsonValue

from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.routing.objects import read_object
from llmconf.tasks.calibrated import AnyCalibrated
from llmconf.tasks.escalation import CalibratedEscalation
from llmconf.tasks.escalation.proposals import NAMES_ONLY, PROPOSED
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.calls import is_no_call, is_whole_call, read_calls
from llmconf.tasks.extraction.rows import object_in

# A tool's name, a call as {"name": ..., "arguments": {...}}, or a list of such calls.
Proposed: TypeAlias = JsonValue


def extractor_of(task: AnyCalibrated) -> Extractor | None:
    """The adapter that compares the task's answers, if those are objects."""
    adapter = task.adapter.tiers[0] if isinstance(task, CalibratedEscalation) else task.adapter
    return adapter if isinstance(adapter, Extractor) else None


class Guard:
    """Puts a proposed call into a row as the labelled rows had it, and holds the prediction to it."""

    def __init__(self, task: AnyCalibrated) -> None:
        self._task = task
        self._extractor = extractor_of(task)
        gate = task.details if isinstance(task, CalibratedEscalation) else None
        spec = self._extractor.spec if self._extractor else None
        self.required = bool((gate and gate.guards) or (spec and spec.origin == PROPOSED))
        self._takes_whole_calls = bool((gate and gate.whole_calls) or (spec and spec.calls))
        self._as_prediction = bool(spec and spec.origin == "prediction")

    def row_and_call(self, proposed: object, arguments: tuple[object, ...], fields: Row) -> tuple[Row, Proposed]:
        """The row to predict, and the call in the form that a decision has."""
        if "arguments" in fields and "arguments" not in self._task.adapter.variables:
            raise InputError(
                "A guard that is given a tool's name would not look at its arguments. Leave them out, or pass the "
                "whole call to a gate over an Extraction."
            )
        row = self._task.row_of(*arguments, **fields)
        if is_whole_call(proposed):
            if not self._takes_whole_calls:
                raise InputError(NAMES_ONLY)
            given = object_in(proposed)
            call = read_calls(given)
            offered = {"prediction": given} if self._as_prediction else {}
            return offered | row | {PROPOSED: given}, given if call is None else call
        if not isinstance(proposed, str | int):
            raise InputError(f"A guard takes a tool's name, or a whole call; got {type(proposed).__name__}.")
        if self._takes_whole_calls and not is_no_call(proposed):
            raise InputError("This guard was calibrated on whole calls. Pass the call with its arguments.")
        return row | {PROPOSED: proposed}, proposed

    def differences(self, proposed: Proposed, answer: object) -> list[str] | None:
        """None if the automatic answer is the proposed call, and else any paths at which it differs."""
        if not is_whole_call(proposed):
            return None if answer == proposed else []
        call = read_calls(proposed)
        answered = read_calls(answer)
        if call is None or answered is None:
            return []
        if call == answered:
            return None
        return (sorted(self._extractor.differences(call, answered, "the call")) or None) if self._extractor else []


def as_answer(reply: object, proposed: Proposed) -> object:
    """Read a handler's reply about a whole call as a reviewer's is read: True or yes approves the call, and order=7 or
    a call in any form corrects it. Any other reply, such as a user's own words, stays as it is."""
    if not is_whole_call(proposed):
        return reply
    try:
        return read_object(reply, {"proposed": proposed, "candidates": [proposed]})
    except InputError:
        return reply
