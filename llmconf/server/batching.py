"""Gathering the rows of concurrent requests into batches, since a local model and a disk both prefer those."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from llmconf.backends.event_loops import in_thread
from llmconf.backends.threads import OneThread
from llmconf.data.tables import Row
from llmconf.errors import StorageError
from llmconf.routing import Decision, Router
from llmconf.server.syncing import QueueSyncs
from llmconf.tasks.predictions import Prediction

_MOST_ROWS = 64
_FIRST_ROWS = 4  # until it is known how long a row takes
_ROWS_AT_ONCE_TO_AN_API = 8  # which is a backend's default concurrency
# Shares of the deadline. Together they are below 1, so that a row which waited as long as it may is still in time.
_SHARE_FOR_WAITING = 0.55
_SHARE_FOR_A_BATCH = 0.35
_SHARE_TO_LINGER = 0.15  # of the last batch's time
_LONGEST_LINGER_SECONDS = 0.05
_QUICK_SECONDS_A_ROW = 0.001

_Result = Decision[Prediction] | Exception


class DecideRows(Protocol):
    def __call__(self, rows: Iterable[Row], *, waited: float) -> Sequence[_Result]: ...


class _Waiting(NamedTuple):
    row: Row
    since: float
    result: asyncio.Future[Decision[Prediction]]


class Batcher:
    """The way from requests to a router. A thread runs one batch after another, each with the rows that have come in.

    A row that finds nothing running starts at once. So does every row for an API or a pipeline, in a call of its own.
    Rows that need no model are quicker to decide than to pass to a thread, so the event loop decides those itself.
    Only escalations wait for the disk, and the next batch runs meanwhile.

    `decide_rows` is one of the router's ways to decide a batch, and `count_rows` is told the size of each.
    """

    def __init__(self, router: Router[Prediction], decide_rows: DecideRows, count_rows: Callable[[int], None]) -> None:
        self._router = router
        self._decide_rows = decide_rows
        self._count_rows = count_rows
        self._arrived: list[_Waiting] = []
        self._waiting: deque[_Waiting] = deque()
        self._arrival = threading.Condition()
        self._thread = OneThread()
        self._is_quick = False  # whether the last batch could have run in the event loop without holding it up
        self._syncs = QueueSyncs(router.queue) if router.queue else None
        self._size = _FIRST_ROWS if router.deadline else _MOST_ROWS

    @property
    def rows_at_once(self) -> int:
        """How many rows can be decided together within the deadline."""
        return self._size if self._router.prefers_batches else _ROWS_AT_ONCE_TO_AN_API

    def decide(self, row: Row) -> asyncio.Future[Decision[Prediction]]:
        loop = asyncio.get_running_loop()
        waiting = _Waiting(row, time.perf_counter(), loop.create_future())
        if not self._router.prefers_batches:
            return loop.create_task(self._decide_alone(waiting))
        if not self._arrived:
            loop.call_soon(self._hand_over)
        self._arrived.append(waiting)
        return waiting.result

    async def _decide_alone(self, waiting: _Waiting) -> Decision[Prediction]:
        self._hand_back([waiting], await in_thread(self._decided, [waiting], waited=0.0))
        return await waiting.result

    def _hand_over(self, seen: int = 0) -> None:
        """Pass on the rows that have arrived, once a turn of the event loop has brought no more than were `seen`."""
        if seen < len(self._arrived) < _MOST_ROWS:
            asyncio.get_running_loop().call_soon(self._hand_over, len(self._arrived))
            return
        if self._is_quick and not self._waiting and len(self._arrived) <= _MOST_ROWS:
            batch, self._arrived = self._arrived, []
            self._hand_back(batch, self._decided(batch, waited=0.0))
            return
        with self._arrival:
            self._waiting.extend(self._arrived)
            self._arrived.clear()
            self._arrival.notify()
        self._thread.started(self._work)  # which finds nothing to do if an earlier call has taken these rows too

    def _work(self) -> None:
        while self._waiting:
            deadline = self._router.deadline
            if deadline is not None and (late := self._late(deadline)):
                self._run(late, waited=deadline)
                continue
            batch = self._oldest(self._size)
            started = time.perf_counter()
            self._run(batch, waited=started - batch[0].since)
            seconds = time.perf_counter() - started
            if deadline is not None:
                self._size = min(math.ceil(len(batch) * _SHARE_FOR_A_BATCH * deadline / seconds), _MOST_ROWS)
            clients = len(batch) + len(self._waiting)
            if clients > 1 and self._router.calibrated.adapter.models:
                self._linger(min(clients, self._size), _SHARE_TO_LINGER * seconds)

    def _linger(self, rows: int, seconds: float) -> None:
        """Give the clients that were just answered a moment to ask again, or they would stay in separate batches."""
        with self._arrival:
            self._arrival.wait_for(lambda: len(self._waiting) >= rows, min(seconds, _LONGEST_LINGER_SECONDS))

    def _late(self, deadline: float) -> list[_Waiting]:
        """Take the rows that would hardly be in time. Under overload, working on them would make all others late."""
        latest = time.perf_counter() - _SHARE_FOR_WAITING * deadline
        late = []
        while self._waiting and self._waiting[0].since < latest:
            late.append(self._waiting.popleft())
        return late

    def _oldest(self, count: int) -> list[_Waiting]:
        return [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]

    def _run(self, batch: Sequence[_Waiting], waited: float) -> None:
        batch[0].result.get_loop().call_soon_threadsafe(self._hand_back, batch, self._decided(batch, waited))

    def _decided(self, batch: Sequence[_Waiting], waited: float) -> Sequence[_Result]:
        router = self._router
        self._count_rows(len(batch))
        started = time.perf_counter()
        try:
            return self._decide_rows([each.row for each in batch], waited=waited)
        except Exception as error:
            return [error] * len(batch)
        finally:
            seconds_a_row = (time.perf_counter() - started) / len(batch)
            may_wait = router.deadline is not None or bool(router.calibrated.adapter.models)
            self._is_quick = seconds_a_row < _QUICK_SECONDS_A_ROW and not may_wait

    def _hand_back(self, batch: Sequence[_Waiting], results: Sequence[_Result]) -> None:
        escalated = []
        for waiting, result in zip(batch, results, strict=True):
            if isinstance(result, Decision) and result.pending:
                escalated.append((waiting, result))
            else:
                _settle(waiting, result)

        def give_out_tickets(error: StorageError | None) -> None:
            for waiting, decision in escalated:
                _settle(waiting, error or decision)

        if escalated:
            assert self._syncs is not None, "only a queue gives tickets"
            self._syncs.when_on_disk(give_out_tickets)


def _settle(waiting: _Waiting, result: _Result) -> None:
    if waiting.result.cancelled():
        return
    if isinstance(result, Exception):
        waiting.result.set_exception(result)
    else:
        waiting.result.set_result(result)
