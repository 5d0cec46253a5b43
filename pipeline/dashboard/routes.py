"""The dashboard's page, and the one request that it repeats."""

import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import orjson
from aiohttp import web

from .follower import Follower
from .keys import ORDERS

_STATIC = Path(__file__).with_name("static")
_KEYS_LISTED = 50
_REVALIDATE = {"Cache-Control": "private, no-cache"}


def _plotly() -> Path:
    return Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


@cache
def _plotly_prelude() -> str:
    """A script that stops Plotly from adding its styles for maps, which the security policy would refuse.

    Plotly adds them unless an element has their id, and that changes with its version.
    """
    ids = re.findall(r'getElementById\("([0-9a-f]{64})"\)', _plotly().read_text(encoding="utf-8"))
    return "".join(f'document.head.appendChild(document.createElement("meta")).id = "{name}";' for name in ids)


def dashboard_routes(follower: Follower) -> list[web.RouteDef]:
    settings = follower.settings
    files = {f"/static/{file.name}": file for file in _STATIC.iterdir()} | {"/": _STATIC / "index.html"}

    async def send_file(request: web.Request) -> web.FileResponse:
        return web.FileResponse(files[request.path], headers=_REVALIDATE)

    async def send_plotly(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_plotly(), headers=_REVALIDATE)

    async def send_prelude(_: web.Request) -> web.Response:
        return web.Response(text=_plotly_prelude(), content_type="text/javascript")

    async def send_state(request: web.Request) -> web.Response:
        if (order := request.query.get("order", "accuracy")) not in ORDERS:
            raise web.HTTPBadRequest(text=f"order must be one of {', '.join(ORDERS)}")
        with follower.watch() as board:
            listed = board.keys.find(request.query.get("search", ""), order, _KEYS_LISTED)
            chosen = board.keys.named(request.query.get("key"), request.query.get("partition"))
            state = board.overview() | {"keys": listed, "key": chosen and chosen.detail()}
        state |= {"app": settings.app, "topic": settings.topic("examples"), "metrics_every": settings.metrics_every}
        return web.Response(body=orjson.dumps(state), content_type="application/json")

    handlers = dict.fromkeys(files, send_file) | {"/static/plotly.js": send_plotly, "/api/state": send_state}
    handlers["/static/before-plotly.js"] = send_prelude
    return [web.get(path, handler) for path, handler in handlers.items()]
