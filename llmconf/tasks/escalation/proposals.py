"""The tool calls that an agent proposes, and that a guard lets proceed."""

from collections.abc import Sequence

from pydantic import JsonValue

from llmconf.data.cells import category, is_missing
from llmconf.data.columns import column_of
from llmconf.data.examples import Example
from llmconf.data.other_columns import cells_in, names_in
from llmconf.errors import InputError
from llmconf.tasks.choice.rows import Question
from llmconf.tasks.escalation.rows import Case
from llmconf.tasks.escalation.tiers import TierOutput
from llmconf.tasks.extraction.calls import is_no_call, is_whole_call, read_calls

PROPOSED = "proposed"
NAMES_ONLY = (
    "This gate covers the choice of tool, and would not look at a call's arguments. Give it the tool's name, or "
    "calibrate an Escalation(Extraction(...)) on whole calls."
)


def carry_proposals(rows: Sequence[Example]) -> bool:
    others = column_of(rows, "columns")
    return PROPOSED in names_in(others) and not all(map(is_missing, cells_in(others, PROPOSED)))


def carry_whole_calls(rows: Sequence[Case]) -> bool:
    """Tell whether the proposed calls have their arguments. Some with and some without are refused."""
    calling = [row for row in rows if not is_no_call(row.columns.get(PROPOSED))]
    whole = [row for row in calling if is_whole_call(row.columns[PROPOSED])]
    if whole and any(isinstance(view, Question) for view in whole[0].views):
        raise InputError(f"{whole[0].place}: proposed is a whole call. {NAMES_ONLY}")
    if whole and (named := next((row for row in calling if not is_whole_call(row.columns[PROPOSED])), None)):
        raise InputError(f"{named.place}: proposed is a name alone, and in other rows a whole call. Use one form.")
    return bool(whole)


def held_to(output: TierOutput, row: Example) -> TierOutput:
    """Bar an answer unless it is a call that the agent proposed. Only those proceed, so only those may be counted:
    easy turns without a call would otherwise pay for wrong calls."""
    proposed = row.columns.get(PROPOSED)
    if is_no_call(proposed):
        return output._replace(barred="no_call")
    if is_whole_call(proposed):
        return _held_to_call(output, read_calls(proposed))
    if output.answer is None and not output.failure:  # a bare confidence, which is then in the proposed call
        return output._replace(answer=proposed, candidates=[proposed])
    return output if category(output.answer) == row.category(PROPOSED) else output._replace(barred="disagrees")


def _held_to_call(output: TierOutput, call: JsonValue) -> TierOutput:
    if output.failure:
        return output
    if call is None:
        return output._replace(barred="unreadable")
    if output.answer is None:
        return output._replace(answer=call, candidates=[call])
    return output if read_calls(output.answer) == call else output._replace(barred="disagrees")
