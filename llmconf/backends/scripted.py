"""A backend that says what you tell it to, for testing code that uses llmconf without a model."""

import math
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from llmconf.backends.protocol import Answers, Backend
from llmconf.backends.requests import (
    Failure,
    Generation,
    Likelihoods,
    Request,
    RequestKind,
    Result,
    Sample,
    before_stop,
    text_of,
)
from llmconf.backends.usage import Usage
from llmconf.storage.files import PathLike
from llmconf.storage.fingerprints import Fingerprint

Belief = Mapping[str, float] | str | Failure | Exception
_LEAST = 1e-9


class ScriptedBackend(Backend):
    """A backend that follows a script, for testing your code without a model.

    It takes the keywords of `Backend` too, but caches nothing by default. Its `requests` lists what it has computed.

    Args:
        script: A map from a piece of a prompt, such as a question, to what the model believes. That is a text, if it is
            sure of that answer; a map from texts to their probabilities; a `Failure`, if it fails on that item; or an
            exception to raise. The piece that stands last in the prompt counts, and with none the model has no
            preference. The script may also be a function from a prompt's text to such a belief.
        name: The model's name in fingerprints.
        kinds: The requests that it supports. By default they are those of a chat API with log-probabilities.

    >>> model = ScriptedBackend({"Peru": {"Lima": 0.75, "Quito": 0.25}}, kinds=["likelihoods"])
    >>> model.loglikelihoods(["The capital of Peru is"], [[" Lima", " Quito"]])[0].round(2)
    array([-0.29, -1.39])
    """

    paid = True

    def __init__(
        self,
        script: Mapping[str, Belief] | Callable[[str], Belief],
        name: str = "scripted",
        kinds: Collection[RequestKind] = ("labels", "sample"),
        *,
        cache: bool | PathLike | None = False,
        max_calls: int | None = None,
        dry_run: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(cache=cache, max_calls=max_calls, dry_run=dry_run, usage=usage)
        self.script = script
        self.name = name
        self.kinds = kinds
        self.deterministic = not callable(script)
        self.requests: list[Request] = []

    @property
    def fingerprint(self) -> Fingerprint:
        return {"model": self.name, "revision": self.name}

    def supports(self, kind: RequestKind) -> bool:
        return kind in self.kinds

    def compute(self, requests: Sequence[Request]) -> Iterator[Answers]:
        for request in requests:
            result = self._result(request)
            self.requests.append(request)
            yield {request: result}

    def _result(self, request: Request) -> Result:
        belief = self._belief(text_of(request.context))
        if isinstance(belief, Exception):
            raise belief
        if isinstance(belief, Failure):
            return belief
        chances = {belief: 1.0} if isinstance(belief, str) else belief
        if isinstance(request, Sample):
            chances = chances or {"": 1.0}
            (text,) = random.Random(request.draw_seed).choices(list(chances), list(chances.values()))
            return Generation(before_stop(text, request.stop), math.log(chances[text]), len(text.split()))
        texts = request.continuations if isinstance(request, Likelihoods) else request.options
        unknown = _LEAST if chances else 1 / max(len(texts), 1)
        return [math.log(chances.get(text.removesuffix(".\n").strip()) or unknown) for text in texts]

    def _belief(self, prompt: str) -> Belief:
        if callable(self.script):
            return self.script(prompt)
        found = [piece for piece in self.script if piece in prompt]
        last = max(found, key=lambda piece: (prompt.rfind(piece) + len(piece), len(piece)), default=None)
        return {} if last is None else self.script[last]
