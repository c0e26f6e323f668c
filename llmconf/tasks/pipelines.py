"""How a task calls a `Pipeline`: what the function may see of a row, and its replies to rows."""

import json
from collections.abc import Collection, Sequence
from itertools import takewhile
from string import ascii_lowercase

from llmconf.backends import Backend, Failure, Run, Sample
from llmconf.backends.requests import Inputs, Output
from llmconf.data.cells import column_name, is_missing, items
from llmconf.data.drawn import DRAWN, DRAWN_WITH
from llmconf.data.examples import Example
from llmconf.data.recorded import SAMPLE_FIELD
from llmconf.data.tables import Row, Table
from llmconf.errors import InputError, option, warn
from llmconf.tasks.asking import answer_for
from llmconf.tasks.spec import Spec

# Of the columns that mean something to a task, only these are also there when a new row arrives.
_ASKED = frozenset({"question", "context", "messages", "choices", "tools"})
# What any task reads as a label, and what labelling or a review adds to a row. A file may serve several tasks.
_LABELS = frozenset({
    "answer", "answer_format", "aliases", "correct", "claims", "reference",
    "label_key", "labelled_by", SAMPLE_FIELD, DRAWN, DRAWN_WITH,
})  # fmt: skip
_OTHER_MODELS_ANSWERS = frozenset({"proposed", "prediction"})
_FEWEST_ROWS_TO_SUSPECT = 20


def show_inputs(rows: Sequence[Example], table: Table, fields: Collection[str], spec: Spec) -> None:
    """Set each row's `shown` to what the pipeline gets: its columns as they were given, without labels and scores."""
    hidden = _hidden_columns(table, fields)
    inputs = _chosen_inputs(spec)
    if inputs is not None:
        _check_inputs(inputs, hidden, table)
    for row in rows:
        given = table.rows[row.position - table.start]
        names = [name for name in given if name not in hidden] if inputs is None else inputs
        row.shown = {name: _cell(given.get(name)) for name in names if name != "id"}
        if "question" in row.shown or (row.text and inputs is None):
            row.shown["question"] = row.text
        if not row.shown and row.id is not None:  # rows are then told apart by their id alone
            row.shown = {"id": row.id}
        if not row.shown:
            raise InputError(f"{row.place}: it has nothing for the pipeline to answer. Give it a question.")
    if inputs is None:
        _warn_of_copied_answers(table, hidden)


def calls_for(asked: Sequence[tuple[Example, int]], spec: Spec) -> list[tuple[Example, Sample]]:
    """Make the request for each row and number of a draw."""
    rows = {id(row): row for row, _ in asked}
    inputs = {key: _inputs_of(row, spec) for key, row in rows.items()}
    return [(row, Sample(inputs[id(row)], number)) for row, number in asked]


def replies_for(
    pipeline: Backend, asked: Sequence[tuple[Example, int]], spec: Spec, run: Run, *, as_messages: bool = False
) -> list[Output | Failure]:
    """Call the pipeline once for each row and number of a draw.

    An assistant's bare message becomes its text. With `as_messages` it stays, and so says that no tool was called.
    """
    results = answer_for(pipeline, calls_for(asked, spec), run)
    replies = [result for result in results if isinstance(result, Output | Failure)]
    assert len(replies) == len(results)
    return replies if as_messages else list(map(_as_text_if_a_message, replies))


def text_of_reply(reply: Output) -> str:
    """Write a reply as text. An object becomes JSON with sorted keys, so that equal objects are one answer.

    >>> text_of_reply(Output({"b": 1, "a": "é"})), text_of_reply(Output(None))
    ('{"a": "é", "b": 1}', '')
    """
    if reply.value is None or isinstance(reply.value, str):
        return reply.value or ""
    return json.dumps(reply.value, sort_keys=True, ensure_ascii=False)


def has_inputs_named_like_options(table: Table) -> bool:
    """Tell whether the columns a, b and so on are just inputs: most answers name none of them."""
    names = list(takewhile(table.has, ascii_lowercase))
    labelled = [row for row in table.rows if not is_missing(row.get("answer"))]
    if not (names and labelled) or table.has("choices"):
        return False
    keys = {*names, *map(str, range(len(names) + 1))}  # a letter, or a position from 0 or from 1

    def names_one(row: Row) -> bool:
        answers = {_plain(answer) for answer in items(row["answer"]) or [row["answer"]]}
        return not answers.isdisjoint(keys.union(_plain(row.get(name)) for name in names))

    return 2 * sum(map(names_one, labelled)) < len(labelled)


def refuse_prompt_settings(**settings: object) -> None:
    """Refuse the first of these settings that is given, since a pipeline does its own prompting."""
    if given := [name for name, value in settings.items() if value is not None]:
        raise InputError(f"A pipeline does its own prompting, so {option(given[0])} would not be used. Leave it out.")


def _as_text_if_a_message(reply: Output | Failure) -> Output | Failure:
    match reply:
        case Output(value={"role": "assistant", "content": str(text), **others}) if not others:
            return reply._replace(value=text)
    return reply


def _chosen_inputs(spec: Spec) -> list[str] | None:
    """The pipeline's `inputs`, which its fingerprint has put among the spec's extra fields."""
    return (spec.model_extra or {}).get("input_columns")


def _inputs_of(row: Example, spec: Spec) -> Inputs:
    inputs = _chosen_inputs(spec)
    with_id = row.id is not None and (inputs is None or "id" in inputs)
    try:
        return Inputs({"id": row.id, **row.shown} if with_id else row.shown)
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from error


def _hidden_columns(table: Table, fields: Collection[str]) -> set[str]:
    hidden = set(_LABELS.union(fields) - _ASKED - {"id"})
    # A label that a path such as answers.text picks is still inside the column that the path starts at.
    paths = [str(path) for name, path in table.renamed.items() if column_name(name) in hidden]
    hidden |= {column_name(path.partition(".")[0]) for path in paths} - _ASKED
    return hidden | {name for name in set().union(*table.rows) if name.startswith("correct_")}


def _warn_of_copied_answers(table: Table, hidden: Collection[str]) -> None:
    """A label under a name of the user's own shows only by its values."""
    labelled = [row for row in table.rows if isinstance(row.get("answer"), str | int)]
    if len(labelled) < _FEWEST_ROWS_TO_SUSPECT or len({row["answer"] for row in labelled}) < 2:
        return
    for name in sorted(labelled[0].keys() - {*hidden, *_OTHER_MODELS_ANSWERS, "id"}):
        if all(str(row.get(name)) == str(row["answer"]) for row in labelled):
            warn(
                f"The column {name!r} holds the answer of every row, and the pipeline gets it. If the pipeline reads "
                "it, no guarantee holds. Remove it, or name the pipeline's columns: Pipeline(function, inputs=[...])."
            )


def _check_inputs(inputs: Sequence[str], hidden: Collection[str], table: Table) -> None:
    for name in inputs:
        if name in hidden:
            raise InputError(f"A pipeline never sees a label or a score. Take {name!r} out of its inputs.")
        if table.rows and not table.has(name) and not (name == "question" and table.has("messages")):
            raise table.missing_column(name, ", which is an input of the pipeline")


def _plain(cell: object) -> str:
    return str(cell).casefold().removesuffix(".0").strip(" ().")


def _cell(value: object) -> object:
    """A DataFrame's arrays and marks for no value become lists and None, as they are in a live row."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if not isinstance(value, str | list | tuple | dict) and is_missing(value) else value
