"""The rows of a series: forecasts or option probabilities, outcomes, or both."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from llmconf.data.cells import category, is_missing
from llmconf.data.numerals import read_numbers, refuse_totals
from llmconf.data.tables import Table
from llmconf.data.times import read_time
from llmconf.errors import InputError
from llmconf.tasks.choice import rows as questions
from llmconf.tasks.choice.rows import QuestionReader

HORIZON = "horizon"
FIELDS = questions.FIELDS | {"prediction", "y", "time", HORIZON}


class Place(NamedTuple):
    """Which forecast a row is about. `id` is by default the time, and `horizon` counts from 1."""

    where: str
    id: Any
    time: float | None
    stream: str
    horizon: int


class Options(NamedTuple):
    probs: list[float]
    members: Sequence[Any]


def has_options(table: Table) -> bool:
    return not table.has("prediction") and any(map(table.has, questions.SCORE_FIELDS))


def stream_columns(table: Table, by: Sequence[str]) -> list[str]:
    """Horizons always get a state each."""
    return list(dict.fromkeys([*by, *[HORIZON] * table.has(HORIZON)]))


def read_places(table: Table, by: Sequence[str]) -> list[Place]:
    places = []
    for row, where in zip(table.rows, table.places, strict=True):
        try:
            names = [category(row.get(column)) for column in by]
            if "" in names:
                raise InputError(f"there is no value for {by[names.index('')]!r}.")
            horizon = names[by.index(HORIZON)] if HORIZON in by else "1"
            if not (horizon.isdecimal() and int(horizon)):
                raise InputError(f"horizon must be the steps ahead, from 1; found {horizon!r}.")
            time, label = read_time(row.get("time"))
            places.append(
                Place(where, label if is_missing(row.get("id")) else row["id"], time, "/".join(names), int(horizon))
            )
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
    return places


def read_forecasts(table: Table, labelled: bool, answer_format: str | None) -> tuple[Sequence[Any], Sequence[Any]]:
    """Each row's number or `Options`, and its value or the position of its answer, which is None where it has none."""
    if not has_options(table):
        columns = ["prediction", "y"][: 1 + labelled]
        if missing := next((column for column in columns if table.rows and not table.has(column)), None):
            raise table.missing_column(missing, " (nor probs)" * (missing == "prediction"))
        predictions, values = read_numbers(table, [*columns, ""][:2], ["prediction"])
        refuse_totals(table, [predictions, values])
        return predictions.tolist(), [None if math.isnan(value) else value for value in values.tolist()]
    reader = QuestionReader(variables=())
    rows = reader.read(table, labelled=False)
    if labelled:
        reader.check_columns(table, labelled)
        reader.add_answers(table, rows, answer_format, required=False)
    if odd := next((row for row in rows if len(row.scores) != 1), None):
        raise InputError(f"{odd.place}: it needs one list of probs or logits.")
    return [Options(as_probabilities(*row.scores.values()), list(row.members)) for row in rows], [
        row.truth for row in rows
    ]


def as_probabilities(logs: Sequence[float]) -> list[float]:
    weights = np.exp(np.array(logs) - max(logs))
    return list((weights / weights.sum()).round(12).tolist())
