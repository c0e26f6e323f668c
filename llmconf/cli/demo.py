from typing import Any

import click

from llmconf.cli import options
from llmconf.cli.output import counting_calls, describe, note, show

_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
_EVAL_SET = "world_facts"
_TO_ROUTE = 30
_SHOWN_OF_EACH = 3


@options.model
@click.command("demo")
@click.argument("task", type=click.Choice(["choice"]), default="choice", metavar="[TASK]")
@click.option("--alpha", type=options.RATE, default=0.1, show_default=True, help="The miss rate to bound.")
@click.option("--rows", type=click.IntRange(50), default=1500, show_default=True, help="Labelled questions to use.")
def command(alpha: float, rows: int, **arguments: Any) -> None:
    """Calibrate a small real model, and answer or escalate.

    Downloads SmolLM2-135M-Instruct (270 MB) unless --model names another.
    """
    from llmconf import MultipleChoice, Router
    from llmconf.data.tables import read_table

    questions = read_table(_EVAL_SET).rows
    new, labelled = questions[:_TO_ROUTE], questions[_TO_ROUTE:][:rows]
    settings: dict[str, Any] = {"model": _MODEL, "cache": True} | options.model.given(arguments)
    note(f"Calibrating {settings['model']} on {len(labelled):,} questions of {_EVAL_SET}, 40% of them held out.")
    with counting_calls(arguments) as usage:
        qa = MultipleChoice(**settings, usage=usage).calibrate(labelled, alpha, holdout=0.4)
        router = Router(qa, escalate=lambda decision: None)
        decisions = [(row, router.route(row["question"], row["choices"])) for row in new]

    assert qa.holdout is not None
    sizes = ", ".join(f"{size}: {count / qa.holdout.n:.0%}" for size, count in qa.holdout.size_counts.items())
    show(f"\n{describe(qa)}\n\nHeld out:\n{qa.holdout}")
    show(f"Set sizes: {sizes}. The top option alone is right in {qa.holdout.accuracy:.0%}.")
    for escalated, title in ((False, "Answered"), (True, "Escalated")):
        examples = [pair for pair in decisions if pair[1].escalate == escalated][:_SHOWN_OF_EACH]
        show(f"\n{title}:" + ("" if examples else " none"))
        for row, decision in examples:
            show(f"  {row['question']}\n    {{{', '.join(decision.candidates)}}}  (truth: {row['answer']})")
