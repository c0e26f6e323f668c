"""What each demo calibrates, and what it shows."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import click

import llmconf
from llmconf.cli.options import Arguments
from llmconf.cli.output import show
from llmconf.terminal import printable

if TYPE_CHECKING:
    from llmconf.tasks.calibrated import AnyCalibrated

# The smaller model can choose among options, but seldom comes up with the answer by itself.
_SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
_LARGER = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
_EMBEDDER = "embed:sentence-transformers/all-MiniLM-L6-v2"
_BUDGET = 180
_HOLDOUT = 0.3
_SHOWN_OF_EACH = 3
_FEW_SHOT = 5
_OF_SETS = "Coverage is the share of sets that held the right answer."
_OF_CLAIMS = "Coverage is the share of responses that were left with no false claim."
_OF_FIELDS = "Coverage is the share of documents in which every wrong field was marked as doubtful."
_OF_A_GATE = "The gate answered those that are counted as automated, and escalated the others."

_Rows = Sequence[Arguments]


class Demo(NamedTuple):
    eval_set: str
    model: str
    alpha: float
    calibrate: Callable[[_Rows, float, Arguments], "AnyCalibrated"]
    show: Callable[["AnyCalibrated", _Rows], None]
    figures: str  # what the table of held-out rows means


def _choice(labelled: _Rows, alpha: float, settings: Arguments) -> "AnyCalibrated":
    return llmconf.MultipleChoice(**settings).calibrate(labelled, alpha, holdout=_HOLDOUT)


def _sampling(labelled: _Rows, alpha: float, settings: Arguments) -> "AnyCalibrated":
    task = llmconf.Sampling(few_shot=labelled[:_FEW_SHOT], max_samples=12, max_tokens=12, temperature=0.7, **settings)
    try:
        with warnings.catch_warnings(action="error", category=llmconf.OutOfReachWarning):
            return task.calibrate(labelled[_FEW_SHOT:], alpha, holdout=_HOLDOUT)
    except llmconf.OutOfReachWarning:
        show(
            f"\nThe model too often samples no right answer for alpha {alpha:g} to hold over all questions. So the "
            "demo abstains: it escalates the questions on which the samples disagree."
        )
        return task.calibrate(labelled[_FEW_SHOT:], alpha, holdout=_HOLDOUT, abstain=True)


def _claims(labelled: _Rows, alpha: float, settings: Arguments) -> "AnyCalibrated":
    return llmconf.ClaimFilter(**settings).calibrate(labelled, alpha, holdout=_HOLDOUT)


def _escalation(labelled: _Rows, alpha: float, settings: Arguments) -> "AnyCalibrated":
    held_out = round(_HOLDOUT * len(labelled))
    truths = {row["id"]: row["answer"] for row in labelled[held_out:]}
    traffic = [{"id": row["id"], "question": row["question"]} for row in labelled[held_out:]]
    show(
        f"The traffic is {len(traffic):,} messages to a shop, without labels. llmconf may ask for {_BUDGET} labels. "
        "In place of a person, the demo looks each answer up."
    )
    task = llmconf.Escalation(llmconf.MultipleChoice(tools="tool_routing", **settings))
    gate = task.calibrate_from(traffic, lambda row: truths[row["id"]], _BUDGET, alpha)
    show(
        f"1. It set {gate.n:,} random messages aside, to find the threshold on.\n"
        f"2. It asked for {gate.labels_used - gate.certifying_labels:,} labels of other messages, to learn from.\n"
        f"3. It asked for {gate.certifying_labels:,} labels of those set aside, from the most confident down.\n"
        "For traffic of your own, use `llmconf label`, or calibrate_from in Python."
    )
    return replace(gate, holdout=gate.evaluate(labelled[:held_out]))


def _extraction(labelled: _Rows, alpha: float, settings: Arguments) -> "AnyCalibrated":
    task = llmconf.Extraction(
        schema="invoices", few_shot=labelled[:_FEW_SHOT], max_samples=3, max_tokens=100, temperature=0.5, **settings
    )
    return task.calibrate(labelled[_FEW_SHOT:], alpha, holdout=_HOLDOUT)


def _show_sets(qa: "AnyCalibrated", new: _Rows) -> None:
    assert qa.holdout
    sizes = ", ".join(f"{count} of size {size}" for size, count in qa.holdout.size_counts.items())
    show(f"Set sizes: {sizes or 'none'}.")
    _show_routing(qa, new)


def _show_routing(qa: "AnyCalibrated", new: _Rows) -> None:
    assert qa.holdout
    show(f"If nothing were escalated, the top answer would be right for {qa.holdout.accuracy:.0%} of these rows.")
    router = llmconf.Router(qa, escalate=lambda decision: None)
    decisions = [(row, router.route(row["question"], choices=row.get("choices"))) for row in new]
    for escalated, title in ((False, "Answered"), (True, "Escalated")):
        examples = [pair for pair in decisions if pair[1].escalate == escalated][:_SHOWN_OF_EACH]
        show(f"\n{title}:" + ("" if examples else " none"))
        for row, decision in examples:
            given = (
                f"{{{', '.join(map(str, decision.candidates))}}}  ({decision.reason}; "
                if escalated
                else f"{decision.answer}  ("
            )
            show(f"  {row['question']}\n    {given}right answer: {row['answer']})")


def _show_claims(claim_filter: "AnyCalibrated", new: _Rows) -> None:
    for row in [row for row in new if not all(claim["label"] for claim in row["claims"])][:_SHOWN_OF_EACH]:
        result = claim_filter.predict(row["question"], response=row["response"], context=row["context"])
        show(f"\n{row['question']}")
        for verdict, claim in zip(result.claims, row["claims"], strict=True):
            text = click.style(printable(verdict.text), strikethrough=not verdict.kept, dim=not verdict.kept)
            click.echo(f"  {'kept   ' if verdict.kept else 'dropped'} {text}{'' if claim['label'] else '  (false)'}")


def _show_fields(extractor: "AnyCalibrated", new: _Rows) -> None:
    from llmconf.tasks.extraction.paths import steps_in, value_at
    from llmconf.text.json_replies import plain_json

    rows = new[:_SHOWN_OF_EACH]
    for row, result in zip(rows, extractor.predict_many([row["context"] for row in rows]), strict=True):
        show(f"\n{row['context']}")
        if result.value is None:
            show("  No reply of the model fits the schema, so the whole document needs checking.")
        for path in result.confidences:
            steps = steps_in(result.value, path)
            given = value_at(result.value, steps)
            truth = value_at(plain_json(row["answer"]), steps)
            if isinstance(given, list) and isinstance(truth, list):  # a list's own field is its completeness
                given, truth = f"{len(given)} in all", f"{len(truth)} in all"
            verdict = "doubtful" if path in result.doubtful else "vouched "
            show(f"  {verdict}  {path}: {given}" + ("" if given == truth else f"  (right value: {truth})"))


DEMOS = {
    "choice": Demo("world_facts", _SMALL, 0.1, _choice, _show_sets, _OF_SETS),
    "sampling": Demo("short_facts", _LARGER, 0.25, _sampling, _show_sets, _OF_SETS),
    "claims": Demo("country_profiles", _SMALL, 0.1, _claims, _show_claims, _OF_CLAIMS),
    "extraction": Demo("invoices", _SMALL, 0.1, _extraction, _show_fields, _OF_FIELDS),
    "escalation": Demo("tool_routing", _EMBEDDER, 0.05, _escalation, _show_routing, _OF_A_GATE),
}
