from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.demos import DEMOS
from llmconf.cli.output import counting_calls, describe, note, show

_NEW_ROWS = 30


@options.model
@click.command("demo")
@click.argument("task", type=click.Choice(list(DEMOS)), default="choice")
@click.option(
    "--alpha",
    type=options.RATE,
    help="The share of errors that you accept. Default: one that the demo's model can reach.",
)
@click.option("--rows", type=click.IntRange(50), help="Use only this many labelled rows.")
def command(task: str, alpha: float | None, rows: int | None, **arguments: Any) -> None:
    """Calibrate a small real model, and show it at work.

    Unless --model names another, it downloads SmolLM2-135M-Instruct (270 MB). The sampling demo takes the 360M model
    (720 MB) instead, and the escalation demo all-MiniLM-L6-v2 (90 MB). The claims demo adds a model that checks
    claims (280 MB). The extraction demo takes a few minutes on a CPU.
    """
    from llmconf.data.tables import read_table

    demo = DEMOS[task]
    examples = read_table(demo.eval_set).rows
    new = examples[:_NEW_ROWS]
    labelled = examples[_NEW_ROWS:][:rows]
    with counting_calls(arguments) as usage:
        settings: options.Arguments = {"model": demo.model, "cache": True} | options.model_settings(arguments, usage)
        note(f"Calibrating {settings['model']} on {len(labelled):,} rows of {demo.eval_set}.")
        calibrated = demo.calibrate(labelled, alpha or demo.alpha, settings)
        show(f"\n{describe(calibrated)}\n\nHeld out:\n{calibrated.holdout}")
        show(f"These rows were not used to calibrate. {demo.figures}")
        demo.show(calibrated, new)
