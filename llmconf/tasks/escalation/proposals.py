"""The tool calls that an agent proposes, and that a guard lets proceed."""

from collections.abc import Sequence

from llmconf.data.cells import category, is_missing
from llmconf.data.examples import Example
from llmconf.tasks.choice.label_lists import NO_TOOL
from llmconf.tasks.escalation.tiers import TierOutput

PROPOSED = "proposed"


def carry_proposals(rows: Sequence[Example]) -> bool:
    return any(not is_missing(row.columns.get(PROPOSED)) for row in rows)


def held_to(output: TierOutput, row: Example) -> TierOutput:
    """Bar an answer unless it is a call that the agent proposed. Only those proceed, so only those may be counted:
    easy turns without a call would otherwise pay for wrong calls."""
    if is_missing(row.columns.get(PROPOSED)) or row.category(PROPOSED) == NO_TOOL:
        return output._replace(barred="no_call")
    if output.answer is None and not output.failure:  # a bare confidence, which is then in the proposed call
        return output._replace(answer=row.columns[PROPOSED], candidates=[row.columns[PROPOSED]])
    return output if category(output.answer) == row.category(PROPOSED) else output._replace(barred="disagrees")
