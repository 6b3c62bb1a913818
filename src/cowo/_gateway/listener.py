"""The gateway's HTTP server, which serves only requests that have the secret and a known route."""

import contextlib
import hmac
import socket
from collections.abc import AsyncIterator, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from cowo._concurrency.descriptors import kept_from_forks
from cowo._gateway.exchange import Findings, ModelExchange
from cowo._gateway.litellm_child import LiteLLM
from cowo._gateway.route import SECRET_HEADER, Route
from cowo._gateway.turnstile import Turnstile
from cowo._gateway.upstream import Upstream

_BACKLOG = 4096
_LARGEST_REQUEST_BYTES = 1 << 30


@contextlib.asynccontextmanager
async def listening(
    routes: Mapping[str, Route],
    secret: str,
    turnstile: Turnstile,
    litellm: LiteLLM,
    env: Mapping[str, str],
    *,
    wants_deltas: bool,
) -> AsyncIterator[str]:
    """Serve on a free port of loopback, and yield its origin."""
    upstream = Upstream(env)
    findings = Findings()

    async def serve(request: web.Request) -> web.StreamResponse:
        if (route := routes.get(request.match_info["route"])) is None:
            raise web.HTTPNotFound
        exchange = ModelExchange(request, route, upstream, findings, wants_deltas=wants_deltas)
        return await exchange.respond(turnstile, litellm)

    with socket.create_server(("127.0.0.1", 0)) as port, kept_from_forks(port.fileno()):
        async with (
            contextlib.aclosing(upstream),
            serving(port, "/{route}/{path:.*}", serve, secret),
        ):
            yield f"http://127.0.0.1:{port.getsockname()[1]}"


@contextlib.asynccontextmanager
async def serving(
    port: socket.socket, path: str, handler: Handler, secret: str
) -> AsyncIterator[None]:
    """Give `handler` the requests for `path` that carry the secret, and refuse all others."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        offered = request.headers.get(SECRET_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(offered, secret.encode()):
            raise web.HTTPUnauthorized
        return await handler(request)

    app = web.Application(client_max_size=_LARGEST_REQUEST_BYTES)
    app.router.add_route("*", path, guarded)
    # An interrupted turn must hang up on the service too, which bills for as long as it writes.
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, port, backlog=_BACKLOG).start()
        yield
    finally:
        await runner.cleanup()
