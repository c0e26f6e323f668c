import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import click

import llmconf
from llmconf.cli import options
from llmconf.cli.output import counting_calls, note

Lines = Sequence[options.Arguments]


@options.engine
@options.reading
@options.embedder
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
@click.option(
    "--marked",
    type=click.Choice(["markdown", "html"]),
    help="For claims: add the whole response with its dropped claims marked, in this format.",
)
def command(output: str | None, rewrite: bool, marked: Literal["markdown", "html"] | None, **arguments: Any) -> None:
    """Predict each row of DATA.

    Writes the rows in input order, each with its id, escalate and calibration_id: as JSON Lines, unless -o names a
    .csv, .tsv, .xlsx, .parquet or .json file.
    """
    from llmconf.data.json_columns import as_json_lines
    from llmconf.data.outputs import check_rows_output, write_parts
    from llmconf.tasks.predicting import log_lines, parts_to_predict
    from llmconf.tasks.reading import checked_reading

    if (engine := options.ray_engine(arguments)) and not output:
        raise click.UsageError("--engine ray needs -o FOLDER.")
    if engine and marked:
        raise click.UsageError("--marked does not go with --engine ray.")
    if output and not engine:
        check_rows_output(output, options.input_files(arguments))
    with counting_calls(arguments) as usage:
        calibrated = options.load_calibration(arguments, usage)
        if rewrite:
            calibrated = options.as_kind(
                calibrated, llmconf.CalibratedClaims, "--rewrite is for the task claims"
            ).rewriting()
        if marked:
            options.as_kind(calibrated, llmconf.CalibratedClaims, "--marked is for the task claims")
        reading = options.reading.given(arguments)
        if engine and output:
            count = engine.predict(
                calibrated, arguments["data"], output, options.model_settings(arguments, usage), **reading
            )
            note(f"Wrote {count:,} rows to {output}.")
            return
        escalated = Counter[bool]()
        if arguments["dry_run"]:
            calibrated.predict_many(arguments["data"], **reading)
        else:
            parts = parts_to_predict(calibrated, arguments["data"], checked_reading(reading), calibrated.part_rows)
            lines = _counted((log_lines(calibrated, table) for table in parts), escalated)
            if marked:
                from llmconf.tasks.claims.predictions import with_marked

                lines = ([with_marked(line, marked) for line in part] for part in lines)
            if output:
                write_parts(output, lines)
            else:
                sys.stdout.writelines(map(as_json_lines, lines))
    note(f"{escalated.total():,} rows, {escalated[True]:,} to escalate.")


def _counted(parts: Iterable[Lines], escalated: Counter[bool]) -> Iterator[Lines]:
    from llmconf.data.other_columns import cells_in

    for part in parts:
        escalated.update(map(bool, cells_in(part, "escalate")))
        yield part
