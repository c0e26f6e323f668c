from typing import TYPE_CHECKING, Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, show_result
from llmconf.cli.tasks import for_each_task

if TYPE_CHECKING:
    from llmconf.cli.task_options import TaskOptions


@for_each_task(
    click.option("--alpha", "alphas", type=options.RATE, multiple=True, help="An alpha to show. May be repeated."),
    options.as_json,
)
def command(kind: "TaskOptions", alphas: tuple[float, ...], **arguments: Any) -> None:
    """Show what each alpha costs: larger sets, fewer claims or more escalations.

    It calibrates on a part of DATA, and measures on the rest, by default 30% of the rows.
    """
    with counting_calls(arguments) as usage:
        task, call = kind.build(arguments, usage)
        sweep = task.sweep(arguments["data"], alphas or None, **call)
    show_result(sweep, sweep.to_dict() | {"usage": usage.to_dict()}, arguments["as_json"])
