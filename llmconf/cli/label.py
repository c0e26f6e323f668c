from typing import TYPE_CHECKING, Any

import click

from llmconf.cli import options
from llmconf.cli.output import ask, counting_calls, note

if TYPE_CHECKING:
    from llmconf import Labelling

_VERDICTS = {"t": True, "f": False, "?": None}


@options.reading
@options.model
@click.command("label")
@click.argument("data")
@click.option("--export", "export_to", metavar="SHEET", help="Write the claims to an .xlsx or .csv file to fill in.")
@click.option("--import", "import_from", metavar="SHEET", help="Read the verdicts back from that file.")
@click.option("--judge", metavar="SPEC", help="Have this model decide, against each row's reference.")
@click.option("-o", "--output", metavar="FILE", help="The labelled rows. Verdicts that it already holds are kept.")
def command(export_to: str | None, import_from: str | None, output: str | None, **arguments: Any) -> None:
    """Label the claims of the responses in DATA.

    DATA has responses, which are split by sentence, or claims, as `llmconf score claims` writes them. Use a
    spreadsheet (--export, then --import and -o), a judge model (--judge and -o), or just -o to be asked here.
    Run it again with the same -o to go on.
    """
    from llmconf import Labelling
    from llmconf.data.outputs import check_rows_output

    judge = arguments.pop("judge") or arguments["model"]
    if sum(map(bool, (export_to, import_from, judge))) > 1 or not (export_to or output):
        raise click.UsageError("Give --export SHEET, or give -o FILE alone, with --import SHEET or with --judge SPEC.")
    labelling = Labelling(arguments["data"], **options.reading.given(arguments))
    if output:
        check_rows_output(output, [arguments["data"], import_from])
        labelling.resume(output)
    if export_to:
        labelling.to_sheet(export_to)
        note(f"Wrote {sum(labelling.counts.values()):,} claims to {export_to}. Fill in verdict: true, false or ?.")
        return
    assert output
    if import_from:
        labelling.from_sheet(import_from)
    elif judge:
        with counting_calls(arguments) as usage:
            labelling.by_judge(**options.model_settings(arguments | {"depends_on": None}, usage) | {"model": judge})
    else:
        _ask(labelling, output)
    labelling.save(output)
    note(f"Wrote {output}: " + ", ".join(f"{count:,} {state}" for state, count in labelling.counts.items()) + ".")


def _ask(labelling: "Labelling", output: str) -> None:
    items = labelling.open_items()
    last = None
    for number, (key, row, claim) in enumerate(items, 1):
        if row is not last:
            parts = {"Question": row.text, "Context": row.context, "Reference": " ".join(row.references)}
            note("".join(f"\n{title}: {text}" for title, text in (parts | {"Response": row.response}).items() if text))
        last = row
        note(
            "".join(f"\nEvidence: {text}" for text in claim.evidence or ())
            + f"\nClaim {number} of {len(items)}: {claim.text}"
        )
        if (reply := ask("t true, f false, ? unknown, q stop", [*_VERDICTS, "q"])) in (None, "q"):
            return
        labelling.decide(key, _VERDICTS[str(reply)])
        labelling.save(output)
