"""The worker's HTTP port. It only reads, and it has a thread of its own, so that it answers during a long batch."""

import asyncio
import logging
import os
import threading

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from ...models.errors import DriftwellError
from ..dashboard.follower import Follower
from ..dashboard.routes import dashboard_routes
from ..settings import Settings
from .access import Access
from .health import Health
from .metrics import Metrics

log = logging.getLogger(__name__)
_EMPTY_TEXT = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly adds its rules to an empty <style>
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_TEXT}; connect-src 'self'; img-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Server": "driftwell",
}


def new_site(settings: Settings, partition_counts: dict[str, int], health: Health, metrics: Metrics) -> web.Application:
    access = Access(settings)
    public = {"/healthz", "/readyz"} if metrics.key_patterns else {"/healthz", "/readyz", "/metrics"}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in public:
            access.check(request)
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="stalled", status=503) if health.stalled else web.Response(text="alive")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ready") if health.ready else web.Response(text="recovering", status=503)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    site = web.Application(middlewares=[guard])
    site.on_response_prepare.append(add_headers)
    site.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", scrape)])
    site.add_routes(dashboard_routes(Follower(settings, partition_counts)))
    return site


def serve(site: web.Application, host: str, port: int) -> None:
    """Returns once it listens, and serves until the process ends."""

    async def listen() -> str:
        await (runner := web.AppRunner(site, access_log=None)).setup()
        await (listener := web.TCPSite(runner, host, port)).start()
        return listener.name

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()
    try:
        address = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise DriftwellError(f"cannot listen on {host}, port {port}: {cause}") from error
    log.info("Serving the dashboard, /metrics, /healthz and /readyz at %s", address)
