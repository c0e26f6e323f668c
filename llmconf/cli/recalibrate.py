from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, note, show_result


@options.later_tiers
@options.embedder
@options.judge
@options.model
@click.command("recalibrate")
@click.argument("calibration")
@click.argument("queue", type=click.Path(exists=True, dir_okay=False))
@click.option("-o", "--output", metavar="FILE", help="Where to write the next calibration. Default: only show it.")
@click.option("--alpha", "next_alpha", type=options.RATE, help="The next one's alpha. Default: the present one's.")
@click.option("--delta", "next_delta", type=options.RATE, help="The next one's delta. Default: the present one's.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="Use only the latest N audits. Default: all.")
@options.as_json
def command(
    queue: str,
    output: str | None,
    next_alpha: float | None,
    next_delta: float | None,
    last: int | None,
    **arguments: Any,
) -> None:
    """Make the next calibration from a queue's audits, and show it beside the present one.

    It has the model and the settings of CALIBRATION, which stays as it is.
    """
    from llmconf.monitoring import recalibrate
    from llmconf.storage.files import check_output

    if output:
        check_output(output, [arguments["calibration"], queue])
    with counting_calls(arguments) as usage:
        present = options.load_calibration(arguments, usage)
        result = recalibrate(present, queue, alpha=next_alpha, delta=next_delta, last=last)
    if output:
        result.next.save(output)
    show_result(result, result.to_dict(), arguments["as_json"])
    note(f"Wrote the calibration {result.next.calibration_id} to {output}." if output else "To keep it, pass -o FILE.")
