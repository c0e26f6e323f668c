"""Options that several commands share. Each has the name of the Python argument that it sets."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from llmconf import RayEngine
    from llmconf.backends import Usage
    from llmconf.tasks.calibrated import AnyCalibrated

Arguments = dict[str, Any]  # the values of options, by name
Kind = TypeVar("Kind")
RATE = click.FloatRange(0, 1, min_open=True, max_open=True)


class Options:
    """A decorator that adds a group of options, and takes their values back out of a command's arguments."""

    def __init__(self, *options: click.Option) -> None:
        self.options = options

    def __call__(self, command: click.Command) -> click.Command:
        command.params.extend(self.options)
        return command

    def given(self, arguments: Arguments) -> Arguments:
        names = (str(option.name) for option in self.options)
        return {name: arguments[name] for name in names if arguments.get(name) is not None}

    def refuse(self, arguments: Arguments, why: str) -> None:
        """Stop if any of the options was given, where it would be ignored."""
        for option in self.options:
            if arguments.get(str(option.name)) is not None:
                raise click.UsageError(f"{option.opts[0]} {why}.")


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    if bad := [value for value in values if not all(value.partition("="))]:
        raise click.BadParameter(f"expected {parameter.metavar}, got {bad[0]!r}.")
    return dict(value.split("=", 1) for value in values) or None


def _if_any(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return list(values) or None


def comma_separated(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",")]


def _json_object(context: click.Context, parameter: click.Parameter, value: str | None) -> object:
    with suppress(ValueError):
        if value is None or isinstance(json.loads(value), dict):
            return value and json.loads(value)
    raise click.BadParameter('expected a JSON object, such as {"reasoning_effort": "low"}.')


def option(*declarations: str, **settings: Any) -> click.Option:
    return click.Option(declarations, **settings)


ALPHA_HELP = "The share of errors that you accept."

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

depends_on = Options(
    option(
        "--depends-on", multiple=True, metavar="KEY=VALUE", callback=_pairs,
        help="Something else that the scores depend on, such as corpus=v7. A change is refused. May be repeated.",
    ),
)  # fmt: skip

model = Options(
    option("--model", metavar="SPEC", help="hf:NAME_OR_FOLDER, openai:NAME, embed:NAME or py:MODULE:FUNCTION."),
    option("--base-url", metavar="URL", help="An OpenAI-compatible server. Default: OPENAI_BASE_URL, or OpenAI."),
    option("--api-key-env", metavar="NAME", help="The environment variable that holds this server's key."),
    option("--concurrency", type=click.IntRange(1), help="The most calls at once to an API or a pipeline. Default: 8."),
    option("--timeout", type=click.FloatRange(0, min_open=True), help="The seconds for a call. Default: 300 for APIs."),
    option("--retries", type=click.IntRange(0), help="How often a failed API call is repeated. Default: 8."),
    option("--extra-body", metavar="JSON", callback=_json_object, help="Further parameters for each API call."),
    option("--dtype", metavar="NAME", help="float32, bfloat16 or float16. Default: float32, or on CUDA the model's."),
    option("--device", metavar="NAME", help="cpu, cuda or mps. Default: the fastest there is."),
    option("--revision", metavar="COMMIT", help="The revision of a Hugging Face model."),
    option("--chat/--no-chat", default=None, help="Use the model's chat template, if it has one (the default)."),
    option("--max-length", type=click.IntRange(1), help="A limit on tokens, in place of the model's own."),
    option("--cache/--no-cache", default=None, help="Keep and reuse model calls (the default)."),
    option("--max-calls", type=click.IntRange(0), help="Stop after so many calls (exit code 3). A rerun resumes."),
    option("--dry-run", is_flag=True, default=None, help="Estimate the calls and tokens, and do nothing else."),
    *depends_on.options,
)  # fmt: skip

seed = Options(option("--seed", type=click.IntRange(0), help="The seed of all random choices. Default: 0."))

judge = Options(
    option("--judge", metavar="SPEC", help="The model that judges sampled answers, if not the one that gives them."),
    option("--judge-base-url", metavar="URL", help="The judge's server."),
    option("--judge-api-key-env", metavar="NAME", help="The environment variable that holds the judge's key."),
)

embedder = Options(
    option("--embedder", metavar="SPEC", help="An embedding model, embed:NAME, to use beside the language model."),
    option("--embedder-base-url", metavar="URL", help="The embedder's server."),
    option("--embedder-api-key-env", metavar="NAME", help="The environment variable that holds the embedder's key."),
)

later_tiers = Options(
    option(
        "--then",
        multiple=True,
        metavar="SPEC",
        callback=_if_any,
        help="A further model, which is asked about the rows that the earlier ones pass on. May be repeated.",
    ),
    option("--then-base-url", metavar="URL", help="The server of the --then models."),
    option("--then-api-key-env", metavar="NAME", help="The environment variable that holds that server's key."),
)

