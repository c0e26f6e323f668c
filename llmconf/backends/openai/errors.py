"""How a call can end without a reply."""

import re

from llmconf.errors import BackendError

_TOO_LONG = r"context.(length|size|window)|too many tokens|(prompt|input) is too long|longer than the (model|max)"


class Unavailable(BackendError):
    """A failure that a retry might have mended outlasted the retries."""


class Rejected(BackendError):
    """The server will not take the request. `blame` is all that it said of why."""

    def __init__(self, message: str, status: int, parameter: str | None, blame: str) -> None:
        super().__init__(message)
        self.status, self.parameter, self._blame = status, parameter, blame

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._blame, re.IGNORECASE))

    @property
    def too_long(self) -> bool:
        return self.status == 413 or self.mentions(_TOO_LONG)

    @property
    def filtered(self) -> bool:
        return self.mentions(r"content_filter|content_policy|invalid_prompt|flagged")

    @property
    def about_parameters(self) -> bool:
        """Else it is about the address, the model or the account. OpenRouter answers both kinds with 404."""
        return self.status in (400, 422) or (self.status == 404 and self.mentions("parameters"))
