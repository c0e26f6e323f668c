from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import show_result


@options.reading
@click.command("coverage")
@click.argument("table", required=False)
@click.option("--total", type=click.IntRange(1), help="How many predictions were checked.")
@click.option("--covered", type=click.IntRange(0), help="How many of them held the right answer.")
@click.option("--target", type=options.RATE, default=0.9, show_default=True, help="The coverage that was promised.")
@click.option(
    "--confidence", type=options.RATE, default=0.95, show_default=True, help="The confidence of the interval."
)
@options.as_json
def command(
    table: str | None, total: int | None, covered: int | None, target: float, confidence: float, **arguments: Any
) -> None:
    """Work out coverage from counts of your own.

    Coverage is the share of predictions that held the right answer. It comes with its gap to --target, and a Wilson
    confidence interval. Give --total and --covered, or a TABLE with the columns label, total and covered.
    """
    from llmconf.core import CoverageTable
    from llmconf.data.counts import FIELDS, read_counts
    from llmconf.tasks.reading import checked_reading, table_of

    if table and total is None and covered is None:
        counts = read_counts(table_of(table, FIELDS, checked_reading(options.reading.given(arguments))))
    elif not table and total is not None and covered is not None:
        options.reading.refuse(arguments, "needs a TABLE")
        counts = [("all", covered, total)]
    else:
        raise click.UsageError("Give --total and --covered, or else a TABLE.")
    result = CoverageTable.of(counts, target, confidence)
    show_result(result, result.to_dict(), arguments["as_json"])
