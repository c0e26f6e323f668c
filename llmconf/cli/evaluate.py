from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, show, show_json


@options.reading
@options.judge
@options.later_tiers
@options.model
@options.level
@click.command("evaluate")
@click.argument("calibration")
@click.argument("data")
@options.batch
@click.option("--by", metavar="COLUMN", help="Also give figures for each value of this column, or of answer.")
@options.as_json
def command(by: str | None, **arguments: Any) -> None:
    """Measure coverage, and what it costs, on labelled rows."""
    with counting_calls(arguments) as usage:
        calibrated = options.load_calibration(arguments, usage)
        evaluation = calibrated.evaluate(arguments["data"], by, **options.reading.given(arguments))
    show_json(evaluation.to_dict() | {"usage": usage.to_dict()}) if arguments["as_json"] else show(
        f"{calibrated.guarantee}\n\n{evaluation}"
    )
