"""Serves a watched grid on loopback, to whoever has the token."""

from __future__ import annotations

import asyncio
import getpass
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

from orchestrator.commands.watch.live_page import LivePage
from orchestrator.errors import InputError, OrchError
from orchestrator.request import Request
from orchestrator.terminal import say, show

HOST = "127.0.0.1"
USUAL_PORT = 8866
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def watch(request: Request, select: str | None, port: int | None) -> None:
    """Returns on Ctrl-C."""
    with _listener(port) as listener:
        live = LivePage(request, select)
        asyncio.run(_serve(live, listener))


def _listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listener(0)
        raise InputError(
            f"cannot listen on port {port}: {error.strerror}. Give --port another, or leave it out."
        ) from None


async def _serve(live: LivePage, listener: socket.socket) -> None:
    token, port = secrets.token_hex(24), listener.getsockname()[1]
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(_application(live, token), access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    show(f"Watching {live.name} at http://{HOST}:{port}/?token={token}", flush=True)
    tunnel = f"ssh -L {port}:{HOST}:{port} {getpass.getuser()}@{socket.gethostname()}"
    say(f"From another machine, first run `{tunnel}`. Ctrl-C ends this, and the run goes on.")
    await stop.wait()
    await runner.cleanup()


def _application(live: LivePage, token: str) -> web.Application:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.query.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(given, token.encode()):
            text = "Open the whole address that `orch watch` printed, with its token."
            return web.Response(status=403, text=text, headers=_HEADERS)
        try:
            response = await handler(request)
        except (OrchError, OSError) as error:
            response = web.Response(status=503, text=f"The store cannot be read: {error}")
        response.headers.update(_HEADERS)
        # The page often comes through an ssh tunnel.
        response.enable_compression()
        return response

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=await asyncio.to_thread(live.page), content_type="text/html")

    async def update(request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(live.changes, request.query))

    application = web.Application(middlewares=[guarded])
    application.add_routes([web.get("/", page), web.get("/update", update)])
    return application
