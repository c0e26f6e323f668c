"""Judging a user's outcomes against what was issued, one at a time or a table of them."""

from collections.abc import Hashable, Mapping, Sequence

from llmconf.data.bad_rows import Fault, gathering, refuse
from llmconf.data.cells import excerpt, is_missing, items, number, text
from llmconf.data.numerals import read_numbers
from llmconf.data.tables import Table
from llmconf.errors import InputError, warn
from llmconf.online import steps
from llmconf.online.issued import Outcome, PendingSet
from llmconf.online.ledgers import ForecastKey, Ledger
from llmconf.online.state import OnlineState
from llmconf.online.statuses import UpdateCounts
from llmconf.tasks.choice.answer_keys import Key, key_values, read_answers, read_keys


def judge_one(state: OnlineState, stream: str, name: Hashable, outcome: object) -> bool | None:
    """Whether the forecast of that name covered the outcome, or None if it has been judged before."""
    key = Ledger.key(stream, name)
    pending = state.ledger.pending.get(key)
    if pending is None:
        if state.ledger.was_judged(key):
            return None
        where = f" in {stream!r}" if stream else ""
        raise InputError(f"Nothing is waiting for an outcome under the id {name!r}{where}.")
    if isinstance(pending, PendingSet):
        return state.learn(key, _right_options(pending, outcome))
    return state.learn(key, _value(state, outcome))


def judge_table(state: OnlineState, table: Table, answer_format: str | None) -> UpdateCounts:
    """Judge every row that has an outcome for a waiting forecast. All rows are checked first."""
    has_answers = state.kind == "sets"
    column = "answer" if has_answers else "y"
    if table.rows and not table.has(column):
        raise table.missing_column(column)
    faults: list[Fault] = []
    places = steps.read_places(table, state.stream_columns(table), faults, need_ids=True)
    if has_answers:
        cells = [row.get(column) for row in table.rows]
    else:
        steps.refuse_answer_format(answer_format)
        cells = read_numbers(table, [column], faults=faults)[0].tolist()
    counts = UpdateCounts(judged=0, repeated=0, not_issued=0, empty=0)
    positions: dict[ForecastKey, int] = {}
    for position, place in places.items():
        key = Ledger.key(place.stream, place.id)
        if is_missing(cells[position]) or (has_answers and items(cells[position]) == []):
            counts["empty"] += 1
        elif key in state.ledger.pending and key not in positions:
            positions[key] = position
        elif key in positions or state.ledger.was_judged(key):
            counts["repeated"] += 1
        else:
            counts["not_issued"] += 1
    if has_answers:
        outcomes = _read_answers(state, table, positions, answer_format, faults)
    else:
        outcomes = {}
        for key, position in positions.items():
            try:
                outcomes[key] = _value(state, cells[position])
            except InputError as error:
                faults.append(Fault(table.places[position], str(error)))
    refuse(faults)
    for key in positions:
        state.learn(key, outcomes[key])
    counts["judged"] = len(positions)
    if counts["not_issued"]:
        warn(f"{counts['not_issued']:,} outcomes match nothing that is waiting for one, and were not used.")
    return counts


def _value(state: OnlineState, outcome: object) -> float:
    value = number(outcome, "The outcome")
    state.settings.check_bounds(value)
    return value


def _read_answers(
    state: OnlineState,
    table: Table,
    positions: Mapping[ForecastKey, int],
    answer_format: str | None,
    faults: list[Fault],
) -> dict[ForecastKey, Outcome]:
    """The right options for each forecast. A row that states its `answer_format` is read by it."""
    by_format: dict[str | None, dict[ForecastKey, list[Key]]] = {}
    for key, position in positions.items():
        pending = state.ledger.pending[key]
        assert isinstance(pending, PendingSet)
        row = table.rows[position]
        try:
            if not (answers := key_values(row["answer"], _texts(pending))):
                raise InputError("the answer names no option.")
            stated = text(row.get("answer_format")) or answer_format
            by_format.setdefault(stated, {})[key] = _keys(pending, answers, table.places[position])
        except InputError as error:
            faults.append(Fault(table.places[position], str(error)))
    found: dict[ForecastKey, Outcome] = {}
    for stated, keys in by_format.items():
        with gathering(faults):
            found.update(zip(keys, read_answers(list(keys.values()), stated, pools=False), strict=True))
    return found


def _right_options(pending: PendingSet, outcome: object) -> tuple[int, ...]:
    """The positions for an option's text or position, or for a list of either."""
    several = None if isinstance(outcome, str) else items(outcome)
    given = [outcome] if several is None else several
    answers = list(map(text, given))
    if not answers or len(set(answers)) < len(answers):
        raise InputError(f"The outcome must list each right option once; got {excerpt(outcome)}.")
    answer_format = "text" if isinstance(given[0], str) else "index0"
    return tuple(read_keys(_keys(pending, answers, "The outcome"), answer_format))


def _texts(pending: PendingSet) -> list[str] | None:
    return [option for option in pending.options if isinstance(option, str)] or None


def _keys(pending: PendingSet, answers: Sequence[str], where: str) -> list[Key]:
    texts = _texts(pending)
    return [Key(answer, texts, len(pending.options), where) for answer in answers]
