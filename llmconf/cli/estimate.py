from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import show_result


def _scale(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple[float, float] | None:
    if value is None:
        return None
    try:
        low, high = map(float, value.split(","))
    except ValueError:
        raise click.BadParameter("expected the least and the greatest rating, such as 1,5.") from None
    return low, high


labels = options.Options(
    options.option(
        "--judge", "judges", multiple=True, metavar="COLUMN...",
        help="The column of a judge's verdicts or scores. There may be several.",
    ),
    options.option("--unit", metavar="COLUMN", help="Rows that share a value here, such as a chat, count once."),
    options.option(
        "--scale", metavar="LOW,HIGH", callback=_scale,
        help="The least and the greatest possible rating. Default: told from the labels.",
    ),
    options.option(
        "--positive", multiple=True, metavar="LABEL",
        help="Where the labels are names: one that counts as a pass. May be repeated.",
    ),
)  # fmt: skip

# So that `--judge a b` names two judges: click gives an option one value, and the rest to this.
more_judges = click.argument("more_judges", nargs=-1, metavar="")

_OF_ANY_TABLE = ("columns", "encoding", "sheet", "header")
reading = options.Options(*(each for each in options.reading.options if each.name in _OF_ANY_TABLE))


def label_settings(arguments: options.Arguments, advice: str = "") -> options.Arguments:
    """The values of `labels`. Judges may be given with an option each, after one option, or with commas.

    `advice` is for an argument that is left over.
    """
    settings = labels.given(arguments)
    if (more := arguments["more_judges"]) and not settings["judges"]:
        raise click.UsageError(f"Got unexpected extra argument ({more[0]}).{advice}")
    return settings | {"judges": [name for given in (*settings["judges"], *more) for name in given.split(",")]}


@reading
@labels
@click.command("estimate")
@click.argument("data")
@more_judges
@click.option(
    "--truth", metavar="COLUMN", required=True, help="The column of labels, filled in for a random sample of the rows."
)
@click.option(
    "--alpha",
    type=options.RATE,
    default=0.05,
    show_default=True,
    help="The chance that the interval misses the true value.",
)
@click.option("--by", metavar="COLUMN", help="Also give an estimate for each value of this column.")
@click.option("--exact", is_flag=True, help="Give an interval that is proved for any number of labels. It is wider.")
@options.as_json
def command(data: str, truth: str, alpha: float, by: str | None, exact: bool, **arguments: Any) -> None:
    """Estimate a pass rate or a mean rating, from a judge and a few labels.

    DATA has a judge's score on every row, and a person's label on a random sample, which `llmconf label` draws. The
    labels take out the judge's bias.
    """
    from llmconf.evals import estimate

    settings = label_settings(arguments) | reading.given(arguments)
    found = estimate(data, truth, alpha=alpha, by=by, exact=exact, **settings)
    show_result(found, found.to_dict(), arguments["as_json"])
