from typing import TYPE_CHECKING, Any

import click

from llmconf.cli import options
from llmconf.cli.estimate import label_settings, labels, more_judges
from llmconf.cli.output import counting_calls, show_result
from llmconf.cli.verdicts import checking, exit_with, write_markdown

if TYPE_CHECKING:
    from llmconf.evals import PairedComparison

_MEASURES = ("quality", "automation", "size", "retention", "coverage")

later_model = options.Options(
    options.option("--after-model", metavar="SPEC", help="The model of AFTER, where it is not that of --model.")
)


@options.reading
@options.embedder
@options.later_tiers
@later_model
@options.model
@checking
@labels
@click.command("compare")
@click.argument("before")
@click.argument("after")
@more_judges
@click.option("--data", metavar="DATA", help="For calibrations: the labelled rows to run them on.")
@click.option("--after-data", metavar="DATA", help="The same rows for AFTER, where each has its own recorded scores.")
@click.option("--truth", metavar="COLUMN", help="The column of labels. Default: correct, if there is one.")
@click.option("--lower-is-better", is_flag=True, help="The labels count something bad, such as hallucinations.")
@click.option(
    "--measure", "measures", multiple=True, type=click.Choice(_MEASURES),
    help="What to compare. May be repeated. Default: what the rows have.",
)  # fmt: skip
@click.option(
    "--margin", type=click.FloatRange(0, min_open=True),
    help="The drop that you can live with, such as 0.02. The check passes if one that large is ruled out.",
)  # fmt: skip
@click.option(
    "--alpha", "error", type=options.RATE, default=0.05, show_default=True,
    help="The chance that two equal systems are called different.",
)  # fmt: skip
@options.as_json
def command(check: bool, markdown: str | None, **arguments: Any) -> None:
    """Tell whether a new prompt, model or calibration is better or worse.

    BEFORE and AFTER are the results of two systems on the same rows: with labels, or as `predict` wrote them. With
    --data they are two calibrations.
    """
    from llmconf.storage.files import check_output

    if markdown:
        check_output(markdown, [arguments[name] for name in ("before", "after", "data", "after_data")])
    found = _compare_calibrations(arguments) if arguments["data"] else _compare_rows(arguments)
    if markdown:
        write_markdown(markdown, found.markdown())
    show_result(found, found.to_dict(), arguments["as_json"])
    if check:
        exit_with(found.status)


def _compare_rows(arguments: options.Arguments) -> "PairedComparison":
    from llmconf.evals import compare

    for group in (options.model, later_model, options.later_tiers, options.embedder):
        group.refuse(arguments, "is for calibrations, which are compared with --data")
    return compare(arguments["before"], arguments["after"], **_settings(arguments))


def _compare_calibrations(arguments: options.Arguments) -> "PairedComparison":
    from llmconf.evals import compare

    later = {"calibration": arguments["after"], "model": arguments["after_model"] or arguments["model"]}
    with counting_calls(arguments) as usage:
        before = options.load_calibration(arguments | {"calibration": arguments["before"]}, usage)
        after = options.load_calibration(arguments | later, usage)
        return compare(before, after, **_settings(arguments))


def _settings(arguments: options.Arguments) -> options.Arguments:
    own = {name: arguments[name] for name in ("data", "after_data", "truth", "lower_is_better", "measures", "margin")}
    own |= label_settings(arguments, advice=" The rows for two calibrations are named with --data.")
    return own | {"alpha": arguments["error"]} | options.reading.given(arguments)
