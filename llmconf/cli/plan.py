from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import show, show_json


@click.command("plan")
@click.option("--alpha", type=options.RATE, default=0.1, show_default=True, help="The miss rate to bound.")
@click.option("--n", type=click.IntRange(0, 10**12), help="The number of calibration rows.")
@click.option("--delta", type=options.RATE, help="Plan for a bound that holds with probability 1 - delta.")
@click.option(
    "--tolerance", type=options.RATE, default=0.02, show_default=True,
    help="Without --n: how near 1 - alpha the true coverage should be.",
)  # fmt: skip
@click.option("--confidence", type=options.RATE, default=0.9, show_default=True, help="How surely it should be.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Say what n labels give, or how many are needed."""
    from llmconf import core

    plan = core.plan(**arguments)
    if as_json:
        show_json(vars(plan))
    elif plan.n < plan.least_n:
        show(f"{plan.n:,} calibration rows are too few: every set would be full. {plan.least_n:,} are needed.")
    else:
        target, (low, high) = f"{100 * (1 - plan.alpha):g}%", plan.coverage_interval
        if plan.tolerance:
            show(
                f"{plan.n:,} calibration rows keep the true coverage within {100 * plan.tolerance:g} points of "
                f"{target} with probability {plan.confidence:g}. The fewest that give any rule: {plan.least_n:,}."
            )
        show(
            f"The threshold is the score of rank {plan.rank:,} of {plan.n:,}.\n"
            f"True coverage: mean {plan.coverage:.2%}, standard deviation {plan.coverage_sd:.2%}.\n"
            f"It lies between {low:.2%} and {high:.2%} with probability {plan.confidence:g}, "
            f"and below {target} with probability {plan.chance_below_target:.2g}."
        )
