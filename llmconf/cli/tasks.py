"""The tasks of `score`, `calibrate` and `sweep`, each with the options that are its own."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import llmconf
from llmconf.cli import options
from llmconf.cli.options import RATE, Options, comma_separated, option

if TYPE_CHECKING:
    from llmconf.backends import Usage


@dataclass(frozen=True)
class TaskOptions:
    """`settings` are arguments of the class, and `method` of its `calibrate`."""

    name: str
    class_name: str
    summary: str
    settings: Options
    method: Options
    helpers: Options

    def build(self, arguments: dict[str, Any], usage: "Usage") -> tuple[Any, dict[str, Any]]:
        """The task that the options describe, and the arguments of the call to it."""
        settings = options.prompt.given(arguments) | self.settings.given(arguments)
        task = getattr(llmconf, self.class_name)(**settings, **options.model_settings(arguments, usage))
        groups = (options.reading, options.seed, options.method, self.method)
        return task, {name: value for group in groups for name, value in group.given(arguments).items()}


def _stop_strings(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [value.replace("\\n", "\n") for value in values] or None


CHOICE = TaskOptions(
    "choice", "MultipleChoice", "Multiple choice and classification: sets of options.",
    Options(
        option("--choices", metavar="FILE", help="One label list for all rows: text, JSON or CSV."),
        option("--pools", is_flag=True, default=None, help="Options are retrieved: a truth outside them is a miss."),
        option(
            "--readouts", metavar="NAME,...", callback=comma_separated,
            help="Which of letter, text and rotated, or which recorded prompts, to consider.",
        ),
        option(
            "--scoring", type=click.Choice(["logprobs", "votes", "verbalised"]),
            help="How letters are scored. Default: logprobs where the model gives them, or else votes.",
        ),
        option("--votes", type=click.IntRange(1), help="Draws for each question, when scoring by votes. Default: 10."),
    ),
    Options(
        option("--score", type=click.Choice(["lac", "aps", "raps", "saps"], False), help="Default: lac."),
        option("--per-class", is_flag=True, default=None, help="A threshold and a guarantee for each of --choices."),
        option("--tune/--no-tune", default=None, help="Learn on 30% of the rows how to combine scores (the default)."),
    ),
    Options(),
)  # fmt: skip

SAMPLING = TaskOptions(
    "sampling", "Sampling", "Open-ended questions: sets of sampled answers.",
    Options(
        option("--max-samples", type=click.IntRange(1), help="The most draws for a question. Default: 20."),
        option("--admit", metavar="RULE", help="match (the default), number, f1:LEAST, rouge_l:LEAST or judge."),
        option("--equivalence", metavar="RULE", help="text (the default), final_answer, nli or nli:MODEL."),
        option("--max-tokens", type=click.IntRange(1), help="Of one draw. Default: 32, or with --template 256."),
        option("--temperature", type=click.FloatRange(0), help="Default: 1."),
        option(
            "--stop", multiple=True, metavar="TEXT", callback=_stop_strings,
            help="Ends a draw; may be repeated, or '' for none. Default: \\n, or with --template none.",
        ),
    ),
    Options(
        option("--prefer", type=click.Choice(["small-sets", "few-draws"]), help="Default: small-sets."),
        option("--abstain", is_flag=True, default=None, help="Escalate unsure questions, and cover the others."),
        option(
            "--method", type=click.Choice(["frequency", "few_draws", "fixed_count", "clm"]),
            help="A method by name, in place of --prefer.",
        ),
        option("--set-score", type=click.Choice(["count", "max", "sum"]), help="What clm stops on. Default: the best."),
        option("--sentence-alpha", type=RATE, help="Also select confident sentences, at this level."),
        option("--sentence-admit", metavar="RULE", help="As --admit, for sentences. Default: rouge_l:0.4."),
    ),
    options.judge,
)  # fmt: skip


def for_each_task(*own: Callable[[Any], Any], calibrates: bool = True) -> Callable[[Callable[..., None]], click.Group]:
    """Make a command of `function(task, **arguments)`, with a subcommand for each task."""

    def decorate(function: Callable[..., None]) -> click.Group:
        name, description = function.__module__.rpartition(".")[2], inspect.getdoc(function)
        hint = f"`llmconf {name} TASK --help` lists the options."
        group = click.Group(name, help=description, epilog=hint, options_metavar="", subcommand_metavar="TASK DATA ...")
        for task in (CHOICE, SAMPLING):
            command = click.Command(
                task.name,
                callback=partial(function, task),
                params=[click.Argument(["data"])],
                help=description,
                short_help=task.summary,
            )
            calibration = (task.method, options.method) if calibrates else ()
            scoring = (task.settings, task.helpers, options.prompt, options.seed, options.model, options.reading)
            for add in (*own, *calibration, *scoring):
                add(command)
            group.add_command(command)
        return group

    return decorate
