"""The gateway's HTTP client, which uses the same proxies and CA certificates as codex would."""

import contextlib
import ipaddress
import json
import socket
import ssl
import urllib.request
from collections.abc import AsyncIterator, Mapping

import aiohttp
import anyio
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from cowo._backend import Json
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import CowoError

_CONNECT_SECONDS = 30
_THIS_MACHINE = "localhost,127.0.0.0/8,0.0.0.0,::1"
NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
)


class Unreachable(Exception):
    """An error raised when no connection was made, so the service bills nothing."""


class _Resolver(AbstractResolver):
    """A DNS resolver that uses cowo's threads, as asyncio's pool fails at the process limit."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        try:
            found = await in_thread(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        except CowoError as shortage:
            raise OSError(None, str(shortage)) from None
        return [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=port,
                family=address_family,
                proto=protocol,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address_family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        """Do nothing, since the resolver holds no resources."""


class Upstream:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._tls: ssl.SSLContext | None = None
        self._loading_authorities = anyio.Lock(fast_acquire=True)
        self._session = aiohttp.ClientSession(
            # Connections are not reused. A kept one may turn out to be closed, and then nothing
            # tells whether the request was billed.
            connector=aiohttp.TCPConnector(limit=0, force_close=True, resolver=_Resolver()),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """Return the response once its headers have come. The caller must close it."""
        target = URL(url, encoded=url.isascii())
        tls = await self._authorities() if target.scheme == "https" else True
        try:
            return await self._session.request(
                method, target, headers=headers, data=body, ssl=tls, proxy=self._proxy(target)
            )
        except NEVER_SENT as error:
            # The whole text of a proxy's refusal has its URL, which may hold a password.
            reason = getattr(error, "message", error)
            raise Unreachable(f"cannot reach {target.origin()}: {reason}") from None

    async def aclose(self) -> None:
        await self._session.close()

    def _proxy(self, target: URL) -> str | None:
        """Return the proxy that codex would use for `target`, if any.

        Leaving the choice to aiohttp would also make it send passwords from ~/.netrc.
        """
        proxy = self._variable(f"{target.scheme}_proxy") or self._variable("all_proxy")
        direct = self._variable("no_proxy")
        if not proxy or _is_listed(target, direct) or _is_listed(target, _THIS_MACHINE):
            return None
        if proxy.startswith("socks"):
            raise Unreachable("cowo's gateway cannot use a SOCKS proxy; give it an HTTP proxy")
        return proxy if "://" in proxy else f"http://{proxy}"

    def _variable(self, name: str) -> str:
        return self._env.get(name.upper()) or self._env.get(name, "")

    async def _authorities(self) -> ssl.SSLContext:
        async with self._loading_authorities:
            self._tls = self._tls or await in_thread(self._load_authorities)
        return self._tls

    def _load_authorities(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if bundle := self._env.get("CODEX_CA_CERTIFICATE") or self._env.get("SSL_CERT_FILE"):
            try:
                context.load_verify_locations(bundle)
            except OSError as error:
                raise Unreachable(f"cannot read the certificates in {bundle}: {error}") from None
        return context


def _is_listed(target: URL, hosts: str) -> bool:
    """Return True if `hosts`, a list in the format of NO_PROXY, covers the target's host."""
    for entry in hosts.split(","):
        with contextlib.suppress(ValueError):
            network = ipaddress.ip_network(entry.strip(), strict=False)
            if ipaddress.ip_address(target.host or "") in network:
                return True
    bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return bool(bypass(f"{target.host}:{target.port}", {"no": hosts}))


async def json_objects(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
    """Yield the objects of a stream of server-sent events, or of JSON lines."""
    unfinished = bytearray()
    async for received in response.content.iter_any():
        unfinished += received
        if b"\n" in received:
            *lines, unfinished = unfinished.split(b"\n")
            for line in lines:
                if (data := line.removeprefix(b"data:").strip()).startswith(b"{"):
                    yield json.loads(data)
