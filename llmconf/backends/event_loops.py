"""Where a user's coroutine runs. An async client is tied to one event loop, so that loop must outlive each call."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from llmconf.storage.forks import PerProcess

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")
_CALLERS_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("callers_loop", default=None)


async def in_thread(
    function: Callable[Arguments, Value], *arguments: Arguments.args, **keywords: Arguments.kwargs
) -> Value:
    """Run a function in a thread. An async pipeline that it calls runs on the caller's loop, beside its clients."""
    token = _CALLERS_LOOP.set(asyncio.get_running_loop())
    try:
        return await asyncio.to_thread(function, *arguments, **keywords)
    finally:
        _CALLERS_LOOP.reset(token)


def wait_for(awaitable: Awaitable[Value], timeout: float | None) -> Value:
    """Block until an awaitable is done, on the loop that awaits `in_thread` or else on one in the background."""

    async def finish() -> Value | BaseException:
        try:
            return await asyncio.wait_for(awaitable, timeout)
        except (KeyboardInterrupt, SystemExit) as interrupt:  # which would end the loop, and leave every call waiting
            return interrupt

    result = asyncio.run_coroutine_threadsafe(finish(), _CALLERS_LOOP.get() or _BACKGROUND.get()).result()
    if isinstance(result, KeyboardInterrupt | SystemExit):
        raise result
    assert not isinstance(result, BaseException)
    return result


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="llmconf-loop", daemon=True).start()
    return loop


_BACKGROUND = PerProcess(_start_loop)
