"""Detecting which API to use for a service of which the user has given only the URL."""

import re
from collections.abc import Mapping

import aiohttp
import anyio

from cowo._gateway.route import Api
from cowo._gateway.upstream import Unreachable, Upstream

_PATIENCE_SECONDS = 30
_LLAMA_CPP = re.compile(r'^llama\.cpp|"owned_by": ?"llamacpp"')
_OLLAMA = re.compile(r' \{"version": ?"[^"]*"\}$')


async def find_api(upstream: Upstream, url: str, query: str, headers: Mapping[str, str]) -> Api:
    """Probe the server, and return "responses" unless it is llama.cpp or Ollama.

    Their Responses endpoints mislead: llama.cpp ignores a schema, and both report an answer that
    was cut off as complete.
    """

    async def read(page_url: str) -> str:
        async with await upstream.send("GET", page_url + query, headers) as response:
            page = await response.text(errors="replace") if response.ok else ""
            return f"{response.headers.get('Server')} {page}"

    try:
        with anyio.fail_after(_PATIENCE_SECONDS):
            if _LLAMA_CPP.search(await read(f"{url}/models")):
                return "chat"
            is_ollama = _OLLAMA.search(await read(ollama_url(url, "version")))
            return "ollama" if is_ollama else "responses"
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unreachable(f"{url} does not say which server it is: {error!r}") from None


def ollama_url(url: str, endpoint: str) -> str:
    """Return the URL of an endpoint of Ollama's native API, given the `/v1` URL."""
    return f"{url.removesuffix('/v1')}/api/{endpoint}"
