"""Text in a spreadsheet file that would be run as a formula, or would not read back as it is.

Such a cell is written after an apostrophe, or as a JSON string. The column `escaped_cells` names those of each row, so
that no cell of anyone else's file is taken for one.
"""

import json
import re

from llmconf.data.cells import structure

COLUMN = "escaped_cells"
OPENS_A_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Control characters, halves of characters, and what a workbook takes for a character's code.
_UNSTORABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)|^\t")
_readable_json = json.JSONEncoder(ensure_ascii=False).encode


class Verbatim(str):
    """A cell that is known to be text, even if it looks like a list."""


def escaped(cell: str, has_formulas: bool, may_be_list: bool) -> str:
    """The cell as it is written. `has_formulas` is for CSV, which cannot say that a cell is text.

    >>> escaped("=1+1", True, False), escaped("=1+1", False, False), escaped('["a"]', False, True)[:4]
    ("'=1+1", '=1+1', '"[\\\\"')
    """
    if _UNSTORABLE.search(cell) or (may_be_list and cell.lstrip().startswith("[")):
        return as_json(cell)
    return f"'{cell}" if has_formulas and OPENS_A_FORMULA.match(cell) else cell


def as_json(value: object) -> str:
    """JSON that any cell can hold, with its letters readable."""
    return _UNSTORABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", _readable_json(value))


def unescape(row: dict[str, str]) -> None:
    """Restore the cells that the row lists as escaped, and remove that list."""
    names = structure(row.pop(COLUMN, None))
    for name in names if isinstance(names, list) else ():
        if isinstance(name, str) and isinstance(cell := row.get(name), str):
            original = structure(cell) if cell.startswith('"') else cell.removeprefix("'")
            row[name] = Verbatim(original)
