"""Options that several commands share. Each has the name of the Python argument that it sets."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from llmconf import CalibratedChoice
    from llmconf.backends import Usage

RATE = click.FloatRange(0, 1, min_open=True, max_open=True)


class Options:
    """A decorator that adds a group of options, and takes their values back out of a command's arguments."""

    def __init__(self, *options: click.Option) -> None:
        self._options = options

    def __call__(self, command: click.Command) -> click.Command:
        command.params.extend(self._options)
        return command

    def given(self, arguments: dict[str, Any]) -> dict[str, Any]:
        names = (str(option.name) for option in self._options)
        return {name: arguments[name] for name in names if arguments[name] is not None}


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    if bad := [value for value in values if not all(value.partition("="))]:
        raise click.BadParameter(f"expected {parameter.metavar}, got {bad[0]!r}.")
    return dict(value.split("=", 1) for value in values) or None


def _names(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",")]


def _json_object(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    with suppress(ValueError):
        if value is None or isinstance(json.loads(value), dict):
            return value and json.loads(value)
    raise click.BadParameter('expected a JSON object, such as {"reasoning_effort": "low"}.')


def _option(*declarations: str, **settings: Any) -> click.Option:
    return click.Option(declarations, **settings)


task = click.argument("task", type=click.Choice(["choice"]), metavar="TASK")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

model = Options(
    _option("--model", metavar="SPEC", help="hf:NAME_OR_FOLDER or openai:NAME."),
    _option("--base-url", metavar="URL", help="An OpenAI-compatible server. Default: OPENAI_BASE_URL, or OpenAI."),
    _option("--api-key-env", metavar="NAME", help="The environment variable that holds this server's key."),
    _option("--concurrency", type=click.IntRange(1), help="The most API calls at once. Default: 8."),
    _option("--timeout", type=click.FloatRange(0, min_open=True), help="Seconds for one API call. Default: 300."),
    _option("--retries", type=click.IntRange(0), help="How often a failed API call is repeated. Default: 8."),
    _option("--extra-body", metavar="JSON", callback=_json_object, help="Further parameters for each API call."),
    _option("--dtype", metavar="NAME", help="float32, bfloat16 or float16. Default: float32, or on CUDA the model's."),
    _option("--device", metavar="NAME", help="cpu, cuda or mps. Default: the fastest there is."),
    _option("--revision", metavar="COMMIT", help="A revision of a hub model."),
    _option("--chat/--no-chat", default=None, help="Use the model's chat template, if it has one (the default)."),
    _option("--max-length", type=click.IntRange(1), help="A context limit in place of the model's own."),
    _option("--cache/--no-cache", default=None, help="Keep and reuse model calls (the default)."),
    _option("--max-calls", type=click.IntRange(0), help="Stop after so many calls (exit code 3). A rerun resumes."),
    _option("--dry-run", is_flag=True, default=None, help="Estimate the calls and tokens, and do nothing else."),
    _option(
        "--depends-on", multiple=True, metavar="KEY=VALUE", callback=_pairs,
        help="Something else that the scores depend on, for the fingerprint. May be repeated.",
    ),
)  # fmt: skip

prompt = Options(
    _option("--choices", metavar="FILE", help="One label list for all rows: text, JSON or CSV."),
    _option("--system", metavar="TEXT", help="A system prompt."),
    _option("--template", metavar="FILE", help="A Jinja template of your own."),
    _option("--few-shot", metavar="FILE", help="Labelled rows to show in every prompt."),
    _option(
        "--readouts", metavar="NAME,...", callback=_names,
        help="Which of letter, text and rotated, or which recorded prompts, to consider.",
    ),
    _option(
        "--scoring", type=click.Choice(["logprobs", "votes", "verbalised"]),
        help="How letters are scored. Default: logprobs where the model gives them, or else votes.",
    ),
    _option("--votes", type=click.IntRange(1), help="Draws for each question, when scoring by votes. Default: 10."),
    _option("--pools", is_flag=True, default=None, help="Options are retrieved: a truth outside them is a miss."),
    _option("--seed", type=click.IntRange(0), help="For the split, the option order and random draws. Default: 0."),
)  # fmt: skip

reading = Options(
    _option(
        "--column", "columns", multiple=True, metavar="FIELD=NAME", callback=_pairs,
        help="Read a field from a column of another name, as in question=text. May be repeated.",
    ),
    _option(
        "--answer-format", type=click.Choice(["letter", "text", "index0", "index1"]),
        help="How to read answers that could be read in two ways.",
    ),
    _option("--encoding", metavar="NAME", help="The data's text encoding. Default: UTF-8."),
)  # fmt: skip

method = Options(
    _option("--delta", type=RATE, help="Make the bound hold with probability 1 - delta, not just on average."),
    _option("--score", type=click.Choice(["lac", "aps", "raps", "saps"], False), help="Default: lac."),
    _option("--group-by", metavar="COLUMN", help="A threshold and a guarantee for each value of this column."),
    _option("--per-class", is_flag=True, default=None, help="The same for each label of --choices."),
    _option("--unit", metavar="COLUMN", help="Rows with one value here are split together and count once."),
    _option("--tune/--no-tune", default=None, help="Learn on 30% of the rows how to combine scores (the default)."),
    _option("--holdout", type=RATE, metavar="SHARE", help="Keep this share of the rows back, to evaluate on."),
)

level = Options(
    _option("--alpha", type=RATE, help="Use another level, from the stored scores."),
    _option("--delta", type=RATE, help="Use another delta, from the stored scores."),
)


def task_and_call(arguments: dict[str, Any], usage: "Usage") -> tuple[Any, dict[str, Any]]:
    """The task that the options describe, and the arguments that say how it reads and splits the data."""
    from llmconf import MultipleChoice

    settings = model.given(arguments) | prompt.given(arguments)
    call = reading.given(arguments) | {"seed": settings.pop("seed", 0)}
    return MultipleChoice(**settings, usage=usage), call


def input_files(arguments: dict[str, Any]) -> list[object]:
    return [arguments.get(name) for name in ("data", "calibration", "choices", "template", "few_shot")]


def load_calibration(arguments: dict[str, Any], usage: "Usage") -> "CalibratedChoice":
    from llmconf import CalibratedChoice, InputError, load
    from llmconf.storage.calibrations import read_calibration

    path = arguments["calibration"]
    if read_calibration(path)["task"] == "classification":
        raise InputError(f"{path} was calibrated on arrays. Use it from Python: llmconf.load(path).predict(probs).")
    loaded: CalibratedChoice = load(path, **model.given(arguments), usage=usage)
    return loaded.at(**other) if (other := level.given(arguments)) else loaded
