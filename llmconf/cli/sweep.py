from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, show, show_json


@options.reading
@options.prompt
@options.model
@options.method
@click.command("sweep")
@options.task
@click.argument("data")
@click.option("--alpha", "alphas", type=options.RATE, multiple=True, help="May be repeated. Default: from 0.01 to 0.3.")
@options.as_json
def command(alphas: tuple[float, ...], **arguments: Any) -> None:
    """Show set size and escalation rate by alpha.

    TASK is choice. The figures come from held-out rows of DATA, by default 30% of them.
    """
    with counting_calls(arguments) as usage:
        task, call = options.task_and_call(arguments, usage)
        levels = {"alphas": alphas} if alphas else {}
        sweep = task.sweep(arguments["data"], **levels, **call, **options.method.given(arguments))
    show_json(sweep.to_dict() | {"usage": usage.to_dict()}) if arguments["as_json"] else show(sweep)
