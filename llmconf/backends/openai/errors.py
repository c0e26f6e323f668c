"""How a call can end without a reply."""

import re

from llmconf.errors import BackendError

_TOO_LONG = r"context.(length|size|window)|too many tokens|(prompt|input) is too long|longer than the (model|max)"


class Unavailable(BackendError):
    """A failure that a retry might have mended, and that outlasted the retries."""


class Rejected(BackendError):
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
    def filtered(self) -> bool:
        """Whether a content filter stopped the prompt."""
        return self.mentions(r"content_filter|content_policy|invalid_prompt|flagged")

    @property
    def about_parameters(self) -> bool:
        """Whether a parameter is at fault, and not the address, model or account. OpenRouter gives 404 for both."""
        return self.status in (400, 422) or (self.status == 404 and self.mentions("parameters"))
