"""Work in threads that nothing has to wait for: neither a deadline, nor Ctrl-C, nor the end of the program."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import TypeVar

Value = TypeVar("Value")
_IDLE_SECONDS = 5


def started(work: Callable[[], Value]) -> Future[Value]:
    """Run a function in a thread of its own, with the caller's context variables.

    A pool would cap how many run at once, and would hold up the program's exit until each has finished.
    """
    job, outcome = _job_for(work)
    threading.Thread(target=job, name="llmconf", daemon=True).start()
    return outcome


class OneThread:
    """A thread that does one piece of work after another, and ends when it has had none for a while.

    A local model is slower in a new thread, for which torch starts its own threads and prepares its kernels again.
    """

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._arrival = threading.Condition()
        self._is_running = False

    def started(self, work: Callable[[], Value]) -> Future[Value]:
        """Run a function after those before it, with the caller's context variables."""
        job, outcome = _job_for(work)
        with self._arrival:
            if not self._is_running:
                threading.Thread(target=self._work, name="llmconf", daemon=True).start()
                self._is_running = True
            self._jobs.append(job)
            self._arrival.notify()
        return outcome

    def _work(self) -> None:
        while self._has_a_job():
            self._jobs.popleft()()

    def _has_a_job(self) -> bool:
        with self._arrival:
            self._is_running = bool(self._arrival.wait_for(lambda: self._jobs, _IDLE_SECONDS))
            return self._is_running


def _job_for(work: Callable[[], Value]) -> tuple[Callable[[], None], Future[Value]]:
    outcome: Future[Value] = Future()
    outcome.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # it is raised again for whoever asks for the result
            outcome.set_exception(error)

    return partial(copy_context().run, finish), outcome
