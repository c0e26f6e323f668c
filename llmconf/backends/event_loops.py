"""Where a user's coroutine runs. An async client is tied to one event loop, so that loop must outlive each call."""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import ParamSpec, TypeVar

from llmconf.backends.threads import started
from llmconf.storage.forks import PerProcess

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
_CALLERS_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)


async def in_thread(
    function: Callable[Arguments, Value], *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> Value:
    """Run a function in a thread of its own: asyncio's pool has only a few more threads than the machine has cores.

    An async pipeline that it calls runs on the caller's loop, beside its clients.
    """
    token = _CALLERS_LOOP.set(asyncio.get_running_loop())
    try:
        return await asyncio.wrap_future(started(partial(function, *arguments, **keywords)))
    finally:
        _CALLERS_LOOP.reset(token)


def callers_loop() -> asyncio.AbstractEventLoop | None:
    """Return the loop that is awaiting this thread's work through `in_thread`, if one is."""
    return _CALLERS_LOOP.get()


def wait_for(awaitable: Awaitable[Value], timeout: float, loop: asyncio.AbstractEventLoop | None) -> Value:
    """Block until an awaitable is done on this loop, or without one on a loop in the background."""

    async def finish() -> Value | KeyboardInterrupt | SystemExit:
        try:
            async with asyncio.timeout(timeout if timeout < math.inf else None) as limit:
                return await awaitable
        except TimeoutError:
            if limit.expired():
                raise TimeoutError(f"it took more than {timeout:g} seconds") from None
            raise
        except (KeyboardInterrupt, SystemExit) as interrupt:  # which would end the loop, and leave every call waiting
            return interrupt

    result = asyncio.run_coroutine_threadsafe(finish(), loop or _BACKGROUND.get()).result()
    if isinstance(result, KeyboardInterrupt | SystemExit):
        raise result
    return result


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="llmconf-loop", daemon=True).start()
    return loop


_BACKGROUND = PerProcess(_start_loop)
