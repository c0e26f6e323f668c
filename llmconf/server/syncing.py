"""Waiting for the disk without holding up the requests that need not wait for it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from llmconf.errors import StorageError
from llmconf.routing import ReviewQueue

_QUICK_SECONDS = 0.0005
_SYNCS_AT_ONCE = 4


class QueueSyncs:
    """Syncs a queue in a thread, or in the event loop itself while the disk is quicker than a thread would be."""

    def __init__(self, queue: ReviewQueue) -> None:
        self._queue = queue
        self._threads = ThreadPoolExecutor(_SYNCS_AT_ONCE, "llmconf-sync")
        self._is_quick = False

    def when_on_disk(self, go_on: Callable[[StorageError | None], None]) -> None:
        """Have the event loop call `go_on` once the queue is on disk, or with the error that kept it from there."""
        if self._is_quick:
            go_on(self._sync())
        else:
            synced = asyncio.get_running_loop().run_in_executor(self._threads, self._sync)
            synced.add_done_callback(lambda _: go_on(synced.result()))

    def _sync(self) -> StorageError | None:
        started = time.perf_counter()
        try:
            self._queue.sync()
        except StorageError as error:
            return error
        self._is_quick = time.perf_counter() - started < _QUICK_SECONDS
        return None
