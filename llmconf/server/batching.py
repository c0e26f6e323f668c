"""Gathering the rows of concurrent requests into batches, since a local model and a disk both prefer those."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from llmconf.backends.event_loops import in_thread
from llmconf.data.tables import Row
from llmconf.errors import LlmconfError

Decided = TypeVar("Decided")
# It takes rows and the seconds that the oldest has waited, and gives a result or an error for each.
BatchWork = Callable[[list[Row], float], Sequence[Decided | LlmconfError]]

MOST_ROWS = 64
_FIRST_ROWS = 4  # until it is known how long a row takes
# Shares of the deadline. Together they are below 1, so that a row which waited as long as it may is still in time.
_SHARE_FOR_WAITING = 0.55
_SHARE_FOR_A_BATCH = 0.35
_SHARE_TO_LINGER = 0.05  # of the last batch's time, for its clients to come back
_LONGEST_LINGER_SECONDS = 0.05


@dataclass(slots=True)
class _Waiting(Generic[Decided]):
    row: Row
    since: float
    result: asyncio.Future[Decided]


class Batcher(Generic[Decided]):
    """Runs one batch at a time in a thread, each with the rows that came in during the one before.

    A row that finds nothing running starts at once.
    """

    def __init__(self, work: BatchWork[Decided], deadline: Callable[[], float | None]) -> None:
        self._work = work
        self._deadline = deadline
        self._waiting: deque[_Waiting[Decided]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self.size = _FIRST_ROWS if deadline() else MOST_ROWS

    def submit(self, row: Row) -> asyncio.Future[Decided]:
        result: asyncio.Future[Decided] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(row, time.perf_counter(), result))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work_off())
        return result

    async def _work_off(self) -> None:
        while self._waiting:
            deadline = self._deadline()
            if deadline is not None and (late := self._late(deadline)):
                await self._run(late, waited=deadline)
                continue
            batch = self._oldest(self.size)
            started = time.perf_counter()
            await self._run(batch, waited=started - batch[0].since)
            seconds = time.perf_counter() - started
            if deadline is not None:
                self.size = min(math.ceil(len(batch) * _SHARE_FOR_A_BATCH * deadline / seconds), MOST_ROWS)
            if len(batch) + len(self._waiting) > 1 and len(self._waiting) < self.size:
                await _linger(seconds)

    def _late(self, deadline: float) -> list[_Waiting[Decided]]:
        """Take the rows that would hardly be in time. Under overload, working on them would make all others late."""
        latest = time.perf_counter() - _SHARE_FOR_WAITING * deadline
        return self._oldest(sum(each.since < latest for each in self._waiting))

    def _oldest(self, count: int) -> list[_Waiting[Decided]]:
        return [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]

    async def _run(self, batch: Sequence[_Waiting[Decided]], waited: float) -> None:
        results: Sequence[Decided | Exception]
        try:
            results = await in_thread(self._work, [each.row for each in batch], waited)
        except Exception as error:
            results = [error] * len(batch)
        for each, result in zip(batch, results, strict=True):
            if each.result.done():  # its request was cancelled
                continue
            if isinstance(result, Exception):
                each.result.set_exception(result)
            else:
                each.result.set_result(result)


async def _linger(batch_seconds: float) -> None:
    """Give the clients that were just answered a moment to ask again, or their rows would stay in separate batches."""
    pause = min(_SHARE_TO_LINGER * batch_seconds, _LONGEST_LINGER_SECONDS)
    await asyncio.sleep(pause if pause > 0.001 else 0)  # an event loop cannot wait for less than a millisecond
