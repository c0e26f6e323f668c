"""The most that one row may hold. Each is far above real use, and below them time and memory grow linearly."""

from llmconf.errors import InputError

CHARACTERS = 2**24
COLUMNS = 20_000
OPTIONS = 10_000
SAMPLES = 1_000
CLAIMS = 10_000
NESTING = 64


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(too_many(limit, what))


def too_many(limit: int, what: str) -> str:
    return f"it has more than the {limit:,} {what} that llmconf takes."
