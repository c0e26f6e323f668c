"""The routes that programs call."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import JsonValue
from starlette.exceptions import HTTPException

from llmconf.backends.event_loops import in_thread
from llmconf.data.cells import excerpt
from llmconf.data.tables import Row
from llmconf.errors import BackendError, InputError
from llmconf.routing import Decision
from llmconf.server import schemas
from llmconf.server.replies import body_of, reply
from llmconf.server.service import Service
from llmconf.tasks.predictions import Prediction
from llmconf.text.json_replies import storable

_Endpoint = Callable[[Request], Coroutine[object, object, Response]]
_ROW = {"$ref": "#/components/schemas/Row"}
_OUTCOME = {"$ref": "#/components/schemas/OutcomeBody"}


class _PlainRoute(APIRoute):
    """A route whose function takes the request as it is. Working out its arguments would add a fifth to the time."""

    def get_route_handler(self) -> _Endpoint:
        return self.endpoint


def add_api_routes(app: FastAPI, service: Service) -> None:
    """The bodies are read by the task, as from Python. The models of `schemas` only describe them."""
    predicted: Any = schemas.prediction_model(service.calibrated)
    one_or_many = {"anyOf": [_ROW, {"type": "array", "items": _ROW}]}

    def posted_to(path: str, takes: object, gives: object) -> Callable[[_Endpoint], None]:
        body = {"requestBody": {"required": True, "content": {"application/json": {"schema": takes}}}}
        return partial(
            app.router.add_api_route,
            path,
            methods=["POST"],
            response_model=gives,
            openapi_extra=body,
            route_class_override=_PlainRoute,
        )

    @posted_to("/v1/route", takes=_ROW, gives=schemas.RouteReply)
    async def route(request: Request) -> Response:
        """Answer a row or escalate it. The decision is in the queue and the log before the reply is sent."""
        decision = await service.routing.decide(_as_row(await body_of(request), service))
        if decision.retried:
            service.metrics.retries.inc()
        else:
            service.metrics.decisions.labels(decision.reason or "automatic").inc()
        guarded = {} if decision.proposed is None else {"proceed": decision.proceed}
        return reply(decision.to_dict() | {"answer": storable(decision.answer)} | guarded)

    @posted_to("/v1/predict", takes=one_or_many, gives=predicted | list[predicted])
    async def predict(request: Request) -> Response:
        """Predict a row, or a list of rows. Nothing is stored."""
        body = await body_of(request)
        if isinstance(body, list):
            return reply(await _predict_list(body, service))
        return reply(_prediction(await service.predicting.decide(_as_row(body, service)), 0))

    @app.get("/v1/tickets/{ticket}", response_model=schemas.TicketReply)
    def get_ticket(ticket: int) -> Response:
        """Tell whether an escalation is still open, and give its reviewed answer."""
        if service.router.queue is None:
            raise HTTPException(404, "This server has no queue, and so no tickets. Start it with --queue FILE.")
        item = service.router.queue.get(ticket)
        answered = {"answer": item.right_answer, "correct": item.correct, "reviewer": item.reviewer}
        return reply({"ticket": item.id, "id": item.input.get("id"), "open": item.open} | answered)

    @posted_to("/v1/outcomes", takes=_OUTCOME, gives=schemas.OutcomeReply)
    async def add_outcome(request: Request) -> Response:
        """Give the monitor the truth for a routed row. Sending another one corrects it."""
        body = await body_of(request)
        if service.monitor is None or service.router.log is None:
            raise InputError("This server has no log to keep outcomes in. Start it with --log FILE.")
        if not isinstance(body, dict) or body.get("id") is None:
            raise InputError('Send an object with the id of a routed row and its truth, as in {"id": 7, "truth": "B"}.')
        name = body.pop("id")
        await in_thread(service.monitor.add_outcome, name, body)
        return reply({"id": name})

    @app.get("/health", response_model=schemas.HealthReply)
    async def health() -> Response:
        """Tell that the server takes requests, and with which calibration. It needs no token."""
        calibrated = service.calibrated
        in_use = {"task": calibrated.task, "calibration_id": calibrated.calibration_id}
        return reply({"status": "ok", **in_use, "file_refused": service.refused_file is not None})

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def metrics() -> Response:
        """Give the counters and gauges in Prometheus' text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _as_row(given: JsonValue, service: Service) -> Row:
    if isinstance(given, str):
        return service.calibrated.adapter.row_of_text(given)
    if not isinstance(given, dict):
        raise InputError(f'A row is a JSON object, such as {{"question": "..."}}; found {excerpt(given)}.')
    return given


async def _predict_list(given: Sequence[JsonValue], service: Service) -> list[Row]:
    """Predict a few rows at a time, so that other requests get their turn and each row has the whole deadline."""
    rows = []
    for position, each in enumerate(given):
        with _naming_row(position):
            rows.append(_as_row(each, service))
    predictions: list[Row] = []
    while some := rows[len(predictions) : len(predictions) + service.predicting.rows_at_once]:
        for decision in await asyncio.gather(*map(service.predicting.decide, some), return_exceptions=True):
            with _naming_row(len(predictions)):
                if isinstance(decision, BaseException):
                    raise decision
                predictions.append(_prediction(decision, len(predictions)))
    return predictions


@contextmanager
def _naming_row(position: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Row {position + 1} of the list: {error}") from error


def _prediction(decision: Decision[Prediction], position: int) -> Row:
    """A row without an id gets its position in its own request, whatever batch it was in."""
    if decision.prediction is None:
        failure = BackendError if decision.reason in ("timeout", "backend_error") else InputError
        raise failure(decision.error or f"The row cannot be predicted: {decision.reason}.")
    name = decision.input.get("id")
    return decision.prediction.to_dict() | {"id": position if name is None else name}
