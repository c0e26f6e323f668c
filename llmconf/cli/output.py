"""Results go to stdout; progress, summaries and warnings to stderr."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from llmconf.terminal import printable

if TYPE_CHECKING:
    from llmconf import CalibratedChoice
    from llmconf.backends import Usage


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def show(text: object = "") -> None:
    click.echo(printable(str(text)))


def show_json(value: Any) -> None:
    from llmconf.storage.documents import to_json

    click.echo(to_json(value, indent=2))


@contextmanager
def counting_calls() -> Iterator["Usage"]:
    """Says at the end what the model was asked, also when the command fails or is interrupted."""
    from llmconf.backends import Usage

    usage = Usage()
    try:
        yield usage
    finally:
        if usage.calls or usage.cached:
            note(f"{usage.calls:,} model calls, {usage.cached:,} answered from the cache.")


def describe(calibrated: "CalibratedChoice") -> str:
    tuned = len(calibrated.provenance.tuning_hashes)
    sources = " and ".join(calibrated.readouts)
    learnt = f", combined as learnt on {tuned:,} other rows" if tuned else ""
    lines = [
        calibrated.guarantee,
        f"Score: {calibrated.score.name.upper()} on {sources} scores{learnt}.",
    ]
    if repeated := calibrated.provenance.repeated_rows:
        lines.append(f"{repeated:,} more rows repeat a question or unit, and each of those counts once.")
    return "\n".join(lines)
