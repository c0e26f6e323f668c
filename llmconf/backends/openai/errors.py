"""How a call can end without a reply, and what a server's explanation of that means."""

import re
from collections.abc import Mapping

from llmconf.backends.requests import CallError, FailureReason

_TOO_LONG = r"context.(length|size|window)|too many tokens|(prompt|input) is too long|longer than the (model|max)"
_FILTERED = (
    r"content.?(filter|policy)|content exists risk|request blocked|prohibited.content|data_inspection_failed"
    r"|invalid_prompt|flagged"
)
_TRUNCATED = r"output limit was reached|max_tokens_exceeded"
# What llama.cpp says, with status 500, when it cannot parse what its own model wrote, such as half a character.
_GARBLED = r"failed to parse input at pos|produced output that does not match the expected"
# OpenRouter's names for the cause, which hold whatever status it passes on.
_BY_ERROR_TYPE: dict[str, FailureReason] = {
    "content_policy_violation": "filtered",
    "refusal": "refusal",
    "max_tokens_exceeded": "truncated",
}


class Unavailable(CallError):
    """A failure that a retry might have mended, and that outlasted the retries."""


class Rejected(CallError):
    """A server's refusal to take a request. `explanation` is all that it said of why."""

    def __init__(self, message: str, status: int, parameter: str | None, explanation: str) -> None:
        super().__init__(message)
        self.status = status
        self.parameter = parameter
        self._explanation = explanation

    def mentions(self, pattern: str) -> bool:
        """Tell whether the server's explanation matches a pattern, in any case."""
        return bool(re.search(pattern, self._explanation, re.IGNORECASE))

    @property
    def too_long(self) -> bool:
        """Whether the prompt is beyond the model's context."""
        return self.status == 413 or self.mentions(_TOO_LONG)

    @property
    def row_failure(self) -> FailureReason | None:
        """How this one row has failed, if that is all that is wrong."""
        return row_failure_in(self._explanation)

    @property
    def filtered(self) -> bool:
        """Whether a content filter, or the model itself, stopped the prompt or the reply."""
        return self.row_failure in ("filtered", "refusal")

    @property
    def about_parameters(self) -> bool:
        """Whether a parameter is at fault, and not the address, model or account. OpenRouter gives 404 for both."""
        return self.status in (400, 422) or (self.status == 404 and self.mentions("parameters"))


def details_of(error: object) -> Mapping[str, object]:
    """Find the fields of an error. Servers wrap them in an object, in a list, or not at all."""
    error = error[0] if isinstance(error, list) and error else error
    error = error.get("error", error) if isinstance(error, dict) else error
    return error if isinstance(error, dict) else {"message": error}


def explanation_in(details: Mapping[str, object]) -> str:
    """Join all that an error says of its cause. A gateway keeps its provider's own words in `metadata`."""
    metadata = _metadata(details)
    said = [details.get(name) for name in ("param", "code", "type", "message")]
    return " ".join(str(each) for each in [metadata.get("error_type"), *said, metadata.get("raw")] if each)


def names_a_row_failure(details: Mapping[str, object]) -> bool:
    """Tell whether an error's own type says that the row is the cause."""
    return str(_metadata(details).get("error_type")) in _BY_ERROR_TYPE


def is_garbled(explanation: str) -> bool:
    """Tell whether an error says that the server could not parse its own model's reply."""
    return bool(re.search(_GARBLED, explanation, re.IGNORECASE))


def row_failure_in(explanation: str) -> FailureReason | None:
    """Tell how a row has failed, if the explanation of an error is about the row alone."""
    if by_type := _BY_ERROR_TYPE.get(explanation.partition(" ")[0]):
        return by_type
    if is_garbled(explanation):  # first, because the error quotes the model, which may have written anything
        return "unreadable"
    if re.search(_TRUNCATED, explanation, re.IGNORECASE):
        return "truncated"
    return "filtered" if re.search(_FILTERED, explanation, re.IGNORECASE) else None


def _metadata(details: Mapping[str, object]) -> Mapping[str, object]:
    metadata = details.get("metadata")
    return metadata if isinstance(metadata, dict) else {}
