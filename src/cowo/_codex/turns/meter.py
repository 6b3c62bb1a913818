"""Metering a turn's model requests, including those of its sub-agents.

Each request waits for *admission*, which is the observer's permission under the budget and the rate
limits, and is billed afterwards. It usually waits in a hook that codex runs before every request.
Under a strict spending cap it waits at the *turnstile* instead: a holding point in cowo's local
HTTP gateway, where the request's size is known. Either way, its token usage comes from a second
hook that codex runs after the request.
"""

import contextlib
import functools
import itertools
import json
import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import anyio
import anyio.abc

from cowo._backend import Ask, Billed, Json, Observer, Sent, TurnRequest
from cowo._backend.sizes import BYTES_PER_TOKEN, size_of
from cowo._codex.app_server import hooks
from cowo._codex.app_server.server import Server
from cowo._codex.protocol import items
from cowo._codex.thread_setup import history
from cowo._codex.thread_setup.threads import Thread
from cowo._errors import AgentError, CodexUnavailable, CowoError, InvalidArgument
from cowo._gateway.turnstile import Contents
from cowo._usage import Usage

log = logging.getLogger("cowo")

# These errors mean that the provider had accepted the request, and may bill it. After any other
# failure it bills nothing.
_ACCEPTED = re.compile(
    r"stream disconnected|Incomplete response|timed out|while reading the server"
)
_NOT_CONNECTED = re.compile(r"error sending request|Connection refused|failed to lookup address")
_TIERS = {"priority": "fast", "default": None}
_BRIEF_HOLD_SECONDS = 0.1
"""A wait for admission that is longer than this wakes the turn, to restart its idle timeout."""
# This estimates the tokens of a response that reports no usage. Prose has about 4 bytes a token,
# but a cap should err on the safe side.
_CAUTIOUS_BYTES_PER_TOKEN = 3
_PREAMBLE_BYTES = {False: 48_000, True: 1_500}
"""The size of codex's own instructions and tools, by whether the agent has `lean=True`."""


@dataclass(slots=True)
class _Metered:
    """The metering state of one thread: the agent's own, or a sub-agent's."""

    id: str
    model: str
    unbilled_bytes: int = 0
    """The size of what has been added to the thread's history since the last bill."""
    billed_tokens: int = 0
    """The last bill's total, all of which the next request sends again as input."""
    response_bytes: int = 0
    turn_id: str = ""
    gate: hooks.HookGate | None = None
    admitting: anyio.CancelScope | None = None
    """The scope of the task that seeks admission. It is set while a request is being held."""
    sent_contents: Contents | None = None
    """The contents of the thread's latest request, if that went through the turnstile."""
    billed_contents: tuple[Contents, int] | None = None
    """The contents and total tokens of the latest such request that reported its usage."""
    sent: Ask | None = None
    completed: bool = False
    """True if the request in `sent` has completed without reporting any usage."""
    settled_by_hook: bool = False


_Admit = Callable[[_Metered], Awaitable[None]]


