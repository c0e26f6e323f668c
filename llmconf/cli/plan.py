from typing import Any

import click
from click.core import ParameterSource

from llmconf.cli import options
from llmconf.cli.output import counting_calls, show, show_json, show_result

_OF_A_PLAN = ("bound", "tolerance")


def _budgets(context: click.Context, parameter: click.Parameter, value: str) -> list[int]:
    parts = [part.strip() for part in value.split(",")]
    if not all(part.isdecimal() and int(part) and not part.startswith("0") for part in parts):
        raise click.BadParameter(f"expected whole numbers from 1, as in 200,500,1000; got {value!r}.")
    return list(map(int, parts))


@click.command("escalation")
@click.argument("data")
@click.option(
    "--budget", metavar="N,...", default="200,500,1000", show_default=True, callback=_budgets,
    help="The numbers of labels to compare.",
)  # fmt: skip
@click.option("--alpha", type=options.RATE, default=0.1, show_default=True, help=options.ALPHA_HELP)
@click.option(
    "--delta", type=options.RATE, help="The chance that an unlucky sample of labels breaks the promise. Default: 0.1."
)
@click.option(
    "--pilot",
    metavar="FILE",
    help="Labelled rows that show how often the model is wrong. Default: those of DATA that have a label.",
)
@click.option(
    "--unit", metavar="COLUMN", help="Count related rows once: those that share a value here, such as a user."
)
@options.as_json
def _escalation(data: str, budget: list[int], alpha: float, pilot: str | None, **arguments: Any) -> None:
    """Forecast how much a gate would automate with a budget of labels.

    DATA is your traffic. If it has no recorded scores, --model scores up to 500 of its rows. About 100 labelled rows
    are enough to show how often the model is wrong.
    """
    from llmconf import Escalation
    from llmconf.cli.task_options import task_options

    with counting_calls(arguments) as usage:
        task, call = task_options("escalation").build(arguments, usage)
        assert isinstance(task, Escalation)
        plan = task.plan(data, budget, alpha, pilot=pilot, **call)
    show_result(plan, plan.to_dict(), arguments["as_json"])


class _Plans(click.Group):
    """Plans sets by itself, and a gate by a subcommand, whose options are loaded only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["escalation"]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Tasks"):
            formatter.write_dl([("escalation", _escalation.get_short_help_str(100))])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name != "escalation":
            return None
        from llmconf.cli.task_options import task_options

        task = task_options("escalation")
        params = [*_escalation.params, *(each for each in task.method.options if each.name in _OF_A_PLAN)]
        plan = click.Command(cmd_name, callback=_escalation.callback, params=params, help=_escalation.help)
        for add in (task.settings, *task.shared, options.seed, options.reading):
            add(plan)
        return plan


@click.group("plan", cls=_Plans, invoke_without_command=True, subcommand_metavar="[escalation DATA ...]")
@click.option("--alpha", type=options.RATE, default=0.1, show_default=True, help=options.ALPHA_HELP)
@click.option(
    "--n", type=click.IntRange(0, 10**12), help="The number of labelled rows. Default: work out how many are needed."
)
@click.option(
    "--delta", type=options.RATE, help="Plan for a promise that an unlucky sample breaks with at most this chance."
)
@click.option(
    "--tolerance", type=options.RATE, default=0.02, show_default=True,
    help="Without --n: how near to 1 - alpha your calibration's coverage should come.",
)  # fmt: skip
@click.option(
    "--confidence", type=options.RATE, default=0.9, show_default=True, help="How sure you want to be of that."
)
@options.as_json
@click.pass_context
def command(context: click.Context, /, as_json: bool, **arguments: Any) -> None:
    """Say how many labelled rows are needed, or what --n of them give.

    Coverage is the share of new rows whose set or interval holds the right answer. It varies with the luck of which
    rows were labelled, and varies less with more of them. For a gate, use `llmconf plan escalation`.
    """
    if context.invoked_subcommand:
        if any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in context.params):
            raise click.UsageError("The options of a gate's plan come after `escalation DATA`.")
        return
    from llmconf import core

    plan = core.plan(**arguments)
    if as_json:
        show_json(vars(plan))
    elif plan.n < plan.least_n:
        show(f"{plan.n:,} labelled rows are too few: every set would hold every answer. {plan.least_n:,} are needed.")
    else:
        target, (low, high) = f"{100 * (1 - plan.alpha):g}%", plan.coverage_interval
        sure = f"{100 * plan.confidence:g}%"
        if plan.tolerance:
            show(
                f"Label {plan.n:,} rows to be {sure} sure of coming within {100 * plan.tolerance:g} points of {target} "
                f"coverage. The fewest that work at all are {plan.least_n:,}."
            )
        show(
            f"With {plan.n:,} labelled rows, the set holds the right answer for {plan.coverage:.2%} of new rows on "
            f"average (standard deviation {plan.coverage_sd:.2%}).\n"
            f"Of all calibrations, {sure} are between {low:.2%} and {high:.2%}, and {plan.chance_below_target:.1%} are "
            f"below {target}.\n"
            f"The threshold is score number {plan.rank:,} of the {plan.n:,}, counted from the best."
        )
