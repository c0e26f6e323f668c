from typing import TYPE_CHECKING, Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, note
from llmconf.cli.tasks import for_each_task

if TYPE_CHECKING:
    from llmconf.cli.task_options import TaskOptions


@for_each_task(
    click.option("-o", "--output", metavar="FILE", required=True, help="Where to write the rows with their scores."),
    options.engine,
    calibrates=False,
)
def command(kind: "TaskOptions", output: str, **arguments: Any) -> None:
    """Run the model over DATA and keep its scores.

    Needs --model and -o. The other commands take the records in place of DATA, and then call no model.
    """
    from llmconf.data.outputs import check_rows_output

    if not (engine := options.ray_engine(arguments)):
        check_rows_output(output, options.input_files(arguments))
    with counting_calls(arguments) as usage:
        built, call = kind.build(arguments, usage)
        task: Any = built  # the registry says that it can score
        if engine:
            count = engine.score(task, arguments["data"], output, options.model_settings(arguments, usage), **call)
        else:
            count = len(task.score(arguments["data"], None if arguments["dry_run"] else output, **call))
    note(f"Wrote {count:,} score records to {output}.")
