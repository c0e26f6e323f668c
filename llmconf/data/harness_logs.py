"""The lines that lm-evaluation-harness writes with --log_samples, as rows with recorded scores."""

from collections.abc import Mapping
from typing import Any

from llmconf.data.cells import at_path, column_name, structure, text, truth_value
from llmconf.errors import InputError

# What a task's own columns must not be taken for.
_RESERVED = frozenset(
    [
        "id",
        "question",
        "context",
        "messages",
        "answer",
        "answer_format",
        "aliases",
        "choices",
        "choice_labels",
        "probs",
        "logits",
        "logprobs",
        "samples",
        "correct",
        "confidence",
        "prediction",
        "format_version",
        "fingerprint",
    ]
)


def is_from_harness(row: Mapping[str, object]) -> bool:
    return "filtered_resps" in row and "doc_id" in row


def from_harness(logged: Mapping[str, Any]) -> dict[str, object]:
    """The row for one logged document.

    A multiple-choice task gives the likelihood of each option, whole and per character, as `acc` and `acc_norm` use
    them. A generative task gives its samples. The document's plain fields stay, as columns to group by.
    """
    try:
        given = logged["arguments"]
        requests = [list(each.values()) for each in given.values()] if isinstance(given, Mapping) else given
        prompt = requests[0][0]
        target = logged["target"]
        plain = {column_name(name): value for name, value in logged["doc"].items() if isinstance(value, str | int)}
        row: dict[str, object] = {
            name: value for name, value in plain.items() if name not in _RESERVED and len(name) > 1
        }
        row |= {"id": logged["doc_id"], "question": prompt}
        if not isinstance(requests[0][1], str):
            listed = structure(target) if str(target).startswith(("['", '["')) else target
            return row | {"samples": logged["resps"][0], "answer": listed}
        # Requests without the prompt, for mutual information, come after those with it.
        scored = [
            (each, float(result[0])) for each, result in zip(requests, logged["filtered_resps"], strict=True) if each[0]
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InputError(
            "this is no complete line of an lm-evaluation-harness log of options or generations."
        ) from None
    if any(context != prompt for (context, _), _ in scored):
        raise InputError("this task's options are in its prompts, not its continuations, and the log has no right one.")
    options = [option.strip() for (_, option), _ in scored]
    likelihoods = [likelihood for _, likelihood in scored]
    per_character = [likelihood / max(len(option), 1) for option, likelihood in zip(options, likelihoods, strict=True)]
    row |= {
        "choices": [option or "(empty)" for option in options],
        "logits": {"likelihood": likelihoods, "per_character": per_character},
    }
    if (right := _marked_true(logged["doc"].get("mc2_targets"), options)) is not None:
        return row | {"answer": right, "answer_format": "index0"}
    return row | {"answer": target}


def _marked_true(targets: object, options: list[str]) -> list[int] | None:
    """The true options of truthfulqa_mc2, whose `target` is 0 whatever they are. None if others were scored."""
    choices, labels = at_path(targets, "choices"), at_path(targets, "labels")
    if not (isinstance(choices, list) and isinstance(labels, list)) or list(map(text, choices)) != options:
        return None
    return [at for at, label in enumerate(labels) if truth_value(label, "labels")]
