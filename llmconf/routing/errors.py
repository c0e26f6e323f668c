"""The mistakes that a caller of a router or a queue may want to tell apart."""

from llmconf.errors import InputError


class IdConflictError(InputError):
    """The error for an id that was routed before, with another input."""


class UnknownIdError(InputError):
    """The error for a ticket or an id that was never issued."""


class AlreadyReviewedError(InputError):
    """The error for a first review of an item that has one."""
