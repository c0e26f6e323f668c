"""Telling the columns of a row from slips, among the keywords of `predict`."""

from collections.abc import Collection, Iterable

from llmconf.data.cells import column_name
from llmconf.errors import InputError

_LEVELS = ("alpha", "delta")
_SETTINGS = frozenset(
    {"model", "system", "template", "few_shot", "temperature", "max_tokens", "max_samples", "seed", "group_by"}
    | {"per_class", "holdout", "depends_on", "columns", "base_url", "api_key", "dtype", "cache"}
)
_SHORTEST_TO_MISSPELL = 5
_SHORTEST_TO_MISSPELL_TWICE = 7


def refuse_slips(keywords: Iterable[str], fields: Collection[str], columns: Collection[str]) -> None:
    """Refuse a keyword that is a setting or a misspelt field, and so would be ignored.

    `fields` have a meaning to the task, and `columns` are the others that its labelled rows had. Any further name is
    taken for a column that only live rows have.
    """
    for keyword in keywords:
        name = column_name(keyword)
        if name in fields or name in columns:
            continue
        if name in _LEVELS:
            raise InputError(f"{name} is no argument of a prediction. For another level, use .at({name}=...) first.")
        if name in _SETTINGS:
            raise InputError(f"{name} is no argument of a prediction. Give it to the task, `calibrate` or `load`.")
        if meant := next((field for field in sorted(fields) if _misspells(name, field)), None):
            raise InputError(f"There is no field {keyword!r}. Did you mean {meant!r}? If not, rename that column.")


def _misspells(name: str, field: str) -> bool:
    from rapidfuzz.distance import OSA

    if len(field) < _SHORTEST_TO_MISSPELL:
        return False
    edits = 2 if _SHORTEST_TO_MISSPELL_TWICE <= len(field) >= len(name) else 1
    return OSA.distance(name, field) <= edits
