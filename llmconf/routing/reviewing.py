"""A queue's open items in the terminal, and in a sheet that goes out and comes back."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import click

from llmconf.data.cells import as_list_if_written, excerpt, text
from llmconf.errors import InputError, warn
from llmconf.labelling.blanks import Blank, lettered
from llmconf.labelling.forms import Form, as_shown
from llmconf.labelling.prompts import HELP, Order, ask_blanks, show_cells
from llmconf.labelling.sheets import OpenRow, export_rows, import_labels
from llmconf.routing.errors import UnknownIdError
from llmconf.routing.items import ReviewItem
from llmconf.routing.objects import field_names, read_unseen_object
from llmconf.routing.queue import ReviewQueue
from llmconf.routing.verdicts import MOST_LETTERED, OBJECT, PROMPTS, answer_in, read_verdict
from llmconf.storage.documents import digest
from llmconf.storage.files import PathLike
from llmconf.terminal import printable

_COLUMN = "review"
_FILL_IN = "The fields, as in total=12.5; vendor=Acme, or the right object as JSON"
_KEY = re.compile(r"item(\d{1,18})-[0-9a-f]{8}")


@dataclass(frozen=True)
class ReviewBlank(Blank):
    """The blank for an item's review. It reads a reply into what `ReviewQueue.resolve` takes."""

    item: ReviewItem = field(kw_only=True)

    def read(self, cell: object) -> object:
        item = self.item
        if item.hides_object:
            return read_unseen_object(cell, item.decision)
        reply = as_list_if_written(cell) if isinstance(cell, str) and item.options else cell
        if item.truth_field == "correct" and item.options:  # the prediction is not shown, so a yes would be a guess
            reply = {"answer": reply}
        return read_verdict(reply, item.truth_field, item.options, item.decision)


class SheetCounts(NamedTuple):
    """Of the reviews in a sheet: how many were `new`, and how many the queue had `already`."""

    new: int
    already: int


def review_in_terminal(queue: ReviewQueue, reviewer: str, only_audits: bool = False) -> None:
    """Ask about each open item that nobody else is looking at, until there is none or the reviewer stops."""
    seen: list[ReviewItem] = []  # as each was left: reviewed or skipped
    item = queue.take(only_audits=only_audits)
    if item:
        _say(HELP)
    while item:
        counts = queue.counts()
        _say(f"\nItem {item.id} ({item.kind}), of {counts['open_escalations'] + counts['open_audits']:,} open")
        show_cells(_cells(item), {})
        blank = _blank(item)
        after = item.id
        try:
            reply = ask_blanks([blank])
            if reply is Order.STOP:
                return
            if reply is Order.UNDO:
                after = (_gone_back(queue, seen, reviewer) or item).id - 1
            else:
                seen.append(_resolved(queue, blank, reply, reviewer) if isinstance(reply, Mapping) else item)
        finally:
            queue.release(item)
        item = queue.take(after, only_audits=only_audits)


def export_sheet(queue: ReviewQueue, path: PathLike, limit: int | None = None, only_audits: bool = False) -> int:
    """Write the oldest open items to an xlsx or CSV sheet, and return how many there were."""
    items = queue.open_items(limit=limit, only_audits=only_audits)
    if not items:
        raise InputError(f"{queue.path.name} has no open items, so there is no sheet to write.")
    rows = [OpenRow(_key(item), _cells(item) | {"to fill in": _blank(item).prompt}, [_blank(item)]) for item in items]
    export_rows(path, rows)
    return len(rows)


def import_sheet(queue: ReviewQueue, path: PathLike, reviewer: str, encoding: str | None = None) -> SheetCounts:
    """Record the reviews in a sheet that was filled in: all of them or, if one cannot be read, none.

    An item that has been reviewed meanwhile keeps that review, with a warning if the sheet differs.
    """
    items: dict[str, ReviewItem] = {}

    def form_of(key: str) -> Form | None:
        with suppress(UnknownIdError):
            if (found := _KEY.fullmatch(key)) and _key(item := queue.get(int(found[1]))) == key:
                items[key] = item
                return Form([_blank(item)])
        raise InputError(f"its key is that of no item in {queue.path.name}. Is the sheet from another queue?")

    labels = import_labels(path, [Blank(_COLUMN, "")], form_of, encoding)
    answers = {items[key].id: label[_COLUMN] for key, label in labels.items() if items[key].reviewer is None}
    queue.resolve_many(answers, reviewer)
    reviewed = [(items[key], label[_COLUMN]) for key, label in labels.items() if items[key].reviewer is not None]
    if differing := [item.id for item, verdict in reviewed if answer_in(verdict, item.truth_field) != item.answer]:
        warn(
            f"The item(s) {excerpt(differing)} have another review already, which stays. To change one, use "
            "`llmconf review QUEUE --correct ID ANSWER`."
        )
    return SheetCounts(len(answers), len(reviewed))


def _resolved(queue: ReviewQueue, blank: ReviewBlank, cells: Mapping[str, str], reviewer: str) -> ReviewItem:
    try:
        return queue.resolve(blank.item.id, blank.read(cells[_COLUMN]), reviewer)
    except InputError as error:  # someone else was quicker
        _say(str(error))
        return blank.item


def _gone_back(queue: ReviewQueue, seen: list[ReviewItem], reviewer: str) -> ReviewItem | None:
    """Withdraw the last review of this sitting, unless someone has changed it since, and return its item."""
    if not seen:
        _say("There is nothing to go back to.")
        return None
    earlier = seen.pop()
    if earlier.reviewed is not None and queue.get(earlier.id).reviewed == earlier.reviewed:
        queue.reopen(earlier.id, reviewer)
    return earlier


def _blank(item: ReviewItem) -> ReviewBlank:
    if item.hides_object:
        return ReviewBlank(_COLUMN, _FILL_IN, item=item)
    prompt = PROMPTS["answer"] if item.options else PROMPTS.get(item.truth_field, item.truth_field)
    return ReviewBlank(_COLUMN, prompt, tuple(map(text, item.options)), item=item)


def _cells(item: ReviewItem) -> dict[str, str]:
    """A long list of options is not printed. It is searched, or it is a drop-down."""
    cells = item.shown
    if 0 < len(item.options) <= MOST_LETTERED:
        cells["options"] = lettered(list(map(text, item.options)))
    if item.claims:
        cells["claims"] = "\n".join(f"{number}. {claim}" for number, claim in enumerate(item.claims, 1))
    if item.hides_object and (names := field_names(item.decision)):
        cells["fields"] = ", ".join(names)
    elif item.judged is not None:
        cells["object" if item.truth_field == OBJECT else "prediction"] = as_shown(item.judged)
    elif item.likely:
        cells["likely"] = ", ".join(map(as_shown, item.likely[:MOST_LETTERED]))
    if item.doubtful:
        cells["doubtful"] = ", ".join(item.doubtful)
    return cells


def _key(item: ReviewItem) -> str:
    """The item's number, and a hash by which that of another queue is told from it."""
    return f"item{item.id}-{digest([item.id, item.added]).hex()[:8]}"


def _say(message: str) -> None:
    click.echo(printable(message), err=True)
