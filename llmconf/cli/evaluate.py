from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, note, show, show_json


@options.reading
@options.judge
@options.embedder
@options.later_tiers
@options.model
@options.level
@click.command("evaluate")
@click.argument("calibration")
@click.argument("data")
@options.batch
@click.option("--by", metavar="COLUMN", help="Also give figures for each value of this column, or of answer.")
@click.option("--html", metavar="FILE", help="Also write a report, as one self-contained page.")
@options.as_json
def command(by: str | None, html: str | None, **arguments: Any) -> None:
    """Measure coverage, and what it costs, on labelled rows."""
    from llmconf import Report
    from llmconf.storage.files import check_output

    if html:
        check_output(html, options.input_files(arguments))
    with counting_calls(arguments) as usage:
        calibrated = options.load_calibration(arguments, usage)
        if html:
            report = Report(calibrated, arguments["data"], by, **options.reading.given(arguments))
            report.save(html)
            note(f"{report.verdict.headline}. Wrote the report to {html}.")
        evaluation = (
            report.evaluation
            if html
            else calibrated.evaluate(arguments["data"], by, **options.reading.given(arguments))
        )
    if arguments["as_json"]:
        about = {"guarantee": calibrated.guarantee, "outdated": calibrated.outdated, "usage": usage.to_dict()}
        show_json(evaluation.to_dict() | about)
    else:
        show(f"{calibrated.guarantee}\n\n{evaluation}")
