import os
from typing import TYPE_CHECKING, Any

import click

from llmconf.cli import options
from llmconf.cli.options import Arguments, Options, option
from llmconf.cli.output import counting_calls, note

if TYPE_CHECKING:
    from llmconf.server import Access

# A server has no end to estimate, and nothing to resume.
_MODEL = Options(
    *(each for each in options.model.options if each.name not in ("dry_run", "max_calls", "cache")),
    option("--cache/--no-cache", default=None, help="Keep and reuse model calls. By default a server keeps none."),
)

listening = Options(
    option("--port", type=click.IntRange(0, 65535), help="The port. Default: 8000. With 0, any free port."),
    option("--host", metavar="ADDRESS", help="Default: 127.0.0.1. One that others can reach needs LLMCONF_TOKEN."),
    option(
        "--allow-host", "allowed_hosts", multiple=True, metavar="NAME", callback=lambda _, __, names: names or None,
        help="A name by which the server is reached, such as a proxy's. May be repeated.",
    ),
)  # fmt: skip


def access_for(arguments: Arguments) -> "Access":
    """Check the options of `listening`. The token is in the environment, since others can read a command line."""
    from llmconf.server import TOKEN_VARIABLE, Access

    return Access(**listening.given(arguments), token=os.environ.get(TOKEN_VARIABLE) or None)


@options.embedder
@options.later_tiers
@_MODEL
@options.judge
@options.level
@listening
@click.command("serve")
@click.argument("calibration")
@click.option("--queue", metavar="FILE", help="The review queue for escalations and audits. It is made if it is new.")
@click.option("--log", metavar="FILE", help="A JSON Lines file that gets every decision and outcome.")
@click.option(
    "--audit",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The share of all rows that is picked at random for review. Default: 0.02.",
)
@click.option(
    "--deadline",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Escalate a row that takes longer, or with 0, never. Default: 10, if a model is called.",
)
@click.option("--choices", metavar="FILE", help="For recorded confidences: the labels that reviewers choose from.")
@click.option("--min-retention", type=click.FloatRange(0, 1), help="For claims: escalate if a smaller share is kept.")
@click.option("--max-width", type=click.FloatRange(0), help="For regression: escalate a wider interval.")
@click.option("--max-body", type=click.IntRange(1), metavar="BYTES", help="The largest request. Default: 4 MiB.")
def command(queue: str | None, log: str | None, audit: float | None, choices: str | None, **arguments: Any) -> None:
    """Serve a calibration over HTTP, with a page for reviewers.

    POST /v1/route answers or escalates a row, / shows how the calibration is doing, and /review is for reviewers.
    When the file CALIBRATION changes, the new one is taken up without a restart.
    """
    access = access_for(arguments)

    from llmconf import ReviewQueue
    from llmconf.server import create_app, run
    from llmconf.storage.calibrations import read_calibration
    from llmconf.tasks.choice.label_lists import read_labels

    if queue is None and audit is not None:
        raise click.UsageError("--audit is for --queue.")
    settings = {name: arguments[name] for name in ("min_retention", "max_width", "max_body", "deadline")}
    settings = {name: value for name, value in settings.items() if value is not None}
    if settings.get("deadline") == 0:
        settings["deadline"] = None
    if choices:
        settings["choices"] = [label for label, _ in read_labels(choices)]
    with counting_calls(arguments) as usage:
        if queue:
            read_calibration(arguments["calibration"])  # so that a slip in its name leaves no new queue behind
            settings["queue"] = ReviewQueue(queue) if audit is None else ReviewQueue(queue, audit)
        app = create_app(
            arguments["calibration"],
            log=log,
            access=access,
            load=lambda path: options.load_calibration(arguments | {"calibration": path}, usage),
            **settings,
        )
        run(app)
    note("Stopped.")
