from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, show_result

EXIT_CODES = {"ok": 0, "alarm": 4, "inconclusive": 5}


@options.reading
@options.judge
@options.level
@click.command("monitor")
@click.argument("calibration")
@click.argument("log")
@click.argument("truths", required=False)
@click.option(
    "--window", type=click.IntRange(1), default=200, show_default=True, help="Also show the rate of the latest N rows."
)
@click.option(
    "--false-alarm",
    type=options.RATE,
    default=0.1,
    show_default=True,
    help="The chance of ever raising a false alarm. A calibration's delta adds to it.",
)
@options.as_json
def command(log: str, truths: str | None, window: int, false_alarm: float, **arguments: Any) -> None:
    """Check whether logged predictions still keep their promise.

    It exits with code 4 on an alarm, or 5 if it cannot tell.

    LOG is what `predict` or a Router wrote. The true answers are in it, or in TRUTHS, joined by id. Either may be a
    review queue, whose audits then count. It goes on from where it last stopped, and the alarm stays valid however
    often it runs.
    """
    from llmconf import monitor

    with counting_calls(arguments) as usage:
        calibrated = options.load_calibration(arguments, usage)
        reading = options.reading.given(arguments)
        result = monitor(calibrated, log, truths, window=window, false_alarm=false_alarm, **reading)
    show_result(result, result.to_dict(), arguments["as_json"])
    raise click.exceptions.Exit(EXIT_CODES[result.status])
