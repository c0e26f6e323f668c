"""Asking a person in the terminal, with a search over long lists of options."""

from collections.abc import Mapping, Sequence
from enum import Enum

import click

from llmconf.errors import InputError
from llmconf.labelling.blanks import Blank
from llmconf.labelling.sessions import LabelSession
from llmconf.labelling.sheets import OpenRow
from llmconf.terminal import printable

HELP = "Type the answer, or a part of it to search. :l lists the options, :s skips, :u goes back, and q stops."
_LIST = ":l"
_MOST_LISTED = 12
_LONG_TEXT = 200


class Order(Enum):
    """What a person may type in place of an answer."""

    STOP = ":q"
    SKIP = ":s"
    UNDO = ":u"


_ORDERS = {"q": Order.STOP} | {order.value: order for order in Order}


def ask_blanks(blanks: Sequence[Blank]) -> dict[str, str] | Order:
    """Ask for each blank until it can be read. Returns the cells by name, or the order that was given instead."""
    cells = {}
    for blank in blanks:
        typed = _ask_blank(blank)
        if isinstance(typed, Order):
            return typed
        cells[blank.name] = typed
    return cells


def _ask_blank(blank: Blank) -> str | Order:
    listed: Sequence[str] = blank.options if blank.lists_options and len(blank.options) <= _MOST_LISTED else ()
    _list(listed)
    found: Sequence[str] = ()
    while True:
        try:
            typed = str(click.prompt(printable(blank.prompt), default="", show_default=False, err=True)).strip()
        except click.Abort:  # Ctrl-C, or the end of the input
            return Order.STOP
        if typed in _ORDERS:
            return _ORDERS[typed]
        if not typed and len(found) == 1:
            return found[0]
        if typed == _LIST:
            _list(listed := blank.options)
        elif typed or blank.optional:
            refusal = _refusal(blank, typed)
            if picked := _picked(typed, listed, is_an_answer=refusal is None):
                return picked
            if refusal is None:
                return typed
            found = blank.search(typed)
            listed = found[:_MOST_LISTED] or listed
            _say_what_was_found(found, refusal)


def _refusal(blank: Blank, typed: str) -> str | None:
    try:
        if typed:
            blank.read(typed)
    except InputError as error:
        return str(error)
    return None


def _picked(typed: str, listed: Sequence[str], is_an_answer: bool) -> str | None:
    """Return the listed option that has this number. The colon is needed only if the number is an answer itself."""
    number = typed.removeprefix(":")
    if not number.isdecimal() or (is_an_answer and number == typed):
        return None
    return listed[int(number) - 1] if 1 <= int(number) <= len(listed) else None


def _say_what_was_found(found: Sequence[str], refusal: str) -> None:
    _list(found[:_MOST_LISTED])
    if not found:
        _say(refusal)
    elif len(found) == 1:
        _say("Press Enter to take it.")
    elif len(found) > _MOST_LISTED:
        _say(f"And {len(found) - _MOST_LISTED:,} more. Type a number, or more of the name.")


def _list(options: Sequence[str]) -> None:
    for number, option in enumerate(options, 1):
        _say(f"  :{number:<3}{option}")


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def show_cells(shown: Mapping[str, str], before: Mapping[str, str]) -> None:
    """Print what a labeller reads of a row. A long text that the row `before` had too is not printed again."""
    for name, cell in shown.items():
        is_repeated = len(cell) > _LONG_TEXT and before.get(name) == cell
        said = "(as above)" if is_repeated else cell
        gap = "\n" if "\n" in said else " "  # so that the lines of a list stand under each other
        _say(f"{name.replace('_', ' ').capitalize()}:{gap}{said}")


def label_in_terminal(session: LabelSession) -> None:
    """Ask about the open rows until there are none or the person stops. Each label is saved at once."""
    answered: list[OpenRow] = []
    again: OpenRow | None = None
    before: Mapping[str, str] = {}
    while row := again or next(iter(session.open_rows()), None):
        if not before:
            _say(HELP)
        done, total = session.progress
        _say(f"\n{session.noun.capitalize()} {done + 1:,} of {total:,}")
        show_cells(row.shown, before)
        before = row.shown
        reply = ask_blanks(row.blanks)
        if reply is Order.STOP:
            return
        try:
            again = _act_on(reply, row, session, answered)
        except InputError as error:
            _say(str(error))
            continue
        session.save()


def _act_on(
    reply: Mapping[str, str] | Order, row: OpenRow, session: LabelSession, answered: list[OpenRow]
) -> OpenRow | None:
    """Carry out a reply, and return the row that is to be asked about again, if there is one."""
    if reply is Order.UNDO:
        if not answered:
            raise InputError("There is nothing to go back to.")
        session.undo(answered[-1].key)
        return answered.pop()
    if isinstance(reply, Mapping):
        session.decide(row.key, reply)
    else:
        session.skip(row.key)
        _say(f"Skipped. {session.skipping}")
    answered.append(row)
    return None
