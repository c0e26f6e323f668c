import json
from typing import TYPE_CHECKING

import click

from llmconf.cli import options
from llmconf.cli.output import ask, note, show, show_json
from llmconf.errors import InputError
from llmconf.terminal import text_table

if TYPE_CHECKING:
    from llmconf.routing import ReviewItem, ReviewQueue

_LEAVE, _SKIP = ":q", ":s"


@click.command("review")
@click.argument("path", metavar="QUEUE", type=click.Path(exists=True, dir_okay=False))
@click.option("--list", "listing", is_flag=True, help="Show the open items.")
@click.option("--resolve", type=(click.IntRange(1, 2**62), str), metavar="ID ANSWER", help="Record one item's answer.")
@click.option("--export", metavar="FILE", help="Write the reviewed audits: a fair sample, to monitor or calibrate on.")
@click.option("--export-all", metavar="FILE", help="Write all that was reviewed: a biased sample, to train on.")
@click.option("--reviewer", metavar="NAME", default="person", help="Who is reviewing.")
@options.as_json
def command(
    path: str,
    listing: bool,
    resolve: tuple[int, str] | None,
    export: str | None,
    export_all: str | None,
    reviewer: str,
    as_json: bool,
) -> None:
    """Review the escalations and audits in a Router's queue.

    Without an option, it asks about each open item here. Several people can do so at once.
    """
    from llmconf import ReviewQueue
    from llmconf.data.outputs import check_rows_output, write_rows

    queue = ReviewQueue(path)
    if resolve:
        queue.resolve(*resolve, reviewer)
    for output, read in ((export, queue.audited_rows), (export_all, queue.reviewed_rows)):
        if output:
            check_rows_output(output, [path])
            write_rows(output, rows := read())
            note(f"Wrote {len(rows):,} labelled rows to {output}.")
    if as_json:
        show_json(queue.counts() | {"items": [vars(item) for item in queue.open_items()]})
    elif listing:
        lines = [[_asked(item)[:70], str(item.id), _kind(item)] for item in queue.open_items()]
        show(text_table(["input", "id", "why"], lines))
    elif not (resolve or export or export_all):
        _review(queue, reviewer)
    note(", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in queue.counts().items()) + ".")


def _review(queue: "ReviewQueue", reviewer: str) -> None:
    last = 0
    while item := queue.take(after=last):
        last = item.id
        note(_described(item))
        try:
            if not _decide(queue, item, reviewer):
                return
        finally:
            queue.release(item)


def _decide(queue: "ReviewQueue", item: "ReviewItem", reviewer: str) -> bool:
    """Ask for one item's truth, and tell whether the reviewer wants to go on."""
    from llmconf.routing.verdicts import PROMPTS

    while (reply := ask(f"{PROMPTS.get(item.truth_field, item.truth_field)} ({_SKIP} skips, {_LEAVE} stops)")) not in (
        None,
        _LEAVE,
        _SKIP,
    ):
        try:
            queue.resolve(item.id, reply, reviewer)
            return True
        except InputError as error:
            note(str(error))
    return reply == _SKIP


def _described(item: "ReviewItem") -> str:
    """An audit hides the model's choice, which would sway the label."""
    from llmconf.data.cells import letters

    hidden = ("question", "choices", "claims", "probs", "logits", "confidence", "id", "samples")
    lines = [
        f"\nItem {item.id} ({'audit' if item.audit else _kind(item)})",
        *filter(None, [item.input.get("question")]),
    ]
    lines += [f"{name}: {value}" for name, value in item.input.items() if name not in hidden]
    lines += [f"  {letters(at)}. {option}" for at, option in enumerate(item.options)]
    lines += [f"  {at}. {claim['text']}" for at, claim in enumerate(item.decision.get("claims", ()), 1)]
    if item.truth_field == "object" and item.decision["candidates"]:  # even in an audit: few would type it all
        lines.append(json.dumps(item.decision["candidates"][0], indent=2, ensure_ascii=False))
        if not item.audit and item.decision.get("doubtful"):
            lines.append(f"Doubtful: {', '.join(item.decision['doubtful'])}")
    if not item.audit and item.truth_field == "answer" and item.decision["candidates"]:
        lines.append(f"Likely: {', '.join(map(str, item.decision['candidates']))}")
    return "\n".join(map(str, lines))


def _asked(item: "ReviewItem") -> str:
    return str(
        item.input.get("question")
        or item.input.get("context")
        or (item.input.get("messages") or [None])[-1]
        or item.input["id"]
    )


def _kind(item: "ReviewItem") -> str:
    return str(item.decision["reason"] or "audit")
