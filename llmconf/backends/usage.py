"""What a run cost, or would cost."""

from dataclasses import dataclass, field, fields

from llmconf.errors import BackendError, LlmconfError
from llmconf.storage.forks import ProcessLock

_COUNTING = ProcessLock()


@dataclass
class Usage:
    """The calls and tokens that a backend has spent.

    Attributes:
        calls: The answered HTTP requests to an API, or the prompts to a local model.
        cached: The results that came from llmconf's cache instead.
        input_tokens: The tokens of the prompts.
        output_tokens: The tokens of the replies.
        discounted_tokens: The input tokens that the server had in its own cache.
        cache_write_tokens: The input tokens that the server put into its cache, which some charge more for.
        retries: The calls that were repeated.
        system_fingerprints: The versions of its system that the server reported.
    """

    calls: int = 0
    cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    discounted_tokens: int = 0
    retries: int = 0
    system_fingerprints: set[str] = field(default_factory=set)
    cache_write_tokens: int = 0

    def add(self, other: "Usage") -> None:
        """Add another count to this one, from any thread."""
        with _COUNTING:
            for name in (entry.name for entry in fields(self) if entry.type is int):
                setattr(self, name, getattr(self, name) + getattr(other, name))
            self.system_fingerprints |= other.system_fingerprints

    def to_dict(self) -> dict[str, object]:
        """Return the counts as JSON values."""
        return vars(self) | {"system_fingerprints": sorted(self.system_fingerprints)}

    def __str__(self) -> str:
        written = f", {self.cache_write_tokens:,} written to its cache" if self.cache_write_tokens else ""
        discounted = ""
        if self.discounted_tokens or written:
            discounted = f" ({self.discounted_tokens:,} cached by the server{written})"
        retries = f", {self.retries:,} retries" if self.retries else ""
        tokens = f"{self.input_tokens:,} input tokens{discounted}, {self.output_tokens:,} output tokens, "
        if self.calls and not (self.input_tokens or self.output_tokens):  # such as a pipeline's, which are not known
            tokens = ""
        return f"{self.calls:,} model calls, {tokens}{self.cached:,} results from the cache{retries}."


class CallLimitError(BackendError):
    """The error for a spent `max_calls`. What was answered is in the cache, so the same command resumes."""

    def __init__(self, max_calls: int, cached: bool) -> None:
        advice = "Run it again to go on from here." if cached else "The cache is off, so nothing was kept."
        super().__init__(f"Stopped at the limit of {max_calls:,} model calls. {advice}")


class DryRun(LlmconfError):
    """The exception that ends a job on a backend with `dry_run`, before any call is made.

    Attributes:
        estimate: The most that the job would cost, as a `Usage`.
        by_model: Each model's part of that.
        caveat: What the estimate cannot know, in words.
    """

    def __init__(self, estimate: Usage, caveat: str = "", by_model: dict[str, Usage] | None = None) -> None:
        super().__init__()
        self.estimate = estimate
        self.caveat = caveat
        self.by_model = by_model or {}

    def to_dict(self) -> dict[str, object]:
        """Return the estimate as JSON values."""
        by_model = {name: usage.to_dict() for name, usage in self.by_model.items()}
        return self.estimate.to_dict() | {"by_model": by_model, "caveat": self.caveat}

    def __str__(self) -> str:
        lines = [f"Dry run, with tokens estimated from the text's length. At most: {self.estimate}"]
        if len(self.by_model) > 1:
            lines += [f"  {name}: {usage}" for name, usage in self.by_model.items()]
        return "\n".join([*lines, self.caveat]).strip()
