from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, note, show, show_json
from llmconf.cli.verdicts import checking, exit_with, write_markdown

page = options.Options(
    options.option("--title", metavar="TEXT", help="The report's title, such as the name of the system."),
    options.option("--owner", metavar="TEXT", help="Who answers for the system, for the report."),
    options.option(
        "--text/--no-text", default=None,
        help="Quote the rows that were missed in the report (the default), or leave customers' text out of it.",
    ),
)  # fmt: skip


@options.reading
@options.judge
@options.embedder
@options.later_tiers
@options.model
@options.level
@page
@checking
@click.command("evaluate")
@click.argument("calibration")
@click.argument("data")
@options.batch
@click.option("--by", metavar="COLUMN", help="Also give figures for each value of this column, which may be answer.")
@click.option(
    "--min-automated", type=click.FloatRange(0, 1), metavar="SHARE",
    help="The check fails if a smaller share of the rows is answered without escalation.",
)  # fmt: skip
@click.option("--html", metavar="FILE", help="Also write a report, as one self-contained page.")
@options.as_json
def command(
    by: str | None, min_automated: float | None, html: str | None, check: bool, markdown: str | None, **arguments: Any
) -> None:
    """Test a calibration on new labelled rows, and say whether its guarantee holds."""
    from llmconf import Report
    from llmconf.storage.files import check_output

    if not html:
        page.refuse(arguments, "is for the report, which --html writes")
    elif html == markdown:
        raise click.UsageError("--html and --markdown name the same file.")
    for path in filter(None, (html, markdown)):
        check_output(path, options.input_files(arguments))
    with counting_calls(arguments) as usage:
        calibrated = options.load_calibration(arguments, usage)
        settings = page.given(arguments) | options.reading.given(arguments)
        report = Report(calibrated, arguments["data"], by, min_automated=min_automated, **settings)
        if html:
            report.save(html)
            note(f"Wrote the report to {html}.")
    if markdown:
        write_markdown(markdown, report.markdown())
    if arguments["as_json"]:
        about = {"guarantee": calibrated.guarantee, "outdated": calibrated.outdated, "usage": usage.to_dict()}
        judged = {"verdict": report.verdict.to_dict(), "under_covered": report.under_covered}
        show_json(report.evaluation.to_dict() | judged | about)
    else:
        show(f"{calibrated.guarantee}\n\n{report.evaluation}\n\n{report.verdict}")
    if check:
        exit_with(report.verdict.status)