class Meter:
    def __init__(
        self,
        server: Server,
        thread: Thread,
        request: TurnRequest,
        observer: Observer,
        tasks: anyio.abc.TaskGroup,
        on_change: Callable[[], None],
    ) -> None:
        self.refusal: CowoError | None = None
        """The error with which a request was refused. Once it is set, none is let through."""
        self.is_bypassed = False
        """True if a refused request was sent anyway, because its hook failed."""
        self._server = server
        self._thread = thread
        self._request = request
        self._observer = observer
        self._tasks = tasks
        self._on_change = on_change
        self._own = _Metered(thread.id, thread.model, request.size)
        self._threads = {thread.id: self._own}
        self._numbers = itertools.count()
        self._context_window: int | None = None
        self._closing = False
        is_strict = thread.route and thread.route.is_strict
        self._turnstile = server.gateway.turnstile if is_strict else None

    @property
    def held(self) -> int:
        """The number of requests that are waiting for admission."""
        return sum(bool(thread.admitting) for thread in self._threads.values())

    @property
    def has_requests_in_flight(self) -> bool:
        return any(thread.sent for thread in self._threads.values())

    async def start(self) -> None:
        """Prepare to hold requests. Call this before the turn starts.

        If codex will not run the hooks, the whole turn is admitted here, as one unmetered request.
        """
        server = self._server
        spec = self._request.spec
        users = await server.config(spec.cwd)
        self._context_window = (await server.config_for(spec)).get("model_context_window")
        if self._request.reserve:
            if "chatgpt" not in (server.credential or ""):
                raise InvalidArgument(
                    f"a reserve is a share of a ChatGPT plan, and codex uses {server.credential}"
                )
            await server.plan.read_once(server.request)
            server.plan.require_left(self._request.reserve)
        decisive = users.get("features"), users.get("hooks"), spec.config
        if reason := await server.hooks.why_not_run(server.request, self._thread.id, decisive):
            ask = self._ask(self._own, unmetered=reason)
            await self._observer.admit(ask)
            self._send(self._own, ask)
        else:
            self._own.gate = await server.hooks.open_gate(self._thread.id)

    def read(self, method: str, params: Json) -> None:
        if (thread := self._threads.get(thread_id := params["threadId"])) is None:
            thread = _Metered(thread_id, self._thread.model)
            self._threads[thread_id] = thread
        match method:
            case "hook/started" | "hook/completed" if hooks.is_ours(run := params["run"]):
                is_before = run["eventName"] == "preModelRequest"
                if method == "hook/started" and is_before:
                    self._hook_started(thread, params)
                elif method == "hook/completed" and params["turnId"] == thread.turn_id:
                    handle = self._hook_ended if is_before else self._reported
                    handle(thread, run)
            case "rawResponseItem/completed" if history.from_raw(item := params["item"]):
                is_response = item.get("role") == "assistant" or item["type"] == "reasoning"
                if is_response or items.is_call(item):
                    thread.response_bytes += size_of(item)
                # The agent's own prompt arrives before its first request, and is already counted.
                elif thread.turn_id or thread is not self._own:
                    thread.unbilled_bytes += size_of(item)
            case "rawResponse/completed":
                self._response_completed(thread, params.get("usage"))
            case "thread/tokenUsage/updated" if self._thread.forked and not self._own.gate:
                self._fork_without_hooks_reported(params["tokenUsage"])
            case "turn/completed":
                self._stop_admitting(thread)
                self._settle_unreported(thread)

    def stop_admitting(self) -> None:
        self._closing = True

    async def aclose(self) -> None:
        """Bill the requests that never reported, and close the pipes. Call this after the turn
        ends.
        """
        for thread in self._threads.values():
            self._settle_unreported(thread)
            self._server.hooks.forget(thread.turn_id)
            self._server.gateway.turnstile.forget(thread.turn_id)
            if thread.gate:
                await thread.gate.aclose()

    def _hook_started(self, thread: _Metered, params: Json) -> None:
        self._settle_unreported(thread)
        thread.turn_id = params["turnId"]
        self._start_admitting(thread, self._admit_at_hook)

    def _start_admitting(self, thread: _Metered, admit: _Admit) -> None:
        self._stop_admitting(thread)
        thread.admitting = anyio.CancelScope()
        if not self._closing:
            self._tasks.start_soon(self._admit, thread, admit, thread.admitting)

    async def _admit(self, thread: _Metered, admit: _Admit, scope: anyio.CancelScope) -> None:
        since = time.monotonic()
        with scope:
            try:
                await admit(thread)
            except CowoError as error:
                self.refusal = self.refusal or error
        if self.refusal or time.monotonic() - since > _BRIEF_HOLD_SECONDS:
            self._on_change()

    async def _admit_at_hook(self, thread: _Metered) -> None:
        server = self._server
        if thread.gate is None:
            with anyio.CancelScope(shield=True):
                thread.gate = await server.hooks.open_gate(thread.id)
        assert thread.gate
        hook = await server.hooks.next_waiting(thread.turn_id)
        thread.gate.hold(hook)
        thread.model = self._name(hook.model)
        if self._request.reserve:
            server.plan.require_left(self._request.reserve)
        if self.refusal or self._closing:
            return
        if not self._turnstile:
            await self._ask_and_send(thread, self._ask(thread))
        thread.gate.let_through()

    async def _admit_at_turnstile(self, thread: _Metered) -> None:
        assert self._turnstile
        held = await self._turnstile.next_held(thread.turn_id)
        limit = self._thread.output_limit
        if self.refusal or self._closing:
            return
        ask = replace(
            self._ask(thread),
            most_input=held.contents.most_tokens(thread.billed_contents),
            cannot_escape=True,
            may_be_halved=limit.is_first_guess,
        )
        granted = await self._ask_and_send(thread, ask) or ask.most_output or 0
        if thread is self._own:
            limit.last_sent = granted
        thread.sent_contents = held.contents
        held.let_through(granted)

    async def _ask_and_send(self, thread: _Metered, ask: Ask) -> int | None:
        """Wait for admission, and return the request's output limit if that has been lowered."""
        lowered_limit = await self._observer.admit(ask)
        thread.admitting = None
        self._send(thread, ask)
        return lowered_limit

    def _hook_ended(self, thread: _Metered, run: Json) -> None:
        if thread.gate:
            thread.gate.reset()
        if not thread.admitting or self._closing:
            return
        if self._turnstile:
            self._start_admitting(thread, self._admit_at_turnstile)
        else:  # The hook ended before admission, so codex has sent the request.
            self._stop_admitting(thread)
            said = " ".join(entry["text"] for entry in run["entries"]) or run["status"]
            self._escaped(thread, f"the hook that asks before a request failed ({said})")

    def _escaped(self, thread: _Metered, reason: str) -> None:
        """Record a request that went out without admission, and ask whether the turn may go on."""
        ask = self._ask(thread, unmetered=reason)
        self._send(thread, ask)
        if not self._closing:
            self._tasks.start_soon(self._go_on_without_hook, ask)

    async def _go_on_without_hook(self, ask: Ask) -> None:
        try:
            await self._observer.admit(ask)
        except CowoError as error:
            # CodexUnavailable would stop every agent, but the cause, such as a deleted folder, may
            # affect only this one.
            hook_failed = isinstance(error, CodexUnavailable)
            self.refusal = self.refusal or (AgentError(error.message) if hook_failed else error)
            self.is_bypassed = True
            self._on_change()

    def _reported(self, thread: _Metered, run: Json) -> None:
        """Bill a request from the report of the hook that runs after it."""
        report = _report_in(run)
        if report is None or (ask := thread.sent) is None:
            return
        tokens = report["token_usage"]
        error = report["error"] or ""
        if thread is self._own:
            self._thread.response_id = report["response_id"]
            self._thread.output_limit.last_written = tokens["output_tokens"] if tokens else 0
        if tokens and tokens["input_tokens"] + tokens["output_tokens"]:
            usage = Usage(
                tokens["input_tokens"],
                tokens["cached_input_tokens"],
                tokens["output_tokens"],
                tokens["reasoning_output_tokens"],
                tokens["cache_write_input_tokens"],
            )
            self._bill(thread, ask, usage)
            if thread.sent_contents:
                thread.billed_contents = thread.sent_contents, usage.total
            thread.settled_by_hook = report["status"] == "completed"
            if report["kind"] != "sampling":  # Compaction leaves only its own output.
                thread.billed_tokens = 0
                thread.unbilled_bytes = usage.output * BYTES_PER_TOKEN
        elif report["status"] == "completed":
            # The request is billed by its size later, once all of its items have arrived.
            thread.completed = True
        elif report["status"] == "failed" and (
            not _ACCEPTED.search(error) or _NOT_CONNECTED.search(error)
        ):
            self._bill(thread, ask, Usage())
        else:
            self._bill(thread, ask, None)

    def _response_completed(self, thread: _Metered, tokens: Json | None) -> None:
        """Bill a request from codex's own notification, unless the hook has already billed it."""
        if thread.settled_by_hook:
            thread.settled_by_hook = False
            return
        usage = items.usage_of(tokens) if tokens else Usage()  # Some providers send zeros.
        if thread.sent is None and self._own.gate:
            self._escaped(thread, "codex has stopped running the hook that asks before a request")
        ask = thread.sent or self._ask(thread)
        self._bill(thread, ask, usage if usage.total else self._by_size(thread))

    def _fork_without_hooks_reported(self, report: Json) -> None:
        # Codex repeats its last report on interrupts, errors and compaction.
        if report["total"] != self._thread.totals:
            self._response_completed(self._own, report["last"])

    def _settle_unreported(self, thread: _Metered) -> None:
        if ask := thread.sent:
            # With no hooks, nothing says whether a request that failed had been accepted.
            lost = Usage() if ask.unmetered and not self._own.gate else None
            self._bill(thread, ask, self._by_size(thread) if thread.completed else lost)

    def _stop_admitting(self, thread: _Metered) -> None:
        if thread.admitting:
            thread.admitting.cancel()
            thread.admitting = None

    def _ask(self, thread: _Metered, unmetered: str | None = None) -> Ask:
        tier = self._thread.tier
        return Ask(
            next(self._numbers),
            thread.model,
            _TIERS.get(tier, tier) if tier else None,
            input=thread.billed_tokens + thread.unbilled_bytes // BYTES_PER_TOKEN,
            first=not thread.billed_tokens,
            context_window=self._context_window,
            unmetered=unmetered,
            most_output=self._thread.output_limit.tokens,
        )

    def _name(self, model: str) -> str:
        """Return the name to bill `model` under, keeping the thread's provider prefix."""
        return self._thread.model if self._thread.model.endswith(f"/{model}") else model

    def _send(self, thread: _Metered, ask: Ask) -> None:
        thread.sent = ask
        thread.settled_by_hook = False
        thread.response_bytes = 0
        self._observer.notice(Sent(ask))

    def _bill(self, thread: _Metered, ask: Ask, usage: Usage | None) -> None:
        for _ in range(self._thread.log.responses().take_dropped(thread.id)):
            dropped = self._ask(thread, unmetered="codex repeats a dropped request by itself")
            self._observer.notice(Billed(dropped.model, None, dropped))
        thread.sent = None
        thread.completed = False
        if usage and usage.total:
            thread.billed_tokens = usage.total
            thread.unbilled_bytes = 0
            thread.response_bytes = 0
        self._observer.notice(Billed(ask.model, usage, ask))
        if self.refusal:
            self._on_change()

    def _by_size(self, thread: _Metered) -> Usage:
        """Estimate the usage of a request that reported none, from the bytes sent and received."""
        _warn_once(thread.model)
        preamble = 0 if thread.billed_tokens else _PREAMBLE_BYTES[self._request.spec.lean]
        sent = (
            thread.billed_tokens + (preamble + thread.unbilled_bytes) // _CAUTIOUS_BYTES_PER_TOKEN
        )
        received = thread.response_bytes // _CAUTIOUS_BYTES_PER_TOKEN
        return Usage(input=sent, output=received, estimated=sent + received)


def _report_in(run: Json) -> Json | None:
    """Return the JSON report in a hook's stderr, skipping what shell start-up files wrote first."""
    for entry in run["entries"]:
        with contextlib.suppress(ValueError):
            report: Json = json.loads(entry["text"][entry["text"].index('{"kind":') :])
            return report
    return None


@functools.cache
def _warn_once(model: str) -> None:
    log.warning("Codex got no usage for a request to %r; such requests are counted by size", model)
