"""Separating a reply from the thoughts that a reasoning model writes before it."""

import re

_TAG = r"(?:seed:)?(?:think(?:ing)?|thoughts?|reasoning|scratchpad|inner_monologue)"
_OPENS = re.compile(
    rf"(?<!`)(?:<{_TAG}>|\[{_TAG}\]|◁think▷|<\|(?:begin_of_thought|start_thinking)\|>"
    r"|<\|channel\|?>\s*(?:analysis|commentary|thought))"
    r"|\A\s*(?-i:analysis(?=[A-Z]))",  # a channel whose special tokens were dropped in decoding
    re.IGNORECASE,
)
_CLOSES = re.compile(
    rf"(?<!`)(?:</{_TAG}>|\[/{_TAG}\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>|<channel\|>"
    r"|<\|channel\|>\s*final\b[^\n]{0,40}?<\|message\|>|assistantfinal)\s*",
    re.IGNORECASE,
)
_FRAME = re.compile(
    r"<\|start\|>assistant|<\|(?:return|end|(?:begin|end)_of_solution|(?:start|end)_response)\|>", re.IGNORECASE
)


def may_hold_thinking(text: str) -> bool:
    """Tell quickly whether a text could have a mark that opens or closes thoughts."""
    return "<" in text or "[" in text or "◁" in text or "analysis" in text or "assistantfinal" in text


def without_thinking(text: str) -> str:
    """Return what follows the model's thoughts: nothing, if it was cut off in them.

    >>> without_thinking("[THINK]Quito?[/THINK]Lima"), without_thinking("<think>The answer is Lima")
    ('Lima', '')
    """
    if not may_hold_thinking(text):
        return text
    after = _CLOSES.split(text)[-1]
    if unfinished := _OPENS.search(after):
        after = after[: unfinished.start()].rstrip()
    return _FRAME.sub("", after)
