"""Reading formulas. math-verify gets single expressions alone: no word, unit, comma, decimal or relation."""

import re
from collections.abc import Hashable
from fractions import Fraction
from itertools import pairwise

from llmconf.text.algebra import Expression, evaluate
from llmconf.text.quantities import quantity

_LONGEST = 400
_DEEPEST = 6
_FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp"
_COMMAND = re.compile(
    rf"\\(?:frac|sqrt|binom|cdot|times|div|[lr](?:floor|ceil)|{_FUNCTIONS}"
    r"|pi|alpha|beta|theta|lambda|mu|sigma|omega|phi|rho|tau|delta|epsilon)(?![a-zA-Z])"
)
_WORD = re.compile(rf"(?<![\\a-zA-Z])(?!{_FUNCTIONS}|sqrt|[pb]matrix)[a-zA-Z]{{4}}")
_AS_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?:(?<![\\a-z])sqrt|√) ?(?:\(((?:[^()]|\([^()]*\))*)\)|(\d+(?![\d.])|[a-z]\b))", r"\\sqrt{\1\2}"),
        (rf"(?<![\\a-zA-Z])(pi|{_FUNCTIONS})(?![a-zA-Z])", r"\\\1"),
        ("π", r"\\pi "),
        ("∞", r"\\infty "),
        ("\u222a", r"\\cup "),
        (r"(\\log_\w) (\d+)", r"\1(\2)"),
        (r"\*\*", "^"),
        (r"(?<![A-Z])\*(?= ?[-\w(\\])|[\u00d7·⋅]", r"\\cdot "),
        (r"\^ ?(?:\(([^()]*)\)|(-?\d+(?:\.\d+)?))", r"^{\1\2}"),
    ]
]
# 3-1, 1/2/2020, 4x4 and B-52 are no formulas.
_LOOKS_LIKE_ONE = re.compile(
    r"[\\^<>=]|[(\[{].*,|^(?=.*[a-z])(?!.*[A-Z]).*(?:[+(]|\d[abcinxyz]\b|\b[xyzn] ?[-/]|[-/] ?[xyzn]\b| - )"
)
_ALPHABET = re.compile(r"[-+/^_!|(){}\[\]a-zA-Z0-9.# ]+")  # a command is a #
_DOUBTFUL = re.compile(
    r"[a-zA-Z] ?\d|\d \d|(?<![\d.])0\d|\.(?!\d)|\.\d+\.|!!|[-+] ?[-+]"  # H2O, 2 3, 007, 1.2.3, 5!!, --x
    r"|[A-Z][a-z]|[a-z]{2} [a-z]"  # "So x" and "at x" are words
    r"|\^ ?(?:\w|\{[^{}]*\}) ?\^|/ ?(?:\d++|[a-zA-Z]) ?[a-zA-Z(#]"  # 2^3^2 and 1/2x have two readings
    r"|(?<![a-zA-Z#])_|\d[A-Z]+_|[a-zA-Z]\([\w ]*\)|[fghFGP]\("  # a base, as in 101_2, and a function, as in p(2)
)
_DECIMAL = re.compile(r"(\d*)\.(\d+)")
_RELATION = r"<=|>=|!=|[<>=]"
_MATRIX = re.compile(r"\\begin\{[pb]matrix\}(.*)\\end\{[pb]matrix\}", re.DOTALL)
_BRACKETED = re.compile(r"(\\?\{|[(\[])(.*?)(\\?\}|[)\]])", re.DOTALL)


def formula(text: str) -> Hashable | None:
    """Read a text as a formula. What comes back is equal only for equal formulas, and None for anything else."""
    if len(text) > _LONGEST or _WORD.search(text):
        return None
    latex = " ".join(text.split())
    for pattern, replacement in _AS_LATEX:
        latex = pattern.sub(replacement, latex)
    return _structure(latex) if _LOOKS_LIKE_ONE.search(latex) and _depth(latex) <= _DEEPEST else None


