from typing import TYPE_CHECKING, Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, describe, note, show, show_json
from llmconf.cli.tasks import for_each_task

if TYPE_CHECKING:
    from llmconf.cli.task_options import TaskOptions


@for_each_task(
    click.option(
        "--alpha", type=options.RATE, default=0.1, show_default=True, help="The share of errors that you accept."
    ),
    click.option("-o", "--output", metavar="FILE", required=True, help="Where to write the calibration."),
    options.as_json,
)
def command(kind: "TaskOptions", alpha: float, output: str, **arguments: Any) -> None:
    """Calibrate on the labelled rows of DATA.

    DATA is a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file, a folder of them, - for standard input, or one of
    `llmconf eval-sets`. Give --alpha, -o and, unless the rows carry scores, --model.
    """
    from llmconf.storage.files import check_output

    check_output(output, options.input_files(arguments))
    with counting_calls(arguments) as usage:
        task, call = kind.build(arguments, usage)
        calibrated = task.calibrate(arguments["data"], alpha, **call)
    calibrated.save(output)
    note(f"Wrote the calibration {calibrated.calibration_id} to {output}.")
    holdout = calibrated.holdout
    if arguments["as_json"]:
        show_json(calibrated.summary() | {"holdout": holdout and holdout.to_dict(), "usage": usage.to_dict()})
    else:
        show(describe(calibrated) + (f"\n\nHeld out:\n{holdout}" if holdout else ""))
