"""Issuing for a user's forecasts, one at a time or a table of them."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from llmconf.data.bad_rows import Fault, refuse
from llmconf.data.cells import number, text
from llmconf.data.recorded import UNNAMED, read_scores
from llmconf.data.tables import Table
from llmconf.errors import InputError
from llmconf.online import steps
from llmconf.online.issued import Issued
from llmconf.online.ledgers import ForecastKey, Ledger
from llmconf.online.state import REUSED_ID, OnlineState
from llmconf.online.steps import Forecast, OptionForecast


def as_forecast(prediction: float | None, probs: ArrayLike | None, choices: Sequence[object] | None) -> Forecast:
    """The forecast that the arguments of `predict` describe."""
    if probs is None:
        if choices is not None:
            raise InputError("choices go with probs, and a prediction has none.")
        return number(prediction, "prediction")
    if prediction is not None:
        raise InputError("Give a prediction or probs, not both.")
    if not (logs := read_scores({"probs": probs}).get(UNNAMED)):
        raise InputError("probs must be a list of numbers, one for each option.")
    chances = steps.as_probabilities(logs)
    options: Sequence[str | int] = list(range(len(chances))) if choices is None else list(map(text, choices))
    if len(options) != len(chances):
        raise InputError(f"There are {len(options)} choices and {len(chances)} probs.")
    return OptionForecast(chances, options)


def issue_table(state: OnlineState, table: Table, answer_format: str | None) -> list[Issued]:
    """Issue for every row. All rows are checked first."""
    by = state.stream_columns(table)
    faults: list[Fault] = []
    places = steps.read_places(table, by, faults, need_ids=True)
    read = steps.read_forecasts(table, labelled=False, answer_format=answer_format, faults=faults)
    rows = [(place, read[position][0]) for position, place in places.items() if position in read]
    first: dict[ForecastKey, tuple[float | None, Forecast]] = {}
    for place, forecast in rows:
        content = place.time, forecast
        try:
            state.settings.check_time(place.time)
            key = Ledger.key(place.stream, place.id)
            if first.setdefault(key, content) != content or state.is_reused(place, forecast):
                raise InputError(REUSED_ID.format(place.id))
        except InputError as error:
            faults.append(Fault(place.where, str(error)))
    refuse(faults)
    state.settings = replace(state.settings, by=by)
    return [state.issue(place, forecast).as_issued() for place, forecast in rows]
