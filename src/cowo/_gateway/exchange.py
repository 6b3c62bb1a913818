"""Handling one request from codex, from its arrival at the gateway to the end of its response."""

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from typing import get_args

import aiohttp
import anyio
from aiohttp import web

from cowo._backend import Json
from cowo._backend.sampling import ZERO_WHERE_TAKEN
from cowo._gateway import dialects, ollama
from cowo._gateway.chat_request import chat_request
from cowo._gateway.chat_stream import failure_event, response_events
from cowo._gateway.endings import finished_only
from cowo._gateway.flat_tools import FlatTools
from cowo._gateway.litellm_child import LiteLLM
from cowo._gateway.plain_form import plain_request, schema_of, with_schema
from cowo._gateway.refusals import Feature, Refusal
from cowo._gateway.route import SECRET_HEADER, UNREACHABLE_STATUS, Api, Route
from cowo._gateway.turnstile import Turnstile
from cowo._gateway.upstream import Unreachable, Upstream, json_objects
from cowo._text import digest

# These headers describe one connection or one body, and so are not passed on.
_OWN_HEADERS = {
    *("host", "connection", "keep-alive", "transfer-encoding", "accept-encoding"),
    *("content-length", "content-encoding"),
}
_SIGN_OF_LIFE_SECONDS = 5
_LOWEST_OWN_LIMIT = 1_000
_API_TO_TRY_NEXT: dict[Api, Api] = {"ollama": "responses", "responses": "chat"}
_UNREADABLE = (aiohttp.ClientError, OSError, ValueError, LookupError, TypeError, AttributeError)


