import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, note


@options.engine
@options.reading
@options.later_tiers
@options.model
@options.level
@click.command("predict")
@click.argument("calibration")
@click.argument("data")
@options.batch
@click.option(
    "-o", "--output", metavar="FILE", help="Write here instead of to stdout, in the format that the name says."
)
@click.option("--rewrite", is_flag=True, help="For claims: add a fluent rewrite, which is outside the guarantee.")
def command(output: str | None, rewrite: bool, **arguments: Any) -> None:
    """Predict each row of DATA.

    Writes the rows in input order, each with its id, escalate and calibration_id: as JSON Lines, unless -o names a
    .csv, .tsv, .xlsx, .parquet or .json file.
    """
    from llmconf.data.outputs import check_rows_output, write_rows
    from llmconf.storage.documents import json_lines

    if (engine := options.ray_engine(arguments)) and not output:
        raise click.UsageError("--engine ray needs -o FOLDER.")
    if output and not engine:
        check_rows_output(output, options.input_files(arguments))
    with counting_calls(arguments) as usage:
        calibrated = options.load_calibration(arguments, usage)
        if rewrite:
            calibrated = options.for_task(calibrated, "claims", "--rewrite").rewriting()
        if engine and output:
            given = (arguments["data"], output, options.model_settings(arguments, usage))
            note(f"Wrote {engine.predict(calibrated, *given, **options.reading.given(arguments)):,} rows to {output}.")
            return
        predict = calibrated.predict_many if arguments["dry_run"] else calibrated.predict_stream
        predictions, escalated = predict(arguments["data"], **options.reading.given(arguments)), Counter[bool]()
        if not arguments["dry_run"]:
            rows = _counted((prediction.to_dict() for prediction in predictions), escalated)
            if output:
                write_rows(output, rows)
            else:
                sys.stdout.writelines(json_lines(rows))
    note(f"{escalated.total():,} rows, {escalated[True]:,} to escalate.")


def _counted(rows: Iterable[dict[str, Any]], escalated: Counter[bool]) -> Iterator[dict[str, Any]]:
    for row in rows:
        escalated[row["escalate"]] += 1
        yield row
