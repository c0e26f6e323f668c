"""A fingerprint is all that scores depend on. Scores and a calibration may meet only if theirs agree."""

from collections.abc import Mapping
from typing import Any

from llmconf.errors import FingerprintError

Fingerprint = dict[str, Any]
# The version of the rules by which replies are read, answers compared and options shown. The first had no field.
TEXT_RULES = "text_rules"
CURRENT_RULES: Fingerprint = {TEXT_RULES: 2}
_CHARACTERS_SHOWN = 70


def has_current_rules(fingerprint: Mapping[str, object]) -> bool:
    """Tell whether scores were made under this release's text rules."""
    return bool(fingerprint.get(TEXT_RULES) == CURRENT_RULES[TEXT_RULES])


def require_match(expected: Mapping[str, object], given: Mapping[str, object], subject: str, owner: str) -> None:
    """Refuse if a field of `given` differs. `subject` and `owner` say whose the two fingerprints are.

    The version of the text rules may differ: each scorer knows for which rows that matters.
    """
    different = [field for field, value in given.items() if expected.get(field) != value and field != TEXT_RULES]
    if "revision" in given and "revision" not in different:  # the same files, in another folder
        different = [field for field in different if field != "model"]
    if different:
        field = different[0]
        here, there = _excerpts(repr(given[field]), repr(expected.get(field)))
        raise FingerprintError(
            f"{subject} does not match {owner}: the fingerprint field {field!r} is {here}, not {there}. "
            "A guarantee holds only for the scores it was calibrated on: use the same setting, or score "
            "and calibrate again."
        )


def _excerpts(first: str, second: str) -> list[str]:
    """Shorten two long values to the part where they begin to differ."""
    parting = next((at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), 0)
    start = 0 if parting < _CHARACTERS_SHOWN - 10 else parting - 20
    return [_excerpt(text, start) for text in (first, second)]


def _excerpt(text: str, start: int) -> str:
    end = start + _CHARACTERS_SHOWN
    before = "..." if start else ""
    after = "..." if len(text) > end else ""
    return before + text[start:end] + after