def _structure(latex: str) -> Hashable | None:
    latex = latex.strip()
    if matrix := _MATRIX.fullmatch(latex):
        rows = [_each(row.split("&")) for row in matrix[1].split(r"\newline") if row.strip()]
        return None if None in rows else ("matrix", *rows)
    if len(parts := _split(latex, ",")[::2]) > 1:
        return (members := _each(parts)) and ("list", members)
    if len(parts := _split(latex, _RELATION)) > 1:
        return _relation(parts[::2], parts[1::2])
    if len(parts := _split(latex, r"\\cup")[::2]) > 1:
        return (members := _each(parts)) and ("union", frozenset(members))
    if (inside := _BRACKETED.fullmatch(latex)) and len(parts := _split(inside[2], ",")[::2]) > 1:
        brackets = inside[1][-1] + inside[3][-1]
        return (members := _each(parts)) and (brackets, frozenset(members) if brackets == "{}" else members)
    if re.fullmatch(r"[-+]? ?\\infty", latex):
        return "infinity", latex.startswith("-")
    return _expression(latex)


def _each(parts: list[str]) -> tuple[Hashable, ...] | None:
    members = tuple(map(_structure, parts))
    return None if None in members else members


def _relation(sides: list[str], operators: list[str]) -> Hashable | None:
    """Each link is the difference of its sides, so x > 3 is 3 < x."""
    if not all(_is_safe(side) for side in sides):
        return None
    links: list[Hashable] = []
    for (left, right), operator in zip(pairwise(sides), operators, strict=True):
        orders = [(right, left)] if ">" in operator else [(left, right)]
        if operator in ("=", "!="):
            orders.append((right, left))
        differences = [_evaluate(f"{first} - ({second})") for first, second in orders]
        if not all(isinstance(each, Expression) and not each.constant for each in differences):
            return None  # 2 + 2 = 4 is not 3 + 1 = 4
        links.append((operator.replace(">", "<"), frozenset(differences)))
    return "relation", frozenset(links)


def _expression(latex: str) -> Fraction | Expression | None:
    number = quantity(latex)
    if number and not number.unit.name and not re.match(r"0\d", latex):
        return number.value
    return _evaluate(latex) if _is_safe(latex) else None


def _evaluate(latex: str) -> Fraction | Expression | None:
    return evaluate(_DECIMAL.sub(lambda x: rf"(\frac{{{int(x[1] + x[2])}}}{{{10 ** len(x[2])}}})", latex.strip()))


def _is_safe(latex: str) -> bool:
    """Tell whether the parser can take this in one way only. It would read "east" and "seat" as one product."""
    bare = _COMMAND.sub("#", latex).strip()
    if (
        not _ALPHABET.fullmatch(bare)
        or _DOUBTFUL.search(bare)
        or re.search(r"(?<![\w^}])\d+ ?\\frac\{\d+\}\{\d", latex)
    ):
        return False
    return all(map(_is_a_product, re.findall("[a-zA-Z]{2,}", bare)))


def _is_a_product(letters: str) -> bool:
    """Tell whether letters in a row are variables. Products are written in alphabetical order, and words are not."""
    is_in_order = list(letters) == sorted(set(letters)) and letters not in ("km", "cm", "ft", "hr", "in")
    return len(letters) <= 3 and (is_in_order or set(letters) <= set("xyz") or set(letters) <= set("abc"))


def _split(latex: str, separator: str) -> list[str]:
    """Split outside all brackets. The separators stay, between the parts."""
    parts = []
    start = depth = 0
    for found in re.finditer(rf"([(\[{{])|([)\]}}])|{separator}", latex):
        if found[1] or found[2]:
            depth += 1 if found[1] else -1
            if depth < 0:
                return [latex]
        elif depth == 0:
            parts += [latex[start : found.start()], found[0]]
            start = found.end()
    return [*parts, latex[start:]]


def _depth(latex: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[(\[{)\]}]", latex):
        depth += 1 if bracket in "([{" else -1
        deepest = max(deepest, depth)
    return deepest