engine = Options(
    option(
        "--engine",
        type=click.Choice(["local", "ray"]),
        help="Where to run. With ray, -o names a new folder for the results.",
    ),
    option("--workers", type=click.IntRange(1), help="Ray workers, each with a model of its own. Default: 2."),
    option("--gpus-per-worker", type=click.FloatRange(0), help="The GPUs for each Ray worker. Default: 0."),
    option("--shard-rows", type=click.IntRange(1), help="The rows that a worker takes at a time. Default: 1,024."),
)

batch = click.option(
    "--batch",
    is_flag=True,
    help="For a gate: decide the rows as one batch. That answers more, but alpha holds only on average.",
)

reading = Options(
    option(
        "--column", "columns", multiple=True, metavar="FIELD=NAME", callback=_pairs,
        help="Read a field from a column of another name, as in question=text. May be repeated.",
    ),
    option(
        "--answer-format", type=click.Choice(["letter", "text", "index0", "index1"]),
        help="Whether an answer is an option's letter, its text, or its position from 0 or 1. Default: detected.",
    ),
    option("--encoding", metavar="NAME", help="The data's text encoding. Default: by its byte-order mark, or UTF-8."),
    option("--sheet", metavar="NAME", help="The sheet to read, of a workbook that has several."),
    option(
        "--header", metavar="NAME,...", callback=comma_separated,
        help="The columns of a file that has no header, as in question,A,B,C,D,answer.",
    ),
    option("--alias-separator", metavar="TEXT", help="What separates several right answers in one cell, such as ';'."),
    option("--time-format", metavar="FORMAT", help="How times are written: like %d/%m/%Y, or excel, unix or unix_ms."),
)  # fmt: skip

method = Options(
    option(
        "--delta",
        type=RATE,
        help="The chance that an unlucky sample of labels breaks the promise. Without it, a gate takes 0.1, and most "
        "other guarantees hold on average.",
    ),
    option("--group-by", metavar="COLUMN", help="Give each value of this column a guarantee of its own."),
    option("--unit", metavar="COLUMN", help="Count related rows once: those that share a value here, such as a user."),
    option(
        "--merge-repeats/--count-repeats",
        default=None,
        help="Whether a repeated question counts once or each time. Default: each time, except in a named eval set "
        "or an lm-evaluation-harness log.",
    ),
    option(
        "--tune/--no-tune",
        default=None,
        help="Use 30% of the rows to improve the scores, where there is something to learn (the default).",
    ),
    option("--holdout", type=RATE, metavar="SHARE", help="Keep this share of the rows back, to evaluate on."),
)

level = Options(
    option("--alpha", type=RATE, help="Use another alpha than the file's, without calibrating again."),
    option("--delta", type=RATE, help="Use another delta than the file's, without calibrating again."),
)


def model_settings(arguments: Arguments, usage: "Usage") -> Arguments:
    """The arguments of a task, or of `load`, that say which models to call."""
    settings = model.given(arguments) | judge.given(arguments) | later_tiers.given(arguments) | {"usage": usage}
    settings |= embedder.given(arguments)
    for prefix in ("judge_", "embedder_", "then_"):
        if own := {name.removeprefix(prefix): settings.pop(name) for name in list(settings) if name.startswith(prefix)}:
            settings[f"{prefix}options"] = own
    return settings


def ray_engine(arguments: Arguments) -> "RayEngine | None":
    settings = engine.given(arguments)
    if settings.pop("engine", "local") == "local":
        if settings:
            raise click.UsageError(f"--{min(settings).replace('_', '-')} is for --engine ray.")
        return None
    from llmconf import RayEngine

    return RayEngine(**settings)


def input_files(arguments: Arguments) -> list[object]:
    names = ("data", "calibration", "choices", "tools", "template", "few_shot", "unlabelled")
    return [arguments.get(name) for name in names]


def load_calibration(arguments: Arguments, usage: "Usage") -> "AnyCalibrated":
    from llmconf import InputError, load
    from llmconf.storage.calibrations import read_calibration
    from llmconf.tasks.registry import TASKS

    path = arguments["calibration"]
    if read_calibration(path)["task"] not in TASKS:
        load(path)  # which refuses a task that this release lacks
        raise InputError(f"{path} was calibrated on arrays. Use it from Python: llmconf.load(path).predict(...).")
    loaded: AnyCalibrated = load(path, **model_settings(arguments, usage))
    if arguments.get("batch"):
        from llmconf import CalibratedEscalation

        loaded = as_kind(loaded, CalibratedEscalation, "--batch is for the task escalation").for_batches()
    return loaded.at(**other) if (other := level.given(arguments)) else loaded


def as_kind(calibrated: "AnyCalibrated", kind: type[Kind], requirement: str) -> Kind:
    if not isinstance(calibrated, kind):
        raise click.UsageError(f"{requirement}, and this calibration is for {calibrated.task}.")
    return calibrated
