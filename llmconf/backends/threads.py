"""Work in threads that nothing has to wait for: neither a deadline, nor Ctrl-C, nor the end of the program."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

Value = TypeVar("Value")


def started(work: Callable[[], Value]) -> Future[Value]:
    """Run a function in a thread of its own, with the caller's context variables.

    A pool would cap how many run at once, and would hold up the program's exit until each has finished.
    """
    outcome: Future[Value] = Future()
    outcome.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # it is raised again for whoever asks for the result
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=(finish,), name="llmconf", daemon=True).start()
    return outcome
