"""The program that does the algebra, in a process of its own. Each line in is a request, and each line out a reply.

A request is a JSON list of one formula, for its normal form, or of two, for whether they are equal. What is too large
is refused by its size, alike on every machine. The limit on time is a last resort, and ends the process.
"""

import faulthandler
import hashlib
import json
import signal
import sys
from collections.abc import Sequence
from functools import lru_cache

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from math_verify import verify

_WALL_SECONDS = 120  # for systems without a CPU timer
_MOST_BYTES = 2**31
_MOST_BITS = 50_000
_MOST_TERMS = 300
_LARGEST_FACTORIAL = 3000


class _Parser(_Latex2Sympy):  # type: ignore[misc]
    """This is math-verify's parser, but for one thing: that one reads 2(3) as the mixed number 5, in any setting."""

    def convert_postfix_list(self, factors: Sequence[object], start: int = 0) -> sympy.Expr:
        first, *others = map(self.convert_postfix, factors[start:])
        return sympy.Mul(first, *others, evaluate=False) if others else first


@lru_cache(maxsize=1024)
def _normal_form(latex: str) -> sympy.Expr:
    value = _evaluated(_Parser(config=ConversionConfig(lowercase_symbols=False)).parse(latex))
    if not isinstance(value, sympy.Expr) or value.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.Float):
        raise ValueError("no exact value")
    return sympy.expand(sympy.radsimp(value) if value.is_number else sympy.cancel(value))


def _evaluated(node: sympy.Basic) -> sympy.Basic:
    """Evaluate from the inside out, so that a size is known before it is reached."""
    if not node.args:
        return node
    parts = [_evaluated(part) for part in node.args]
    if node.is_Pow:
        _check_power(*parts)
    elif isinstance(node, sympy.factorial | sympy.binomial) and _largest_number(parts[0]) > _LARGEST_FACTORIAL:
        raise OverflowError
    return node.func(*parts)


def _check_power(base: sympy.Basic, exponent: sympy.Basic) -> None:
    power = int(abs(exponent)) if exponent.is_Rational else _largest_number(exponent)
    if power * _largest_number(base).bit_length() > _MOST_BITS:
        raise OverflowError
    terms = 1 + sum(len(each.args) - 1 for each in base.atoms(sympy.Add))
    if sympy.binomial(power + terms - 1, terms - 1) > _MOST_TERMS:
        raise OverflowError


def _largest_number(value: sympy.Basic) -> int:
    return int(max((max(abs(number.p), number.q) for number in value.atoms(sympy.Rational)), default=1))


def _reply(formulas: list[str]) -> object:
    first, *others = map(_normal_form, formulas)
    if others:
        # Against an exact zero, math-verify has nothing to round.
        return verify(sympy.Integer(0), first - others[0], timeout_seconds=None)
    if first.is_Rational:
        return {"fraction": [hex(first.p), hex(first.q)]}
    return {"digest": hashlib.sha256(sympy.srepr(first).encode()).hexdigest(), "constant": bool(first.is_number)}


def main(cpu_seconds: float) -> None:
    """Answer requests from standard input until it closes, each within so many CPU seconds."""
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    replies = sys.stdout
    sys.stdout = sys.stderr  # so that nothing a library prints passes for a reply
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        # Neither timer runs a Python handler, which one long multiplication would keep waiting.
        faulthandler.dump_traceback_later(_WALL_SECONDS, exit=True)
        if sys.platform != "win32":
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            reply = _reply(json.loads(line))
        except Exception:  # the parser raises plain exceptions
            reply = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
