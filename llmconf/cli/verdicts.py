"""What `evaluate` and `compare` share to be a check in continuous integration."""

from typing import TYPE_CHECKING

import click

from llmconf.cli.options import Options, option

if TYPE_CHECKING:
    from llmconf.report.summaries import CheckStatus

_EXIT_CODES = {"pass": 0, "fail": 6, "cannot_tell": 7}

checking = Options(
    option(
        "--check", is_flag=True, help="For CI: exit with code 6 if the check fails, or 7 if these rows cannot tell."
    ),
    option("--markdown", metavar="FILE", help="Also write the result as Markdown, for a pull request."),
)


def write_markdown(path: str, markdown: str) -> None:
    from llmconf.storage.files import replacing

    with replacing(path) as file:
        file.write(markdown)


def exit_with(status: "CheckStatus") -> None:
    raise click.exceptions.Exit(_EXIT_CODES[status])
