"""A dry run of a job with several steps. A later step asks about the replies to an earlier one, so those are made up.

A job that was given a made-up reply always ends with `DryRun`, so none can reach a result, a file or the cache.
"""

import json
import math
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from llmconf.backends.requests import Generation, Likelihoods, Request, Result, Sample
from llmconf.backends.usage import DryRun, Usage
from llmconf.errors import BackendError, UnreachableLevelError

if TYPE_CHECKING:
    from llmconf.backends.protocol import Backend

CHARACTERS_PER_TOKEN = 4
_SENTENCE = "- The item number {:012d} is kept in the store next to the others.\n"  # about 18 tokens
_ASSUMPTION = (
    "Later steps are counted as if each reply took all its tokens, in sentences of average length, and as if no two "
    "replies were alike."
)
_CURRENT: ContextVar["Rehearsal | None"] = ContextVar("rehearsal", default=None)


@dataclass
class _Tally:
    backend: "Backend"
    model: str
    cached: set[Request] = field(default_factory=set)
    missing: dict[Request, None] = field(default_factory=dict)  # in order, since consecutive draws share a call


class Rehearsal:
    """The requests that a job would make of each model, and those that the cache answers."""

    def __init__(self, at_exit: ExitStack) -> None:
        self._at_exit = at_exit
        self._tallies: dict[int, _Tally] = {}
        self.has_made_up_replies = False
        self._has_made_up_text = False
        self._rests_on_made_up_text = False

    @property
    def has_begun(self) -> bool:
        """Whether a backend with `dry_run` has been asked. From then on, no other is called either."""
        return bool(self._tallies)

    def note(self, backend: "Backend", model: str, cached: Sequence[Request], missing: Sequence[Request]) -> None:
        """Count requests, each once however often it comes."""
        tally = self._tallies.setdefault(id(backend), _Tally(backend, model))
        self._rests_on_made_up_text |= self._has_made_up_text and not tally.missing.keys() >= set(missing)
        tally.missing.update(dict.fromkeys(missing))
        tally.cached.update(cached)

    def made_up(self, backend: "Backend", requests: Sequence[Request]) -> dict[Request, Result]:
        """Give results of the right form and size. They are unsure, so that a cascade passes each row on."""
        if requests and not self.has_made_up_replies:
            self.has_made_up_replies = True
            self._at_exit.enter_context(warnings.catch_warnings(action="ignore"))  # they would be about those
        self._has_made_up_text |= any(isinstance(request, Sample) for request in requests)
        return {request: backend.stand_in(request) for request in requests}

    def dry_run(self, ended_by: Exception | None = None) -> DryRun:
        """Add up what each model would cost."""
        total = Usage()
        by_model: dict[str, Usage] = {}
        caveats = [_ASSUMPTION] if self._rests_on_made_up_text else []
        for tally in self._tallies.values():
            part = tally.backend.estimate(list(tally.missing))
            part.estimate.cached = len(tally.cached)
            total.add(part.estimate)
            by_model.setdefault(tally.model, Usage()).add(part.estimate)
            caveats.append(part.caveat)
        if ended_by:
            caveats.append(f"Steps may be missing, because the count ended early on made-up replies: {ended_by}")
        return DryRun(total, " ".join(filter(None, dict.fromkeys(caveats))), by_model)


def current_rehearsal() -> Rehearsal | None:
    """Return the rehearsal that the present job is, should any of its backends have `dry_run`."""
    return _CURRENT.get()


def replies_are_made_up() -> bool:
    """Tell whether the present job has been given made-up replies, which no function of the user's should see."""
    return (current := _CURRENT.get()) is not None and current.has_made_up_replies


@contextmanager
def whole_job() -> Iterator[None]:
    """Mark a job that writes nothing. A dry run goes through all its steps, and raises `DryRun` at its end."""
    if _CURRENT.get() is not None:
        yield
        return
    with ExitStack() as at_exit:
        rehearsal = Rehearsal(at_exit)
        at_exit.callback(_CURRENT.reset, _CURRENT.set(rehearsal))
        try:
            yield
        except Exception as error:
            if not rehearsal.has_made_up_replies:
                raise
            # It is no news that made-up replies are wrong or unreadable, which a task says once it has them all.
            about_replies = isinstance(error, UnreachableLevelError | BackendError)
            raise rehearsal.dry_run(None if about_replies else error) from None
        if rehearsal.has_begun:
            raise rehearsal.dry_run()


def draws_for(request: Request) -> random.Random:
    """Return random numbers that are the same whenever this request is made."""
    return random.Random(repr(request))


def stand_in(request: Request) -> Result:
    """Make up a language model's result."""
    draws = draws_for(request)
    if isinstance(request, Sample):
        text = json.dumps(_fitting(json.loads(request.schema), draws)) if request.schema else _prose(request, draws)
        return Generation(text, -draws.uniform(1, 2) * request.max_tokens, request.max_tokens)
    options = request.continuations if isinstance(request, Likelihoods) else request.labels
    return [math.log(draws.uniform(0.9, 1) / max(len(options), 10)) for _ in options]


def _prose(request: Sample, draws: random.Random) -> str:
    length = CHARACTERS_PER_TOKEN * request.max_tokens
    sentences = math.ceil(length / len(_SENTENCE.format(0)))
    return "".join(_SENTENCE.format(draws.randrange(10**12)) for _ in range(sentences)).strip()


def _fitting(schema: object, draws: random.Random) -> object:
    """Fill a schema as simple as that of a vote. What does not fit another one counts as a failed draw."""
    if not isinstance(schema, dict):
        return None
    if "properties" in schema:
        return {name: _fitting(part, draws) for name, part in schema["properties"].items()}
    if schema.get("enum"):
        return draws.choice(schema["enum"])
    return draws.uniform(0.4, 0.5) if schema.get("type") == "number" else str(draws.random())
