"""Doing many jobs, and handing over the results a few times a second.

Each handing over is a write to the cache, which waits for the disk. A crash loses only the results since the last one.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

from llmconf.backends.threads import started

Job = TypeVar("Job")
Done = TypeVar("Done")
_SECONDS_BETWEEN_WRITES = 0.1
_SECONDS_AFTER_CTRL_C = 1.0


def one_by_one(work: Callable[[Job], Done], jobs: Sequence[Job]) -> Iterator[dict[Job, Done]]:
    """Do the jobs in this thread. What is finished is delivered before an error, such as Ctrl-C, is raised."""
    finished: dict[Job, Done] = {}
    next_write = 0.0
    for job in jobs:
        try:
            finished[job] = work(job)
        except BaseException:
            yield finished
            raise
        if time.monotonic() >= next_write:
            yield finished
            finished = {}
            next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES
    yield finished


def side_by_side(work: Callable[[Job], Done], jobs: Sequence[Job], threads: int) -> Iterator[dict[Job, Done]]:
    """Do the jobs in threads, each of which takes its next one at once, also while results are being stored.

    After an error no job is started, and those under way are still delivered. Ctrl-C waits only a moment for them.
    """
    waiting = deque(jobs)
    finished: deque[tuple[Job, Done]] = deque()

    def keep_working() -> None:
        try:
            while (job := _next_of(waiting)) is not None:
                finished.append((job, work(job)))
        finally:
            waiting.clear()

    def take_finished() -> dict[Job, Done]:
        return dict(finished.popleft() for _ in range(len(finished)))

    workers: list[Future[None]] = []
    try:
        workers.extend(started(keep_working) for _ in range(min(threads, len(jobs))))
        while wait(workers, _SECONDS_BETWEEN_WRITES).not_done:
            yield take_finished()
    except KeyboardInterrupt:
        waiting.clear()
        wait(workers, _SECONDS_AFTER_CTRL_C)
        yield take_finished()
        raise
    finally:
        waiting.clear()
    yield take_finished()
    for worker in workers:
        worker.result()  # which raises its error, if it had one


def _next_of(waiting: deque[Job]) -> Job | None:
    try:
        return waiting.popleft()
    except IndexError:  # another thread may take the last one at any moment, so looking first would not do
        return None
