"""State that a copy or a pickle leaves behind, and makes again when it needs it."""

from functools import cached_property


class RecomputedInCopies:
    """A base class whose cached properties, such as weights or a key, stay out of copies and pickles."""

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value
            for name, value in vars(self).copy().items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
