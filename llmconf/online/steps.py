"""The rows of a series: forecasts or option probabilities, outcomes, or both.

Each reader adds the rows that it cannot use to `faults`, so that one run reports them all.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from llmconf.data.bad_rows import Fault, gathering
from llmconf.data.cells import category, is_missing
from llmconf.data.numerals import read_numbers, refuse_totals
from llmconf.data.tables import Row, Table
from llmconf.data.times import read_time
from llmconf.errors import InputError, option
from llmconf.online.issued import Outcome
from llmconf.tasks.choice import rows as questions
from llmconf.tasks.choice.rows import QuestionReader

HORIZON = "horizon"
FIELDS = questions.FIELDS | {"prediction", "y", "time", HORIZON}


class Place(NamedTuple):
    """Which forecast a row is about. `where` names the row, `id` is by default the time, and `horizon` starts at 1."""

    where: str
    id: Hashable
    time: float | None
    stream: str
    horizon: int


class OptionForecast(NamedTuple):
    """The probability of each option. Options without a text go by their positions."""

    probs: list[float]
    options: Sequence[str | int]


Forecast = float | OptionForecast


def read_places(table: Table, by: Sequence[str], faults: list[Fault], need_ids: bool = False) -> dict[int, Place]:
    """The place of each good row, by its position in the table."""
    places = {}
    for position, (row, where) in enumerate(zip(table.rows, table.places, strict=True)):
        try:
            place = _place(row, where, by)
            if need_ids and place.id is None:
                raise InputError("it needs an id or a time, by which a forecast and its outcome meet.")
            places[position] = place
        except InputError as error:
            faults.append(Fault(where, str(error)))
    return places


def _place(row: Row, where: str, by: Sequence[str]) -> Place:
    names = [category(row.get(column)) for column in by]
    if "" in names:
        raise InputError(f"there is no value for {by[names.index('')]!r}.")
    horizon = names[by.index(HORIZON)] if HORIZON in by else "1"
    if not (horizon.isdecimal() and int(horizon)):
        raise InputError(f"horizon must be the steps ahead, from 1; found {horizon!r}.")
    time, time_name = read_time(row.get("time"))
    name = time_name if is_missing(row.get("id")) else row["id"]
    return Place(where, name, time, "/".join(names), int(horizon))


def read_forecasts(
    table: Table, labelled: bool, answer_format: str | None, faults: list[Fault]
) -> dict[int, tuple[Forecast, Outcome | None]]:
    """The forecast and outcome of each row that was read, by its position. A row without an outcome has None."""
    if not table.has("prediction") and any(map(table.has, questions.SCORE_FIELDS)):
        return _read_options(table, labelled, answer_format, faults)
    if table.rows and not table.has("prediction"):
        raise table.missing_column("prediction", " (nor probs)")
    if labelled and table.rows and not table.has("y"):
        raise table.missing_column("y")
    refuse_answer_format(answer_format)
    columns = read_numbers(table, ["prediction", "y"] if labelled else ["prediction"], ["prediction"], faults=faults)
    if labelled:
        refuse_totals(table, columns)
    values = columns[1].tolist() if labelled else [math.nan for _ in table.rows]
    return {
        position: (prediction, value if math.isfinite(value) else None)
        for position, (prediction, value) in enumerate(zip(columns[0].tolist(), values, strict=True))
        if math.isfinite(prediction)
    }


def _read_options(
    table: Table, labelled: bool, answer_format: str | None, faults: list[Fault]
) -> dict[int, tuple[Forecast, Outcome | None]]:
    reader = QuestionReader(variables=())
    reader.check_columns(table, labelled)
    rows: Sequence[questions.Question] = []
    with gathering(faults):
        rows = reader.read(table, labelled=False)
        if labelled:
            reader.add_answers(table, rows, answer_format, required=False)
    found: dict[int, tuple[Forecast, Outcome | None]] = {}
    for position, row in enumerate(rows):
        if len(row.scores) == 1:
            forecast = OptionForecast(as_probabilities(*row.scores.values()), list(row.members))
            found[position] = forecast, row.truths or None
        else:
            faults.append(Fault(row.place, "it needs one list of probs or logits."))
    return found


def refuse_answer_format(answer_format: str | None) -> None:
    """Refuse the option for a series of numbers, where it would be ignored."""
    if answer_format is not None:
        raise InputError(f"{option('answer_format')} is for rows with probs and an answer, and these have numbers.")


def as_probabilities(logs: Sequence[float]) -> list[float]:
    """The probabilities for these logits, which add up to 1."""
    weights = np.exp(np.array(logs) - max(logs))
    return list((weights / weights.sum()).round(12).tolist())
