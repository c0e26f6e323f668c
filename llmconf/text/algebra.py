"""Asking math-verify about formulas. It runs in another process, because only that can be stopped from any thread."""

import atexit
import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from llmconf.errors import LlmconfError

_CPU_SECONDS = 5.0  # for one request; time spent waiting for a busy machine does not count


@dataclass(frozen=True)
class Expression:
    """An expression that is no fraction. Two are equal if they have the same normal form, which `digest` names."""

    digest: str
    constant: bool
    latex: str = field(compare=False)


@lru_cache(maxsize=2**16)
def evaluate(latex: str) -> Fraction | Expression | None:
    """Bring a formula to its normal form, or return None if it has none within the limits."""
    match _WORKER.ask([latex]):
        case {"fraction": [str(top), str(bottom)]}:
            return Fraction(int(top, 16), int(bottom, 16))
        case {"digest": str(digest), "constant": bool(constant)}:
            return Expression(digest, constant, latex)
    return None


@lru_cache(maxsize=2**16)
def proved_equal(first: int | Fraction | Expression, second: int | Fraction | Expression) -> bool:
    """Tell whether the difference of two normal forms simplifies to zero."""
    return _WORKER.ask([_latex(first), _latex(second)]) is True


def _latex(value: int | Fraction | Expression) -> str:
    if isinstance(value, Expression):
        return value.latex
    too_long = max(abs(value.numerator), value.denominator).bit_length() > 4000
    return "" if too_long else rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


class _AlgebraProcess:
    """The process that does the algebra. It starts at the first formula, and again after one that ended it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, formulas: list[str]) -> object:
        with self._lock:
            try:
                if self._process is None or self._process.poll() is not None:
                    self._start()
                assert self._process and self._process.stdin and self._process.stdout
                self._process.stdin.write(json.dumps(formulas).encode() + b"\n")
                reply = self._process.stdout.readline()
            except BaseException:  # after an interrupt, the next request would get this one's reply
                self.stop()
                raise
            if not reply:
                self.stop()
            return json.loads(reply or "null")

    def _start(self) -> None:
        self.stop()
        settings = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHASHSEED": "0"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("algebra_worker.py")), str(_CPU_SECONDS)],
            bufsize=0,  # a fork would copy a buffer
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings,
            start_new_session=True,
        )
        assert self._process.stdout
        if self._process.stdout.readline().strip() != b"ready":
            raise LlmconfError(
                "Formulas are compared by math-verify, which does not start. Run: pip install math-verify"
            )

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()

    def leave_to_the_parent(self) -> None:
        """After a fork, the process is the parent's, and the lock may be held by a thread that is gone."""
        process, self._process = self._process, None
        self._lock = threading.Lock()
        if process and process.stdin and process.stdout:
            process.stdin.close()
            process.stdout.close()
            process.returncode = 0


_WORKER = _AlgebraProcess()
atexit.register(_WORKER.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_WORKER.leave_to_the_parent)
