"""The pages' files, and the routes that the review page calls."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field, JsonValue
from starlette.exceptions import HTTPException

from llmconf.server.cards import Card
from llmconf.server.desks import Desk, Standing
from llmconf.server.replies import reply

# The types are spelt out because Windows may list .js as plain text, which a browser does not run.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in (Path(__file__).parent / "static").iterdir() if path.suffix in _MEDIA_TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class PageAction(BaseModel):
    """What the page sends. `holder` names the open page, and `reviewer` the person, who may not have said."""

    holder: str = Field(max_length=80)
    reviewer: str = Field("", max_length=80)
    key: str = ""
    skipped: list[str] = []
    cells: dict[str, JsonValue] | None = None
    correcting: bool = False

    @property
    def name(self) -> str:
        return self.reviewer.strip() or "person"


@dataclass(frozen=True)
class PageState:
    """What the page shows next."""

    card: Card | None
    progress: Standing
    serving: bool


def page_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], headers=_HEADERS, media_type=_MEDIA_TYPES[_FILES[name].suffix])


def page_routes(front_page: str, desk: Callable[[], Desk]) -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    routes.get("/static/{name}")(page_file)
    routes.get("/")(lambda: page_file(front_page))
    routes.get("/review")(lambda: page_file("review.html"))

    def showing(card: Card | None) -> Response:
        return reply(asdict(PageState(card, desk().standing(), desk().serving)))

    @routes.post("/review/next")
    def take(action: PageAction) -> Response:
        return showing(desk().take(action.holder, action.skipped))

    @routes.post("/review/open")
    def open_card(action: PageAction) -> Response:
        return showing(desk().card(action.key))

    @routes.post("/review/undo")
    def undo(action: PageAction) -> Response:
        return showing(desk().undo(action.key, action.name, action.holder))

    @routes.post("/review/decide")
    def decide(action: PageAction) -> Response:
        return reply({"answer": desk().decide(action.key, action.cells, action.name, action.correcting)})

    @routes.post("/review/release")
    def release(action: PageAction) -> Response:
        desk().release(action.key)
        return reply({})

    @routes.get("/review/recent")
    def recent() -> Response:
        return reply(list(map(asdict, desk().recent())))

    return routes
