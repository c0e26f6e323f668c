from collections.abc import Sequence
from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, describe, note, show

# The smaller model can choose among options, but seldom comes up with the answer by itself.
_MODELS = {"choice": "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "sampling": "hf:HuggingFaceTB/SmolLM2-360M-Instruct"}
_EVAL_SETS = {"choice": "world_facts", "sampling": "short_facts"}
_HOLDOUT = 0.3
_TO_ROUTE = 30
_SHOWN_OF_EACH = 3
_FEW_SHOT = 5

_Rows = Sequence[dict[str, Any]]


@options.model
@click.command("demo")
@click.argument("task", type=click.Choice(list(_EVAL_SETS)), default="choice")
@click.option("--alpha", type=options.RATE, help="The miss rate to bound. Default: 0.1, or for sampling 0.25.")
@click.option("--rows", type=click.IntRange(50), help="Use only so many labelled questions.")
def command(task: str, alpha: float | None, rows: int | None, **arguments: Any) -> None:
    """Calibrate a small real model, and answer or escalate.

    Downloads SmolLM2-135M-Instruct (270 MB), or for sampling the 360M (720 MB), unless --model names another.
    """
    from llmconf import Router
    from llmconf.data.tables import read_table

    questions = read_table(_EVAL_SETS[task]).rows
    new, labelled = questions[:_TO_ROUTE], questions[_TO_ROUTE:][:rows]
    with counting_calls(arguments) as usage:
        settings: dict[str, Any] = {"model": _MODELS[task], "cache": True} | options.model_settings(arguments, usage)
        note(f"Calibrating {settings['model']} on {len(labelled):,} questions of {_EVAL_SETS[task]}.")
        qa = (
            _choice(labelled, alpha or 0.1, settings)
            if task == "choice"
            else _sampling(labelled, alpha or 0.25, settings)
        )
        router = Router(qa, escalate=lambda decision: None)
        decisions = [(row, router.route(row["question"], choices=row.get("choices"))) for row in new]

    sizes = ", ".join(f"{size}: {count}" for size, count in qa.holdout.size_counts.items())
    show(f"\n{describe(qa)}\n\nHeld out:\n{qa.holdout}")
    show(f"Set sizes and how many questions got each: {sizes or 'none'}.")
    show(f"The top answer alone is right in {qa.holdout.accuracy:.0%}.")
    for escalated, title in ((False, "Answered"), (True, "Escalated")):
        examples = [pair for pair in decisions if pair[1].escalate == escalated][:_SHOWN_OF_EACH]
        show(f"\n{title}:" + ("" if examples else " none"))
        for row, decision in examples:
            reason = f"{decision.reason}; " if escalated else ""
            show(f"  {row['question']}\n    {{{', '.join(decision.candidates)}}}  ({reason}truth: {row['answer']})")


def _choice(labelled: _Rows, alpha: float, settings: dict[str, Any]) -> Any:
    from llmconf import MultipleChoice

    return MultipleChoice(**settings).calibrate(labelled, alpha, holdout=_HOLDOUT)


def _sampling(labelled: _Rows, alpha: float, settings: dict[str, Any]) -> Any:
    from llmconf import Sampling, UnreachableLevelError

    task = Sampling(few_shot=labelled[:_FEW_SHOT], max_samples=12, max_tokens=12, temperature=0.7, **settings)
    try:
        return task.calibrate(labelled[_FEW_SHOT:], alpha, holdout=_HOLDOUT)
    except UnreachableLevelError as error:
        show(f"\n{error}\nSo the demo abstains, on the same draws.")
        return task.calibrate(labelled[_FEW_SHOT:], alpha, holdout=_HOLDOUT, abstain=True)
