"""OpenAI's decisions endpoint, which gives a probability for each of up to 255 values."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from llmconf.backends.requests import DecisionRequest, Failure

if TYPE_CHECKING:
    from llmconf.backends.openai.wire import DecisionAnswer

MOST_CHOICES = 255
_INSTRUCTIONS = "Which option is the right reply to the last message? Each value is an option's letter."
_SETTINGS_TAKEN = ("safety_identifier", "prompt_cache_key", "prompt_cache_options")


def decision_body(model: str, request: DecisionRequest, settings: Mapping[str, object]) -> dict[str, object]:
    """Build a request with one question. With several, an answer might depend on which rows shared its call."""
    choices = [
        {"value": label, "description": option} for label, option in zip(request.labels, request.options, strict=True)
    ]
    return {
        "model": model,
        "input": [{"role": role, "content": content} for role, content in request.context.messages],
        "questions": [{"type": "choice", "instructions": _INSTRUCTIONS, "choices": choices}],
        **{name: settings[name] for name in _SETTINGS_TAKEN if name in settings},
    }


def decided(answer: "DecisionAnswer", request: DecisionRequest) -> list[float] | Failure:
    """Read the log-probability of each label."""
    if answer.type == "refusal":
        return Failure("refusal")
    by_value = {each.value: each.probability for each in answer.probabilities}
    chances = [by_value.get(label, 0.0) for label in request.labels]
    if not any(chances):
        return Failure("unreadable")
    return [math.log(chance) if chance else -math.inf for chance in chances]
