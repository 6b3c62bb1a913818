"""Running one turn, from `turn/start` until nothing of it is left running.

A turn is a prompt and all the model requests and tool calls up to its answer.
"""

import contextlib
import logging
import time
from typing import Any

import anyio

from cowo._backend import IDLE_TIMEOUT, Answered, Json, Observer, TurnRequest
from cowo._codex.protocol import faults, items
from cowo._codex.thread_setup.params import turn_params
from cowo._codex.thread_setup.threads import Thread, Threads
from cowo._codex.thread_setup.tool_specs import tool_output
from cowo._codex.turns.meter import Meter
from cowo._codex.turns.transcript import Transcript
from cowo._errors import AgentError, CowoError, NoAnswer, ProviderError, TurnStalled
from cowo._text import encodable

log = logging.getLogger("cowo")

INTERRUPT_TIMEOUT = 30.0
COMPLETION_GRACE = 0.25
COMMAND_GRACE = 60.0
"""The seconds that a turn waits for background commands after its next request is refused."""
_QUIET_SECONDS = 1.0


class TurnRunner:
    def __init__(
        self, threads: Threads, thread: Thread, request: TurnRequest, observer: Observer
    ) -> None:
        self._threads = threads
        self._server = threads.server
        self._thread = thread
        self._request = request
        self._observer = observer
        self._transcript = Transcript(thread, request, observer.notice)
        self._tools = anyio.create_task_group()
        self._meter = Meter(self._server, thread, request, observer, self._tools, self._on_metered)
        self._tools_running = 0
        self._commands_running: set[str] = set()
        self._last_sign_of_life = time.monotonic()
        self._running: dict[str, str] = {}
        """The ids of the running turns, by thread id: this thread's, and its sub-agents'."""
        self._changed = anyio.Event()
        self._routes: set[str] = set()
        self._id: str | None = None
        self._outcome: Json | None = None
        self._server_closed = False
        self._winding_down = False
        self._tool_failure: CowoError | None = None

    async def run(self) -> None:
        self._listen_to(self._thread.id)
        try:
            async with self._tools:
                failure = await self._follow()
                self._tools.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._wind_down()
                for route in self._routes:
                    del self._server.listeners[route]
                await self._meter.aclose()
        if not self._answered:
            raise failure or self._failure()

    def receive(self, method: str, params: Json) -> None:
        self._last_sign_of_life = time.monotonic()
        thread_id = params["threadId"]
        if method in ("item/started", "item/completed"):
            self._note_command(params["item"], is_running=method == "item/started")
        self._meter.read(method, params)
        if method == "turn/started":
            self._turn_started(thread_id, params["turn"]["id"])
        elif method == "turn/completed":
            self._turn_completed(thread_id, params["turn"])
        elif thread_id != self._thread.id:
            self._transcript.read_subagent(method, params)
        elif self._id and params.get("turnId") == self._id:
            self._transcript.read(method, params)
            if self._transcript.rejection:
                self._meter.stop_admitting()
                self._changed.set()

    def call_tool(self, request_id: Any, params: Json) -> None:
        if not self._winding_down:
            self._tools.start_soon(self._serve_tool, request_id, params)

    def server_closed(self) -> None:
        self._server_closed = True
        self._running.clear()
        self._changed.set()

    @property
    def _answered(self) -> bool:
        completed = self._outcome is not None and self._outcome["status"] == "completed"
        return completed and bool(self._transcript.answer)

    @property
    def _reason_to_stop(self) -> CowoError | None:
        bypassed = self._meter.refusal if self._meter.is_bypassed else None
        return self._tool_failure or self._transcript.rejection or bypassed

    @property
    def _is_under_way(self) -> bool:
        return self._outcome is None and not self._server_closed and not self._reason_to_stop

    async def _follow(self) -> CowoError | None:
        """Start the turn, and wait until it ends or must be stopped.

        An error is returned instead of raised, so that the surrounding task group does not wrap it.
        """
        try:
            await self._meter.start()
            if self._request.prompt is None and self._thread.cut_off:
                note = {"threadId": self._thread.id, "items": [items.CARRY_ON]}
                await self._server.request("thread/inject_items", note)
            params = turn_params(self._thread.id, self._request, self._thread.project_docs)
            started = await self._server.request("turn/start", params)
        except CowoError as error:
            return error
        self._thread.effort = self._request.effort
        if self._id is None:
            self._turn_started(self._thread.id, started["turn"]["id"])

        limit = self._request.idle_timeout
        self._last_sign_of_life = time.monotonic()
        while self._is_under_way:
            is_between_requests = not self._meter.has_requests_in_flight
            if self._meter.refusal and is_between_requests:
                await self._let_paid_work_finish()
                return self._meter.refusal
            waits_for_us = self._tools_running or (self._meter.held and is_between_requests)
            silence = 0 if waits_for_us else time.monotonic() - self._last_sign_of_life
            # If cowo has opted out of deltas, an open item may be streaming without any
            # notification.
            unheard = self._transcript.open_items and not self._server.streams.signs_of_life
            if silence >= max(limit, IDLE_TIMEOUT if unheard else 0):
                return TurnStalled(f"the turn was silent for {limit:g} s (idle_timeout)")
            with anyio.move_on_after(limit - silence % limit):
                await self._next_change()
        return self._reason_to_stop

    async def _let_paid_work_finish(self) -> None:
        """Wait for tools and commands to finish, after a request has been refused.

        The wait ends when every thread is held before its next request, or all has gone quiet, as
        it does when a parent only waits for its sub-agents.
        """
        deadline = time.monotonic() + COMMAND_GRACE
        while self._is_under_way:
            now = time.monotonic()
            is_quiet = now - self._last_sign_of_life >= _QUIET_SECONDS
            is_working = self._tools_running or (self._commands_running and now < deadline)
            if not is_working and (is_quiet or self._meter.held >= len(self._running)):
                return
            with anyio.move_on_after(_QUIET_SECONDS / 4):
                await self._next_change()

    async def _wind_down(self) -> None:
        self._winding_down = True
        self._meter.stop_admitting()
        if self._is_under_way and self._running and self._transcript.answer:
            # The answer may be complete. Wait briefly, so that an interrupt does not beat the
            # turn's end.
            with anyio.move_on_after(COMPLETION_GRACE):
                await self._next_change()
        with anyio.move_on_after(INTERRUPT_TIMEOUT) as patience:
            while self._running:
                thread_id, turn_id = next(iter(self._running.items()))
                await self._try("turn/interrupt", {"threadId": thread_id, "turnId": turn_id})
                # Codex refuses an interrupt that comes before the turn is under way, so it is sent
                # again.
                with anyio.move_on_after(1):
                    while self._running.get(thread_id) == turn_id:
                        await self._next_change()
        if patience.cancelled_caught:
            log.warning("The codex app-server does not stop an interrupted turn; ending it")
            await self._server.connection.aclose()

        # An interrupt leaves commands running.
        unfinished = [self._thread.id] if self._id and not self._answered else []
        for thread_id in (*unfinished, *self._thread.subagents):
            await self._try("thread/backgroundTerminals/clean", {"threadId": thread_id})
            self._server.connection.process.sweep_soon()

    def _failure(self) -> CowoError:
        if self._outcome is None:
            return self._server.connection.death()
        if error := self._outcome.get("error"):
            return faults.from_turn(error, self._server.resets_at)
        if self._outcome["status"] == "completed":
            return NoAnswer("the turn ended without a final message")
        return ProviderError(f"codex ended the turn as {self._outcome['status']}")

    def _turn_started(self, thread_id: str, turn_id: str) -> None:
        self._running[thread_id] = turn_id
        if thread_id == self._thread.id:
            self._id = turn_id
            self._thread.turn = turn_id
            self._listen_to(turn_id)
        else:
            self._thread.subagents.add(thread_id)
            self._listen_to(thread_id)

    def _turn_completed(self, thread_id: str, turn: Json) -> None:
        self._running.pop(thread_id, None)
        if thread_id == self._thread.id:
            self._id = turn["id"]
            self._outcome = turn
            self._thread.cut_off = turn["status"] == "interrupted"
            if turn["status"] == "completed":
                self._transcript.complete()
            if self._answered:
                bookmark = self._threads.bookmark(self._thread, self._request.spec)
                self._observer.notice(Answered(self._transcript.answer, bookmark))
        self._changed.set()

    async def _serve_tool(self, request_id: Any, params: Json) -> None:
        self._tools_running += 1
        try:
            text, success = await self._observer.call_tool(params["tool"], params["arguments"])
        except CowoError as error:
            self._tool_failure = error
            self._changed.set()
            return
        finally:
            self._tools_running -= 1
            self._last_sign_of_life = time.monotonic()
        content = [tool_output(encodable(text))]
        result = {"contentItems": content, "success": success}
        self._server.connection.send({"id": request_id, "result": result})

    def _note_command(self, item: Json, *, is_running: bool) -> None:
        if item["type"] != "commandExecution":
            return
        if is_running:
            self._commands_running.add(item["id"])
        else:
            self._commands_running.discard(item["id"])

    def _on_metered(self) -> None:
        self._last_sign_of_life = time.monotonic()
        self._changed.set()

    def _listen_to(self, route: str) -> None:
        self._routes.add(route)
        self._server.listeners[route] = self

    async def _next_change(self) -> None:
        self._changed = anyio.Event()
        await self._changed.wait()

    async def _try(self, method: str, params: Json) -> None:
        with contextlib.suppress(AgentError):
            await self._server.request(method, params)
