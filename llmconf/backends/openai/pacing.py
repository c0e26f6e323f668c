"""Bounded concurrency that backs off when the server says so."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from llmconf.backends.deadlines import require_time_left
from llmconf.backends.threads import started

Job = TypeVar("Job")
Done = TypeVar("Done")
_RECOVERY_PER_SUCCESS = 0.125
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.75  # after Ctrl-C, for replies that are paid for and about to arrive


class Cancelled(Exception):
    """The signal that a call is not sent, because its run has ended."""


class Throttle:
    """A limit of `most` calls at once, from any thread. A 429 halves it, and successes restore it."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._limit = float(most)
        self._active = 0
        self._opens_at = 0.0
        self._halved_at = 0.0
        self._changed = threading.Condition()

    @contextmanager
    def slot(self, stop: threading.Event) -> Iterator[None]:
        """Wait for a free slot, and hold it during the block."""
        with self._changed:
            while not stop.is_set() and (self._active + 1 > self._limit or time.monotonic() < self._opens_at):
                require_time_left()
                self._changed.wait(_POLL_SECONDS)
            if stop.is_set():
                raise Cancelled
            self._active += 1
        try:
            yield
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify(2)  # one for this slot, and one in case the limit has grown

    def speed_up(self) -> None:
        """Raise the limit a little, after a success."""
        with self._changed:
            self._limit = min(self.most, self._limit + _RECOVERY_PER_SUCCESS)

    def slow_down(self, sent_at: float, pause: float) -> None:
        """Halve the limit and pause all calls, after a 429 for a call that was sent at `sent_at`."""
        with self._changed:
            self._opens_at = max(self._opens_at, time.monotonic() + pause)
            if sent_at > self._halved_at:  # calls that were already under way tell nothing new
                self._limit = max(1.0, self._limit / 2)
                self._halved_at = time.monotonic()


def in_parallel(
    work: Callable[[Job, threading.Event], Done], jobs: Iterable[Job], workers: int
) -> Iterator[list[Done]]:
    """Yield results as they come. A job starts only once the one before it in its slot has been taken, so a
    crash loses at most `workers` results. After an error, what is under way is still delivered. Ctrl-C waits for
    that no more than a moment."""
    waiting = deque(jobs)
    stop = threading.Event()
    running: set[Future[Done]] = set()
    error: BaseException | None = None
    try:
        while running or (waiting and error is None):
            while waiting and error is None and len(running) < workers:
                running.add(started(partial(work, waiting.popleft(), stop)))
            try:
                finished, running = wait(running, return_when=FIRST_COMPLETED)
            except KeyboardInterrupt as interrupt:
                stop.set()
                error = interrupt
                finished = wait(running, _GRACE_SECONDS).done
                running = set()
            error = error or next(filter(None, (future.exception() for future in finished)), None)
            if error is not None:
                stop.set()
            yield [future.result() for future in finished if future.exception() is None]
    finally:
        stop.set()
    if error is not None:
        raise error
