"""Lists and maps in a cell, as Python, NumPy and pandas print them or as people type them. No code is run."""

import ast
import math
import re

# A string, and the space after it if NumPy left out the comma there. Python would join the two strings.
_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")(\s+(?=['"]))?|(?<=[}\])])(\s+(?=[{\[]))""")
_GAP = re.compile(r"""['"}\])]\s+['"{\[]""")
_SPACED_NUMBERS = re.compile(r"\[\s*+(?:(?:[-+]?(?:\d[\d.]*+(?:e[-+]?\d+)?|inf)|nan|True|False)(?:\s++|(?=\])))++\]")
# Texts as people and word processors leave them: with curly quotes, semicolons, line breaks or other spaces.
_QUOTED = (
    r"""(?:["\u201c\u201d\u201e][^"\u201c\u201d\u201e\\]*+["\u201c\u201d]|'[^'\\]*+'"""
    r"|[\u2018\u2019][^\u2018\u2019\\]*+\u2019)"
)
_TYPED_TEXTS = re.compile(rf"\[\s*+{_QUOTED}(?:\s*+[,;]\s*+{_QUOTED})*+\s*+,?\s*+\]")
_WRAPPERS = re.compile(r"(?:np\.|numpy\.)?(?:float\d+|u?int\d+|str_|bool_?|array)|tensor|Decimal")
_NAMES = {"nan": math.nan, "inf": math.inf, "np.True_": True, "np.False_": False}


def read_literal(source: str) -> object:
    """The value that was printed. Anything else raises a ValueError or a SyntaxError.

    >>> read_literal("[np.float64(0.03), -inf]"), read_literal("['a' 'b']"), read_literal("[0.25 0.75]")
    ([0.03, -inf], ['a', 'b'], [0.25, 0.75])
    """
    if _TYPED_TEXTS.fullmatch(source):
        return [item[1:-1] for item in re.findall(_QUOTED, source)]
    if _SPACED_NUMBERS.fullmatch(source):
        source = f"[{', '.join(source[1:-1].split())}]"
    elif _GAP.search(source):
        source = _STRING.sub(_with_comma, source)
    tree = ast.parse(source, mode="eval")
    try:
        return ast.literal_eval(tree)
    except ValueError:
        return ast.literal_eval(_Unwrapping().visit(tree))


def _with_comma(match: re.Match[str]) -> str:
    string, *gaps = match.groups("")
    return f"{string}, " if any(gaps) else string


class _Unwrapping(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Call) and len(node.args) == 1 and _WRAPPERS.fullmatch(ast.unparse(node.func)):
            return self.visit(node.args[0])
        if isinstance(node, ast.Name | ast.Attribute) and (name := ast.unparse(node)) in _NAMES:
            return ast.Constant(_NAMES[name])
        return self.generic_visit(node)
