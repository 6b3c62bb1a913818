"""The gateway of one app-server: a local HTTP proxy that can change codex's model requests.

The gateway opens no port, and imports no HTTP library, until it is used.
"""

import contextlib
import importlib
import secrets
from collections.abc import Mapping

import anyio

from cowo._backend import Json
from cowo._concurrency.sync_calls import in_thread
from cowo._gateway.litellm_child import LiteLLM
from cowo._gateway.route import SECRET_HEADER, Route
from cowo._gateway.turnstile import Turnstile
from cowo._text import digest


class Gateway:
    def __init__(self, env: Mapping[str, str], *, wants_deltas: bool) -> None:
        """Set `wants_deltas` if anyone listens to a response while it is being written."""
        self._secret = secrets.token_urlsafe(32)
        self.turnstile = Turnstile()
        self.litellm = LiteLLM(env, self._secret)
        self._env = env
        self._wants_deltas = wants_deltas
        self._routes: dict[str, Route] = {}
        self._origin: str | None = None
        self._starting = anyio.Lock(fast_acquire=True)
        self._resources = contextlib.AsyncExitStack()

    async def provider_for(self, route: Route, original: Json) -> tuple[str, Json]:
        """Return the name and settings of a codex provider that goes along `route`.

        `original` has the settings with which codex would reach the service itself.
        """
        async with self._starting:
            if self._origin is None:
                with anyio.CancelScope(shield=True):
                    await self._start()
        name = f"cowo-{digest(route, original)[:16]}"
        self._routes[name] = route
        return name, {
            "name": name,
            **original,
            "base_url": f"{self._origin}/{name}",
            "wire_api": "responses",
            "http_headers": {**original.get("http_headers", {}), SECRET_HEADER: self._secret},
            "supports_websockets": False,
            # Codex would make these retries without running the hooks that cowo bills requests by.
            "request_max_retries": 0,
        }

    def route_of(self, provider_name: str) -> Route | None:
        return self._routes.get(provider_name)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._resources.aclose()
            await self.litellm.aclose()

    async def _start(self) -> None:
        # The import takes long enough to stall every other agent on this loop.
        await in_thread(importlib.import_module, "cowo._gateway.listener")
        from cowo._gateway.listener import listening

        listener = listening(
            self._routes,
            self._secret,
            self.turnstile,
            self.litellm,
            self._env,
            wants_deltas=self._wants_deltas,
        )
        self._origin = await self._resources.enter_async_context(listener)
