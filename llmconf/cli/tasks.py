"""The tasks of `score`, `calibrate` and `sweep`, each with the options that are its own."""

import inspect
from collections.abc import Callable, Iterable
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
    shared: tuple[Options, ...]  # groups of settings that other tasks have too

    def build(self, arguments: dict[str, Any], usage: "Usage") -> tuple[Any, dict[str, Any]]:
        """The task that the options describe, and the arguments of the call to it."""
        settings = _given((options.prompt, options.few_shot, options.depends_on, self.settings), arguments)
        if options.model in self.shared:
            settings |= options.model_settings(arguments, usage)
        return self._task(settings, arguments), _given(
            (options.reading, options.seed, options.method, self.method), arguments
        )

    def _task(self, settings: dict[str, Any], arguments: dict[str, Any]) -> Any:
        return getattr(llmconf, self.class_name)(**settings)


class EscalationOptions(TaskOptions):
    def _task(self, settings: dict[str, Any], arguments: dict[str, Any]) -> Any:
        from llmconf.backends.specs import shared

        inner, other = (SAMPLING, CHOICE) if settings.pop("over", None) == "sampling" else (CHOICE, SAMPLING)
        if misplaced := other.settings.given(arguments) | (options.judge.given(arguments) if inner is CHOICE else {}):
            raise click.UsageError(f"--{min(misplaced).replace('_', '-')} needs --over {other.name}.")
        costs, names, later = (settings.pop(name, None) for name in ("costs", "tiers", "then"))
        settings |= inner.settings.given(arguments)
        then_options = settings.pop("then_options", {})
        if names or (inner is CHOICE and settings.keys() <= {"usage", "dry_run", "cache"} and not later):
            return llmconf.Escalation(names, costs=costs)
        # Later tiers share the prompt, and not the first one's address, key or precision.
        kept = {name: value for name, value in settings.items() if name not in options.model.given(arguments)}
        kept |= shared(settings, "depends_on") | then_options
        tasks = [inner._task(each, arguments) for each in (settings, *(kept | {"model": spec} for spec in later or ()))]
        return llmconf.Escalation(tasks, costs=costs)


def _given(groups: Iterable[Options], arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for group in groups for name, value in group.given(arguments).items()}


def _stop_strings(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [value.replace("\\n", "\n") for value in values] or None


CHOICE = TaskOptions(
    "choice", "MultipleChoice", "Multiple choice and classification: sets of options.",
    Options(
        option("--choices", metavar="FILE", help="One label list for all rows: text, JSON or CSV."),
        option("--tools", metavar="FILE", help="In its place, a JSON list of OpenAI tool schemas to choose among."),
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
    (options.prompt, options.few_shot, options.model),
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
    (options.judge, options.prompt, options.few_shot, options.model),
)  # fmt: skip

CLAIMS = TaskOptions(
    "claims", "ClaimFilter", "Long answers: remove the doubtful claims.",
    Options(
        option(
            "--scorers", metavar="NAME,...", callback=comma_separated,
            help="Any of p_true, verbalised, likelihood, consistency and entailment, or which recorded scores to use.",
        ),
        option("--decomposer", type=click.Choice(["sentences", "atomic"]), help="Default: sentences."),
        option("--nli", metavar="MODEL", help="For entailment. Default: cross-encoder/nli-deberta-v3-xsmall."),
        option("--resamples", type=click.IntRange(1), help="The other answers that consistency draws. Default: 5."),
        option("--max-tokens", type=click.IntRange(1), help="Of an answer that the model writes. Default: 256."),
        option("--temperature", type=click.FloatRange(0), help="Of an answer that the model writes. Default: 0."),
    ),
    Options(
        option(
            "--promise", type=click.Choice(["none-false", "few-false", "false-share"]),
            help="What alpha bounds: any false claim (the default), more than --max-false, or their expected share.",
        ),
        option("--max-false", type=click.IntRange(0), help="How many false claims an answer may keep."),
    ),
    (options.prompt, options.model),
)  # fmt: skip

REGRESSION = TaskOptions(
    "regression", "Regression", "Recorded forecasts: intervals.",
    Options(),
    Options(
        option(
            "--score",
            type=click.Choice(["absolute", "signed", "normalised", "cqr", "pearson", "deviance", "anscombe"]),
            help="Default: cqr for rows with lower and upper, normalised with a scale, or else absolute.",
        ),
        option("--power", type=float, help="The Tweedie power, for the last three scores."),
        option("--lower-share", type=click.FloatRange(0, 1), help="Bound each tail, with this share of alpha below."),
    ),
    (options.depends_on,),
)  # fmt: skip

ESCALATION = EscalationOptions(
    "escalation", "Escalation", "Answer or escalate, with a bound on the errors among automatic answers.",
    Options(
        option("--over", type=click.Choice(["choice", "sampling"]), help="What the model does. Default: choice."),
        option("--tiers", metavar="NAME,...", callback=comma_separated, help="A cascade of recorded scores, by name."),
        option(
            "--costs", metavar="COST,...", callback=comma_separated,
            help="Of each tier of a cascade, then of a person, by default three times the dearest tier's.",
        ),
    ),
    Options(
        option(
            "--tries", type=click.IntRange(1),
            help="How often in all you may calibrate as the labels grow. Each spends a share of delta. Default: 1.",
        ),
    ),
    (options.later_tiers, CHOICE.settings, SAMPLING.settings, *SAMPLING.shared),
)  # fmt: skip


def for_each_task(*own: Callable[[Any], Any], calibrates: bool = True) -> Callable[[Callable[..., None]], click.Group]:
    """Make a command of `function(task, **arguments)`, with a subcommand for each task."""

    def decorate(function: Callable[..., None]) -> click.Group:
        name, description = function.__module__.rpartition(".")[2], inspect.getdoc(function)
        hint = f"`llmconf {name} TASK --help` lists the options."
        group = click.Group(name, help=description, epilog=hint, options_metavar="", subcommand_metavar="TASK DATA ...")
        for task in (CHOICE, SAMPLING, CLAIMS, ESCALATION, *[REGRESSION] * calibrates):
            command = click.Command(
                task.name,
                callback=partial(function, task),
                params=[click.Argument(["data"])],
                help=description,
                short_help=task.summary,
            )
            calibration = (task.method, options.method) if calibrates else ()
            scoring = (task.settings, *task.shared, options.seed, options.reading)
            for add in (*own, *calibration, *scoring):
                add(command)
            group.add_command(command)
        return group

    return decorate
