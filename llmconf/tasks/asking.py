"""Sending requests on behalf of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from llmconf.backends import Backend, Generation, Request, RequestError, Run, Sample
from llmconf.backends.protocol import as_generation
from llmconf.backends.requests import CallError, Context, Result
from llmconf.data.examples import Example
from llmconf.errors import InputError


@contextmanager
def naming_the_row(contexts: Callable[[], Iterable[tuple[Example, Context]]]) -> Iterator[None]:
    """Tell which row a refused request came from. `contexts` lists each row with each of its prompts."""

    def place_of(request: Request) -> str:
        return next(example.place for example, context in contexts() if context == request.context)

    try:
        yield
    except RequestError as error:
        raise InputError(f"{place_of(error.request)}: {error}") from error
    except CallError as error:
        if error.request is not None:
            error.args = (f"{place_of(error.request)}: {error}",)
        raise


def request_of(row: Example, request: Request) -> Request:
    """The request as this row's own, apart from those of earlier rows that ask the same."""
    return request._replace(repeat=row.repeat) if row.repeat else request


def answer_for(backend: Backend, asked: Sequence[tuple[Example, Request]], run: Run) -> list[Result]:
    with naming_the_row(lambda: ((row, request.context) for row, request in asked)):
        return backend.answer([request_of(row, request) for row, request in asked], run)


def generate_for(backend: Backend, asked: Sequence[tuple[Example, Sample]], run: Run) -> list[Generation]:
    return list(map(as_generation, answer_for(backend, asked, run)))
