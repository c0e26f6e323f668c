"""The two servers: that of a calibration, and that of a labelling."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict

import uvicorn
from fastapi import FastAPI, Response
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from llmconf import __version__, api
from llmconf.errors import InputError
from llmconf.labelling.sessions import LabelSession
from llmconf.routing import ReviewQueue
from llmconf.server import schemas
from llmconf.server.access import Access, AccessChecks
from llmconf.server.desks import Desk
from llmconf.server.label_desk import LabelDesk
from llmconf.server.metrics import OverviewGauges, RequestTiming
from llmconf.server.overview import Overviews
from llmconf.server.pages import page_routes
from llmconf.server.queue_desk import QueueDesk
from llmconf.server.replies import explain_errors, reply
from llmconf.server.routes import add_api_routes
from llmconf.server.service import Deadline, Loader, RoutingSettings, Service, tell
from llmconf.storage.files import PathLike
from llmconf.tasks.calibrated import AnyCalibrated, CalibratedTask

USUAL_MAX_BODY = 4 * 2**20
_LOOPBACK = Access()
_LONGEST_STOP_SECONDS = 30
_KEEP_ALIVE_SECONDS = 75  # longer than a load balancer keeps a connection, so that it never uses one that is closing


def _load(path: PathLike) -> AnyCalibrated:
    loaded: object = api.load(path)
    if not isinstance(loaded, CalibratedTask):
        raise InputError(f"{path} was calibrated on arrays, so it has no rows to serve.")
    return loaded


def create_app(
    calibration: PathLike,
    *,
    queue: ReviewQueue | None = None,
    log: PathLike | None = None,
    access: Access = _LOOPBACK,
    load: Loader = _load,
    deadline: Deadline = "auto",
    choices: Sequence[str] = (),
    min_retention: float | None = None,
    max_width: float | None = None,
    max_body: int = USUAL_MAX_BODY,
) -> FastAPI:
    """Make the application that `llmconf serve` runs. `run` starts it.

    Args:
        calibration: The file, which is taken up again whenever it changes.
        access: Where it listens, and whose requests it takes.
        load: Opens the file. Give your own if `llmconf.load` needs a pipeline or other functions for it.
        deadline: The seconds after which a row is escalated, or None. By default 10, if a model is called.
        max_body: The most bytes that a request may have.

    The other arguments are those of `Router`.
    """
    service = Service(calibration, load, RoutingSettings(queue, log, deadline, choices, min_retention, max_width))
    overviews = Overviews(service)
    service.metrics.registry.register(OverviewGauges(overviews))
    queue_desk = QueueDesk(queue, lambda: service.calibrated) if queue else None

    def desk() -> Desk:
        if queue_desk is None:
            raise HTTPException(404, "This server has no review queue. Start it with --queue FILE.")
        return queue_desk

    @asynccontextmanager
    async def following_the_file(app: FastAPI) -> AsyncIterator[None]:
        follower = asyncio.create_task(service.follow_the_file())
        yield
        follower.cancel()

    app = _guarded_app(access, max_body, following_the_file, service.without_folders)
    app.state.greeting = f"{service.router.guarantee}\nServing at"
    app.add_middleware(RequestTiming, metrics=service.metrics)
    add_api_routes(app, service)
    app.include_router(page_routes("overview.html", desk))
    app.get("/overview", include_in_schema=False)(lambda: reply(asdict(overviews.current())))
    app.get("/openapi.json", include_in_schema=False)(lambda: reply(_description(app, service, access)))
    return app


def _description(app: FastAPI, service: Service, access: Access) -> dict[str, object]:
    """Return the OpenAPI document, with the rows and the guarantee of the calibration that is in use now."""
    document = app.openapi()
    bodies = (schemas.row_model(service.calibrated), schemas.OutcomeBody)
    _, described = models_json_schema(
        [(body, "validation") for body in bodies], ref_template="#/components/schemas/{model}"
    )
    components: dict[str, object] = {"schemas": document["components"]["schemas"] | described["$defs"]}
    whole = document | {"info": document["info"] | {"description": service.router.guarantee}, "components": components}
    if access.token is None:
        return whole
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return whole | {"security": [{"token": []}]}


def label_in_browser(session: LabelSession, access: Access = _LOOPBACK) -> None:
    """Serve the review page for a labelling, until a labeller chooses Finish at its end, or until Ctrl-C."""
    desk = LabelDesk(session)
    app = _guarded_app(access, USUAL_MAX_BODY)
    app.include_router(page_routes("review.html", lambda: desk))

    @app.post("/review/finish")
    def finish() -> Response:
        if desk.standing().left:
            raise HTTPException(409, "An answer was taken back, so there is more to label.")
        app.state.server.should_exit = True
        return reply({})

    app.state.greeting = "Label at"
    run(app)


def _guarded_app(
    access: Access, max_body: int, lifespan: Lifespan[FastAPI] | None = None, for_clients: Callable[[str], str] = str
) -> FastAPI:
    app = FastAPI(
        title="llmconf",
        version=__version__,
        openapi_url=None,  # and so no /docs, whose page loads scripts from other hosts
        lifespan=lifespan,
        responses=schemas.ERRORS,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.access = access
    app.add_middleware(AccessChecks, access=access, max_body=max_body)
    explain_errors(app, for_clients)
    return app


def run(app: FastAPI) -> None:
    """Serve an application of `create_app` until Ctrl-C or SIGTERM. Requests that have begun are answered first."""
    access: Access = app.state.access
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_LONGEST_STOP_SECONDS,
    )
    app.state.server = server = uvicorn.Server(config)
    with access.listen() as listener, _stopping_quietly(server):
        tell(f"{app.state.greeting} {access.url(listener)} (Ctrl-C stops it)")
        server.run([listener])


@contextmanager
def _stopping_quietly(server: uvicorn.Server) -> Iterator[None]:
    """After its clean stop, uvicorn raises the signal again. Without a handler, that would end the process."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {each: signal.signal(each, server.handle_exit) for each in signals}
    try:
        yield
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)
