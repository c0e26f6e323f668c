"""Whether requests serve a live row, or are a job over many rows."""

from typing import NamedTuple


class Run(NamedTuple):
    """The way in which a batch of requests is run.

    Args:
        cache: Whether to keep each result and reuse kept ones, so that an interrupted job resumes.
        progress: What a progress bar calls the work, or None for no bar.
    """

    cache: bool = False
    progress: str | None = None

    def named(self, work: str) -> "Run":
        """Return the same run, whose progress bar, if it has one, shows this name."""
        return self if self.progress is None else self._replace(progress=work)


SERVING = Run()
JOB = Run(cache=True, progress="Scoring")
