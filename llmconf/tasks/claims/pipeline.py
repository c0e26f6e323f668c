"""Responses from a `Pipeline`, and the passages that it retrieved for them."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from llmconf.backends import Backend, Failure, Run
from llmconf.backends.rehearsal import replies_are_made_up
from llmconf.backends.requests import Output
from llmconf.data.cells import excerpt
from llmconf.data.examples import passages
from llmconf.errors import BackendError, InputError
from llmconf.tasks.claims.rows import Response
from llmconf.tasks.claims.spec import OF_EVIDENCE, ClaimsSpec
from llmconf.tasks.pipelines import replies_for
from llmconf.text.thinking import without_thinking

_TEXT_FIELDS = ("response", "answer", "output", "result", "text")
_PASSAGE_FIELDS = ("context", "source_documents")
_NEED_A_LANGUAGE_MODEL = ("p_true", "decisions", "verbalised", "likelihood")
_FORM = 'Return a text, or {"response": text, "context": passages}.'


class _Written(NamedTuple):
    """A pipeline's response, with its context if it gave one. `failure` says why there is no response."""

    response: str
    context: str = ""
    failure: str | None = None


def for_a_pipeline(spec: ClaimsSpec, scorers: Sequence[str]) -> ClaimsSpec:
    """Refuse the steps that need a language model. Evidence that the rows lack is to come with the replies."""
    jobs = [f"The scorer {name}" for name in scorers if name in _NEED_A_LANGUAGE_MODEL]
    if spec.decomposer == "atomic":
        jobs.append("The decomposer atomic")
    if jobs:
        raise InputError(f"{jobs[0]} asks a language model, and a pipeline takes no prompt of llmconf's.")
    if spec.generator != "model" and "consistency" not in scorers:
        raise InputError(
            "These rows come with their responses, so the pipeline would not be called. Leave it out, or add the "
            "scorer consistency. To have it write the responses, give `llmconf score claims` the questions alone."
        )
    from_replies = spec.generator == "model" and not spec.evidence and any(name in OF_EVIDENCE for name in scorers)
    return spec.changed(evidence="context") if from_replies else spec


def write_responses(pipeline: Backend, rows: Sequence[Response], spec: ClaimsSpec, run: Run) -> None:
    """Give each row the pipeline's response. The passages that come with it are the context of a row without one."""
    replies = replies_for(pipeline, [(row, 0) for row in rows], spec, run.named("Answering"))
    for row, written in zip(rows, map(_read, replies), strict=True):
        row.response = written.response
        row.failure = written.failure
        row.context = row.context or written.context
    if not run.cache or len(rows) < 2 or replies_are_made_up():
        return
    if all(row.failure == "unreadable" for row in rows):
        raise BackendError(f"No reply of the pipeline is a response. The first is {excerpt(replies[0][0])}. {_FORM}")
    if spec.evidence == "context" and any(row.response for row in rows) and not any(row.context for row in rows):
        raise BackendError(f"Claims are checked against a context, and neither rows nor replies have one. {_FORM}")


def other_responses(pipeline: Backend, rows: Sequence[Response], spec: ClaimsSpec, run: Run) -> list[list[str]]:
    """Draw further responses to each row, less those that failed. The row's own is number 0."""
    asked = [(row, number) for row in rows for number in range(1, spec.resamples + 1)]
    drawn = map(_read, replies_for(pipeline, asked, spec, run.named("Resampling")))
    return [[each.response for each in islice(drawn, spec.resamples) if each.response] for _ in rows]


def _read(reply: Output | Failure) -> _Written:
    if isinstance(reply, Failure):
        return _Written("", failure=reply.reason)
    fields = reply.value if isinstance(reply.value, Mapping) else {"response": reply.value}
    response = next((value for value in map(fields.get, _TEXT_FIELDS) if isinstance(value, str)), None)
    if response is None:
        return _Written("", failure="unreadable")
    found = next((fields[name] for name in _PASSAGE_FIELDS if fields.get(name)), [])
    texts = [
        each.get("page_content", each.get("text")) if isinstance(each, Mapping) else each
        for each in (found if isinstance(found, list) else [found])
    ]
    return _Written(without_thinking(response).strip(), "\n\n".join(passages(texts)))
