"""The tasks by name. `load` and the command line know a task through this alone, and import it on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from llmconf.tasks.task import AnyTask


class Registered(NamedTuple):
    """`location` is the task's class, as module:name. `summary` is its line in the command line's help.

    Only a task that `calls_a_model` has the command `score`.
    """

    location: str
    summary: str
    calls_a_model: bool = True

    def task_type(self) -> "type[AnyTask]":
        module, _, name = self.location.partition(":")
        found: type[AnyTask] = getattr(import_module(module), name)
        return found


TASKS = {
    "choice": Registered("llmconf.tasks.choice:MultipleChoice", "Multiple choice and classification: sets of options."),
    "sampling": Registered("llmconf.tasks.sampling:Sampling", "Open-ended questions: sets of sampled answers."),
    "claims": Registered("llmconf.tasks.claims:ClaimFilter", "Long answers: remove the doubtful claims."),
    "extraction": Registered("llmconf.tasks.extraction:Extraction", "Objects and tool calls: the doubtful fields."),
    "pairwise": Registered("llmconf.tasks.judges:Pairwise", "A judge of two responses, asked in both orders."),
    "rating": Registered("llmconf.tasks.judges:Rating", "A judge of one response on a scale: ranges of ratings."),
    "escalation": Registered("llmconf.tasks.escalation:Escalation", "Answer or escalate, with few wrong answers."),
    "regression": Registered("llmconf.tasks.regression:Regression", "Recorded forecasts: intervals.", False),
}
