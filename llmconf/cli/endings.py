"""How a command ends when it is told to stop, or runs out of memory."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from llmconf.errors import is_out_of_memory

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SECONDS_TO_CLEAN_UP = 5.0
_LONGEST_CAUSE = 200
_IN_PARTS = "split the data file and run the command on each part"
_A_SAMPLE = "use a random sample of the rows, of which a few thousand are enough"
_WITH_LESS_MEMORY = {
    "score": _IN_PARTS,
    "predict": _IN_PARTS,
    "online": "use a smaller --window or history, and give predict and update their rows in parts",
    **dict.fromkeys(["calibrate", "sweep", "evaluate", "estimate", "compare", "label"], _A_SAMPLE),
}


@contextmanager
def cleaning_up_when_stopped() -> Iterator[None]:
    """Let SIGTERM and SIGHUP unwind the block, so that it removes its temporary files and closes its databases.

    The process still dies of the signal in the end, as a service manager expects. A signal that is ignored, as under
    `nohup`, stays so.
    """
    process = os.getpid()
    received: list[int] = []

    def die() -> None:
        os.kill(os.getpid(), received[0])

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        if os.getpid() != process:  # a forked worker has nothing of its own to clean up
            die()
        watchdog = threading.Timer(_SECONDS_TO_CLEAN_UP, die)
        watchdog.daemon = True
        watchdog.start()
        raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    handled = [each for each in _STOP_SIGNALS if in_main_thread and signal.getsignal(each) == signal.SIG_DFL]
    atexit.register(die)  # before the command registers its own clean-ups, so that it runs after them
    try:
        for each in handled:
            signal.signal(each, stop)
        yield
    finally:
        for each in handled:
            signal.signal(each, signal.SIG_DFL)
        if not received:
            atexit.unregister(die)


def out_of_memory_message(command: str | None, error: BaseException) -> str:
    """Say that a command ran out of memory, and how it could do with less."""
    fix = _WITH_LESS_MEMORY.get(command or "", "use smaller files")
    cause = str(error.__cause__ or error).strip().partition("\n")[0][:_LONGEST_CAUSE]
    return (
        f"llmconf ran out of memory{f' ({cause})' if cause else ''}. Give it more, or {fix}. No file was left half "
        "written, and model calls that were cached need not be made again."
    )


def hide_further_lack_of_memory() -> None:
    """Keep libraries from printing tracebacks when their clean-up at exit runs out of memory too, as torch's does."""
    report = sys.unraisablehook

    def report_others(unraisable: "sys.UnraisableHookArgs") -> None:
        if not (unraisable.exc_value and is_out_of_memory(unraisable.exc_value)):
            report(unraisable)

    sys.unraisablehook = report_others
