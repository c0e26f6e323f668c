"""Results go to stdout; progress, summaries and warnings to stderr."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from llmconf.terminal import printable

if TYPE_CHECKING:
    from llmconf.backends import Usage
    from llmconf.tasks.calibrated import AnyCalibrated

RESUMABLE = 3


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def show(text: object = "") -> None:
    click.echo(printable(str(text)))


def show_json(value: object) -> None:
    from llmconf.storage.documents import to_json

    click.echo(to_json(value, indent=2))


def show_result(result: object, fields: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        show_json(fields)
    else:
        show(result)


@contextmanager
def counting_calls(arguments: Mapping[str, object]) -> Iterator["Usage"]:
    """Says at the end what the model was asked, also after a failure. A dry run ends the command here."""
    from llmconf.backends import CallLimitError, DryRun, Usage

    usage = Usage()
    try:
        yield usage
        if arguments.get("dry_run"):
            raise DryRun(Usage())
    except DryRun as dry_run:
        show_result(dry_run, dry_run.to_dict(), bool(arguments.get("as_json")))
        raise click.exceptions.Exit from None
    except CallLimitError as limit:
        note(str(limit))
        raise click.exceptions.Exit(RESUMABLE) from None
    finally:
        if usage.calls or usage.cached or usage.retries:
            note(str(usage))


def describe(calibrated: "AnyCalibrated") -> str:
    tuned = len(calibrated.provenance.tuning_hashes)
    learnt = f" Before that, {tuned:,} other labelled rows were used to prepare it." if tuned else ""
    lines = [calibrated.guarantee, f"Method: {calibrated.method}.{learnt}"]
    if failed := sum(calibrated.provenance.failed_rows.values()):
        lines.append(f"The model failed on {failed:,} rows. Such a row is escalated.")
    return "\n".join(lines)
