from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from llmconf.cli import options
from llmconf.cli.output import note, show, show_json
from llmconf.terminal import text_table

if TYPE_CHECKING:
    from llmconf.routing import ReviewQueue

_ITEM = click.IntRange(1, 2**62)
_LISTED = 100
_SHEET_ROWS = 5000


@click.command("review")
@click.argument("path", metavar="QUEUE", type=click.Path(exists=True, dir_okay=False))
@click.option("--list", "listing", is_flag=True, help="Show the open items.")
@click.option("--audits", "only_audits", is_flag=True, help="Ask about, list or write out the audits alone.")
@click.option("--resolve", type=(_ITEM, str), metavar="ID ANSWER", help="Record one item's answer.")
@click.option("--correct", type=(_ITEM, str), metavar="ID ANSWER", help="Replace an item's answer.")
@click.option("--reopen", type=_ITEM, metavar="ID", help="Withdraw an item's answer, so that it waits again.")
@click.option("--history", type=_ITEM, metavar="ID", help="Show an item's reviews and corrections.")
@click.option("--to-sheet", metavar="FILE", help="Write the open items to an xlsx or CSV sheet to fill in.")
@click.option("--from-sheet", metavar="FILE", help="Record the answers in a sheet that was filled in.")
@click.option("--import-encoding", metavar="NAME", help="That sheet's text encoding, if it is not UTF-8.")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N",
    help=f"The most open items to give. Default: {_LISTED} in a list, {_SHEET_ROWS:,} in a sheet, all in JSON.",
)  # fmt: skip
@click.option("--export", metavar="FILE", help="Write the reviewed audits: a fair sample, to monitor or calibrate on.")
@click.option("--export-all", metavar="FILE", help="Write all that was reviewed: a biased sample, to train on.")
@click.option("--reviewer", metavar="NAME", default="person", help="Who is reviewing.")
@options.as_json
def command(
    path: str,
    listing: bool,
    only_audits: bool,
    resolve: tuple[int, str] | None,
    correct: tuple[int, str] | None,
    reopen: int | None,
    history: int | None,
    to_sheet: str | None,
    from_sheet: str | None,
    import_encoding: str | None,
    limit: int | None,
    export: str | None,
    export_all: str | None,
    reviewer: str,
    as_json: bool,
) -> None:
    """Review the escalations and audits in a Router's queue.

    Without an option, it asks about each open item here. Several people can do so at once.
    """
    from llmconf.data.outputs import check_rows_output, write_rows
    from llmconf.routing import ReviewQueue, reviewing

    if import_encoding and not from_sheet:
        raise click.UsageError("--import-encoding is for --from-sheet.")
    if limit and not (listing or to_sheet or as_json):
        raise click.UsageError("--limit is for --list, --to-sheet and --json.")
    acts = resolve or correct or reopen or history or from_sheet or export or export_all
    if only_audits and acts and not (listing or to_sheet or as_json):
        raise click.UsageError("--audits is for the questions here, --list, --to-sheet and --json.")
    if history and listing:
        raise click.UsageError("Give --history or --list, not both.")
    queue = ReviewQueue(path)
    if resolve:
        queue.resolve(*resolve, reviewer)
    if correct:
        corrected = queue.correct(*correct, reviewer)
        note(f"Item {corrected.id} is corrected. --history {corrected.id} shows its reviews.")
    if reopen:
        queue.reopen(reopen, reviewer)
    if from_sheet:
        new, already = reviewing.import_sheet(queue, from_sheet, reviewer, import_encoding)
        note(
            f"Recorded {new:,} reviews from {from_sheet}." + (f" {already:,} items had one already." if already else "")
        )
    if to_sheet:
        written = reviewing.export_sheet(queue, to_sheet, limit or _SHEET_ROWS, only_audits)
        note(f"Wrote {written:,} open items to {to_sheet}. Fill in its first column, and pass it to --from-sheet.")
    for output, read in ((export, queue.audited_rows), (export_all, queue.reviewed_rows)):
        if output:
            check_rows_output(output, [path])
            write_rows(output, rows := read())
            note(f"Wrote {len(rows):,} labelled rows to {output}.")
    if history:
        _show_history(queue, history, as_json)
    elif as_json:
        show_json(queue.counts() | {"items": [vars(item) for item in queue.open_items(0, limit, only_audits)]})
    elif listing:
        _show_open_items(queue, limit or _LISTED, only_audits)
    elif not (acts or to_sheet):
        reviewing.review_in_terminal(queue, reviewer, only_audits)
    note(", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in queue.counts().items()) + ".")


def _show_open_items(queue: "ReviewQueue", limit: int, only_audits: bool) -> None:
    lines = []
    items = queue.open_items(0, limit + 1, only_audits)
    for item in items[:limit]:
        shown = item.shown
        asked = shown.get("question") or shown.get("messages", "").rpartition("\n")[2] or " ".join(shown.values())
        lines.append([" ".join(asked.split())[:70], str(item.id), item.kind])
    show(text_table(["input", "id", "why"], lines))
    if len(items) > limit:
        note(f"These are the oldest {limit:,}. --limit shows more.")


def _show_history(queue: "ReviewQueue", number: int, as_json: bool) -> None:
    from llmconf.labelling.forms import as_shown

    reviews = queue.history(number)
    if as_json:
        show_json({"id": number, "history": [review._asdict() for review in reviews]})
        return
    lines = [
        [
            f"{datetime.fromtimestamp(review.time, UTC):%Y-%m-%d %H:%M:%S}",
            review.reviewer,
            "(withdrawn)" if review.undone else " ".join(as_shown(review.answer).split()),
        ]
        for review in reviews
    ]
    show(text_table(["time (UTC)", "reviewer", "answer"], lines) if lines else f"Item {number} has not been reviewed.")
