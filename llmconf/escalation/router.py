"""Answers when the set is a singleton, and hands every other case to a callable."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from llmconf.data.tables import Row
from llmconf.errors import BackendError, InputError
from llmconf.tasks.calibrated import CalibratedTask


@dataclass(frozen=True)
class Decision:
    """`reason` is None for an automatic answer, or else the prediction's, or backend_error.

    A handler gets the decision with `answer` None. What it returns becomes the answer.
    """

    input: Row
    answer: Any
    escalate: bool
    reason: str | None
    candidates: list[Any]
    prediction: Any
    error: str | None = None


class Router:
    """The chance that a question is answered automatically and wrongly is at most alpha.

    The share of wrong ones *among* the automatic answers is not bounded, and can be several times alpha:
    `evaluate` measures it as `error_among_singletons`.
    """

    def __init__(self, task: CalibratedTask[Any, Any], escalate: Callable[[Decision], Any]) -> None:
        if not isinstance(task, CalibratedTask):
            raise InputError("A Router needs a calibrated task: what .calibrate(...) or llmconf.load returns.")
        if not callable(escalate):
            raise InputError(f"escalate must be a callable that takes a decision; got {escalate!r}.")
        self._task, self._escalate = task, escalate

    def route(self, *arguments: Any, **fields: Any) -> Decision:
        """Takes what the task's `predict` takes. An error in the handler reaches the caller."""
        row = self._task.as_row(*arguments, **fields)
        try:
            prediction = self._task.predict_row(row)
        except BackendError as error:
            candidates = list(row.get("choices", [label for label, _ in self._task.fingerprint.get("labels") or ()]))
            decision = Decision(row, None, True, "backend_error", candidates, None, str(error))
        else:
            if not prediction.escalate:
                return Decision(row, prediction.answer, False, None, prediction.candidates, prediction)
            decision = Decision(row, None, True, prediction.reason, prediction.candidates, prediction)
        return replace(decision, answer=self._escalate(decision))

    async def aroute(self, *arguments: Any, **fields: Any) -> Decision:
        """`route` in a thread. The handler may be a coroutine function."""
        decision = await asyncio.to_thread(self.route, *arguments, **fields)
        return replace(decision, answer=await decision.answer) if inspect.isawaitable(decision.answer) else decision
