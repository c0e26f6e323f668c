"""What every route has in common: reading a body, writing JSON, and the status of an error."""

from collections.abc import Callable
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import JsonValue
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from llmconf.errors import InputError, LlmconfError
from llmconf.routing import AlreadyReviewedError, IdConflictError, UnknownIdError
from llmconf.storage.documents import to_json

_STATUSES: dict[type[Exception], int] = {
    UnknownIdError: 404,
    IdConflictError: 409,
    AlreadyReviewedError: 409,
    InputError: 422,
    LlmconfError: 503,
    OSError: 503,
}


async def body_of(request: Request) -> JsonValue:
    """Read the body as JSON whatever its Content-Type, which `curl -d` gets wrong."""
    try:
        body: JsonValue = from_json((await request.body()).removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8: {error}.") from error
    except ClientDisconnect as error:
        raise HTTPException(400, "The body was cut off.") from error
    return body


def reply(value: object, status: int = 200) -> Response:
    """Write strict JSON, as the files have it. Browsers and proxies may not keep it, since it holds users' text."""
    return Response(to_json(value), status, {"Cache-Control": "no-store"}, "application/json")


def explain_errors(app: FastAPI, for_clients: Callable[[str], str]) -> None:
    """Have every error come back as {"error": a sentence}. `for_clients` takes out what they should not see."""
    for kind in (*_STATUSES, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, partial(_explained, for_clients))


async def _explained(for_clients: Callable[[str], str], request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = reply({"error": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return reply({"error": f"{first['loc'][-1]}: {first['msg']}."}, 422)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return reply({"error": for_clients(str(error))}, status)
    return reply({"error": f"The server failed with a {type(error).__name__}. Its terminal has the details."}, 500)
