import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from llmconf.cli import options
from llmconf.cli.options import RATE, Options, comma_separated, option
from llmconf.cli.output import note, show, show_json, show_result
from llmconf.terminal import abridged, text_table

if TYPE_CHECKING:
    from llmconf.online.settings import Method

_METHOD = click.Choice(["adaptive", "aci", "tracker"])
_TITLES = {"working_level": "working alpha", "raw_quantile": "threshold", "raw_width": "uncapped width"}
_settings = Options(
    option("--alpha", type=RATE, help="The share of errors that you accept, over time. Default: 0.1."),
    option(
        "--window",
        metavar="COUNT|90d",
        help="How many recent outcomes set the width, or how old they may be. Default: 365.",
    ),
    option(
        "--by",
        metavar="COLUMN,...",
        callback=comma_separated,
        help="Calibrate each value of these columns apart, as each horizon is.",
    ),
    option("--bounds", type=(float, float), metavar="LOW HIGH", help="The outcome's known range; inf for an open end."),
    option("--max-width", type=float, help="Cap the intervals' width. A capped interval has no guarantee."),
    option(
        "--isotonic",
        is_flag=True,
        default=None,
        help="Correct the forecasts' bias by a curve that is fitted to the history's first half.",
    ),
)


@click.group("online")
def command() -> None:
    """Keep intervals or option sets calibrated as data drifts.

    Rows have prediction and y, or probs and answer, and optionally id, time and horizon.
    """


@options.reading
@_settings
@command.command("backtest")
@click.argument("data")
@click.option(
    "--method", "methods", type=_METHOD, multiple=True, help="A method to try. May be repeated. Default: all."
)
@click.option(
    "--step",
    "steps",
    type=RATE,
    multiple=True,
    help="A step size to try. May be repeated. Default: two for each method.",
)
@click.option(
    "--warm-up",
    type=click.IntRange(0),
    help="The first rows of each series, which are not scored. Default: a fifth, up to 365.",
)
@options.as_json
def backtest(data: str, methods: list["Method"], steps: list[float], warm_up: int | None, **arguments: Any) -> None:
    """Compare methods and step sizes on a history."""
    import llmconf

    given = _settings.given(arguments) | options.reading.given(arguments)
    result = llmconf.backtest(data, methods=methods, steps=steps, warm_up=warm_up, **given)
    show_result(result, result.to_dict(), arguments["as_json"])


@options.reading
@_settings
@command.command("init")
@click.argument("state")
@click.argument("history", required=False)
@click.option("--method", type=_METHOD, default="adaptive", show_default=True, help="How it adapts to drift.")
@click.option("--step", type=RATE, help="How fast it adapts. Default: 0.005, or for the tracker 0.2.")
def init(state: str, history: str | None, method: "Method", step: float | None, **arguments: Any) -> None:
    """Make the file STATE, warmed up on HISTORY."""
    from llmconf import Online, OnlineFile

    online = Online(method=method, step=step, **_settings.given(arguments))
    if history:
        online.warm_up(history, **options.reading.given(arguments))
    elif arguments["isotonic"]:
        raise click.UsageError("--isotonic needs a HISTORY.")
    else:
        options.reading.refuse(arguments, "needs a HISTORY")
    _show_status(OnlineFile.create(state, online).status())


@options.reading
@command.command("predict")
@click.argument("state")
@click.argument("data")
@click.option(
    "-o", "--output", metavar="FILE", help="Write here instead of to stdout, in the format that the name says."
)
def predict(state: str, data: str, output: str | None, **arguments: Any) -> None:
    """Issue an interval or a set for each row of DATA, and remember it."""
    from llmconf import OnlineFile
    from llmconf.data.outputs import check_rows_output, write_rows
    from llmconf.storage.documents import json_lines

    if output:
        check_rows_output(output, [state, f"{state}.backup", data])
    rows = [issued.to_dict() for issued in OnlineFile(state).predict_many(data, **options.reading.given(arguments))]
    if output:
        write_rows(output, rows)
    else:
        sys.stdout.writelines(json_lines(rows))


@options.reading
@command.command("update")
@click.argument("state")
@click.argument("outcomes")
@options.as_json
def update(state: str, outcomes: str, as_json: bool, **arguments: Any) -> None:
    """Learn from the true OUTCOMES of earlier predictions. Running it twice changes nothing."""
    from llmconf import OnlineFile

    counts = OnlineFile(state).update_many(outcomes, **options.reading.given(arguments))
    if as_json:
        show_json(dict(counts))
    else:
        tallies = [f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items()]
        note(f"Outcomes: {', '.join(tallies)}.")


@command.command("status")
@click.argument("state")
@options.as_json
def status(state: str, as_json: bool) -> None:
    """Show the coverage so far, the present width, and when it last learnt."""
    from llmconf import OnlineFile

    current = OnlineFile(state).status()
    if as_json:
        show_json(dict(current))
    else:
        _show_status(current)


def _show_status(status: Mapping[str, Any]) -> None:
    columns = {"working_level": ".4f", "raw_quantile": ".4g", "n": ",", "coverage": ".1%", "raw_width": ".4g"}
    if status["max_width"]:
        columns |= {"published_width": ".4g", "published_coverage": ".1%"}
    columns |= {"step": ".3g", "pending": ",", "warming_up": ""}
    rows = [
        [name or "all", *("-" if state[key] is None else format(state[key], form) for key, form in columns.items())]
        for name, state in status["states"].items()
    ]
    show(f"{status['guarantee']}\nMethod: {status['method']}. Last outcome learnt: {status['updated'] or 'none yet'}.")
    if rows:
        coverages = [(state["coverage"] is None, state["coverage"] or 0.0) for state in status["states"].values()]
        rows = abridged(rows, coverages, "least covered")
        show("\n" + text_table(["series", *(_TITLES.get(name, name.replace("_", " ")) for name in columns)], rows))
