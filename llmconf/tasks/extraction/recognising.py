"""What the labelled rows show of themselves: where their objects come from, and which fields they have."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import JsonValue

from llmconf.data.cells import excerpt, is_missing, items, structure
from llmconf.data.recorded import is_record
from llmconf.data.tables import Table
from llmconf.errors import InputError, option
from llmconf.tasks.extraction.adapter import Extractor
from llmconf.tasks.extraction.calls import holds_calls, is_whole_call
from llmconf.tasks.extraction.comparing import EVERY_FIELD
from llmconf.tasks.extraction.spec import Origin
from llmconf.text.json_replies import plain_json


def origin_in(table: Table) -> Origin:
    filled = [name for name in ("prediction", "proposed") if any(not is_missing(row.get(name)) for row in table.rows)]
    if len(filled) > 1:
        raise InputError(f"{table.name} has both prediction and proposed, and only one can be vouched for. Keep one.")
    if not filled:
        return "draws"
    return "proposed" if filled == ["proposed"] else "prediction"


def shows_calls(table: Table) -> bool:
    """Tell whether the objects are tool calls, by the first that the rows have."""
    return holds_calls(next(filter(None, _objects(table, ("prediction", "answer"))), None))


def shows_objects(table: Table) -> bool:
    """Tell whether recorded rows are for an extraction: its score records, or rows whose draws are objects."""
    if table.names.isdisjoint(("format_version", "samples", "proposed")):
        return any(isinstance(answer, dict) for answer in table.column("answer"))
    for row in table.rows:
        if is_record(row):
            fingerprint = structure(row.get("fingerprint"))
            return isinstance(fingerprint, dict) and fingerprint.get("task") == "extraction"
        drawn = any(isinstance(sample, dict | list) for sample in items(row.get("samples")) or ())
        if drawn or is_whole_call(row.get("proposed")) or isinstance(row.get("answer"), dict):
            return True
    return False


def require_known_fields(adapter: Extractor, table: Table) -> None:
    """Refuse a setting for a field that is neither in the schema nor in any row, since it would be ignored."""
    spec = adapter.spec
    settings = ("tolerance", "relative_tolerance", "unordered", "caseless", "compare")
    named = [(name, pattern) for name in settings for pattern in getattr(spec, name) if pattern != EVERY_FIELD]
    if spec.json_schema is not None or spec.tools:
        unknown = [each for each in named if not adapter.schema.shape.has(each[1].split("."))]
        cause = "the schema does not have"
    else:
        trees = map(adapter.comparison.tree, _objects(table, ("answer", spec.origin))) if named else ()
        known = {node.pattern for tree in trees for node in tree.walk()}
        unknown = [each for each in named if known and each[1] not in known]
        cause = f"no row has. Theirs are {excerpt(sorted(known - {''}), 200)}"
    if unknown:
        argument, pattern = unknown[0]
        raise InputError(
            f"{option(argument)} names the field {pattern!r}, which {cause}. Name a field without positions, as in "
            "items.price."
        )


def _objects(table: Table, columns: tuple[str, ...]) -> Iterator[JsonValue]:
    for row in table.rows:
        for cell in map(row.get, columns):
            with suppress(InputError):  # reading the rows reports it
                if isinstance(value := plain_json(structure(cell)), dict | list):
                    yield value