@dataclass(slots=True)
class Findings:
    """What the gateway has learnt about services, so that it asks each of them only once."""

    apis: dict[str, Api] = field(default_factory=dict)
    """The API to use, by the service's URL."""
    finding: dict[str, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    refused: dict[str, set[Feature]] = field(default_factory=dict)
    """The features that a service has refused, by a digest of URL, model, effort and schema."""


class ModelExchange:
    def __init__(
        self,
        request: web.Request,
        route: Route,
        upstream: Upstream,
        findings: Findings,
        *,
        wants_deltas: bool,
    ) -> None:
        self._request = request
        self._route = route
        self._upstream = upstream
        self._findings = findings
        self._wants_deltas = wants_deltas
        self._query = "".join(request.raw_path.partition("?")[1:])
        withheld = _OWN_HEADERS | (set() if route.is_litellm else {SECRET_HEADER.lower()})
        self._headers = {
            name: value for name, value in request.headers.items() if name.lower() not in withheld
        }
        self._response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def respond(self, turnstile: Turnstile, litellm: LiteLLM) -> web.StreamResponse:
        try:
            if self._request.match_info["path"] != "responses":
                return await self._pass_on()
            return await self._ask_model(turnstile, litellm)
        except Unreachable as error:
            return web.json_response({"error": {"message": str(error)}}, status=UNREACHABLE_STATUS)
        except _UNREADABLE as error:
            # This is reported inside the stream, and not as an HTTP error, because an HTTP error
            # counts as free and the service may have billed for the request.
            cause = f"{type(error).__name__}: {error}"
            message = f"the service's response broke off, or cannot be read ({cause})"
            with contextlib.suppress(ConnectionError):
                await self._write(failure_event({"message": message}))
            return self._response

    async def _pass_on(self) -> web.Response:
        """Serve a request that asks no model for anything, such as one for the list of models."""
        path = self._request.match_info["path"]
        if self._route.is_strict and path.startswith("responses"):
            raise web.HTTPBadRequest(text=f"a strict cap cannot bound the cost of /{path}")
        url = f"{self._route.url}/{path}{self._query}"
        body = await self._request.read()
        sending = self._upstream.send(self._request.method, url, self._headers, body or None)
        async with await sending as reply:
            return web.Response(status=reply.status, body=await reply.read(), headers=_kept(reply))

    async def _ask_model(self, turnstile: Turnstile, litellm: LiteLLM) -> web.StreamResponse:
        route = self._route
        body = json.loads(await self._request.read())
        tools = FlatTools(body) if route.is_plain else None
        if tools:
            body = plain_request(body, tools)
        if route.temperature is not None:
            body["temperature"] = 0 if route.temperature == ZERO_WHERE_TAKEN else route.temperature
        limit = await turnstile.wait(body) if route.is_strict else route.max_output_tokens
        if limit:
            body["max_output_tokens"] = limit
        # LiteLLM's port stays open if its process dies, so a request would hang instead of failing.
        if route.is_litellm:
            await litellm.revive()

        api, reply = await self._negotiate(body)
        if route.may_lack_responses and isinstance(reply, Refusal) and reply.lacks_the_api:
            route = replace(route, api="chat", is_plain=True)
            self._route = route
            tools = FlatTools(body)
            body = plain_request(body, tools)
            api, second = await self._negotiate(body)
            reply = reply if isinstance(second, Refusal) and second.lacks_the_api else second
        if isinstance(reply, Refusal):
            status, error = reply.for_codex()
            return web.Response(status=status, text=json.dumps(error), headers=reply.headers)
        async with reply:
            self._response.headers.update(_kept(reply) | {"Content-Type": "text/event-stream"})
            events = json_objects(reply)
            if api != "responses":
                events = response_events(ollama.chat_chunks(events) if api == "ollama" else events)
            await self._stream(finished_only(events, body, route, tools))
        return self._response

    async def _negotiate(self, body: Json) -> tuple[Api, aiohttp.ClientResponse | Refusal]:
        """Send the request, and retry for as long as the service's error suggests a change.

        The change is another API, half the output limit that cowo chose, or one feature less.
        """
        route = self._route
        findings = self._findings
        kind = digest(route.url, body["model"], body.get("reasoning"), schema_of(body))
        refused = set(findings.refused.get(kind, ()))
        api = route.api or await self._known_api()
        first_refusal = None
        while isinstance(reply := await self._send(body, api, refused), Refusal):
            own_limit = 0 if route.max_output_tokens else body.get("max_output_tokens") or 0
            if reply.lacks_the_api and route.api is None and api in _API_TO_TRY_NEXT:
                api = _API_TO_TRY_NEXT[api]
                first_refusal = reply
            elif own_limit // 2 >= _LOWEST_OWN_LIMIT and reply.finds_too_high(own_limit):
                body["max_output_tokens"] //= 2
            elif blamed := next(filter(reply.blames, self._dispensable(body, refused)), None):
                refused.add(blamed)
            else:
                # The server may have been failing when it was probed too, so its API is detected
                # again next time.
                if reply.status >= 500:
                    findings.apis.pop(route.url, None)
                return api, first_refusal if first_refusal and reply.lacks_the_api else reply
        if route.api is None:
            findings.apis[route.url] = api
        if refused:
            findings.refused[kind] = refused
        return api, reply

    async def _known_api(self) -> Api:
        url = self._route.url
        apis = self._findings.apis
        async with self._findings.finding[url]:
            if url not in apis:
                apis[url] = await dialects.find_api(self._upstream, url, self._query, self._headers)
        return apis[url]

    def _dispensable(self, body: Json, refused: set[Feature]) -> list[Feature]:
        """Return the features of the request that could still be dropped or replaced."""
        is_sent = {
            "temperature": self._route.temperature == ZERO_WHERE_TAKEN,
            "effort": (body.get("reasoning") or {}).get("effort"),
            "max_tokens": "max_output_tokens" in body,
            "stream_options": True,
            "schema": schema_of(body),
        }
        features = get_args(Feature) if self._route.is_plain else ()
        return [feature for feature in features if is_sent[feature] and feature not in refused]

    async def _send(
        self, body: Json, api: Api, refused: set[Feature]
    ) -> aiohttp.ClientResponse | Refusal:
        route = self._route
        if route.is_plain:
            body = with_schema(
                dict(body), is_refused="schema" in refused, excludes_tools=api != "responses"
            )
        if "temperature" in refused and route.temperature == ZERO_WHERE_TAKEN:
            del body["temperature"]
        if "effort" in refused:
            del body["reasoning"]

        url = f"{route.url}/responses"
        if api == "ollama":
            url = dialects.ollama_url(route.url, "chat")
            body = ollama.ollama_request(chat_request(body))
        elif api == "chat":
            url = f"{route.url}/chat/completions"
            body = chat_request(body)
            if "stream_options" in refused:
                del body["stream_options"]
            if "max_tokens" in refused and "max_tokens" in body:
                body["max_completion_tokens"] = body.pop("max_tokens")

        data = json.dumps(body).encode()
        reply = await self._upstream.send("POST", url + self._query, self._headers, data)
        if reply.ok:
            return reply
        async with reply:
            return Refusal(url, reply.status, await reply.text(errors="replace"), _kept(reply))

    async def _stream(self, events: AsyncIterator[Json]) -> None:
        """Write the events to codex.

        Deltas cost codex CPU. If nobody listens to them, only enough are sent to prevent a timeout.
        """
        await self._response.prepare(self._request)
        last_write = time.monotonic()
        async for event in events:
            is_wanted = self._wants_deltas or not event.get("type", "").endswith(".delta")
            if is_wanted or time.monotonic() - last_write > _SIGN_OF_LIFE_SECONDS:
                last_write = time.monotonic()
                await self._write(event)

    async def _write(self, event: Json) -> None:
        await self._response.prepare(self._request)
        await self._response.write(f"data: {json.dumps(event)}\n\n".encode())


def _kept(reply: aiohttp.ClientResponse) -> dict[str, str]:
    headers = reply.headers.items()
    return {name.title(): value for name, value in headers if name.lower() not in _OWN_HEADERS}
