"""An actor that is an agent: a session, whose every message is one turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol

import anyio

from cowo._actors import calls
from cowo._actors.errors import ActorError
from cowo._actors.mailbox import RecordedFailure
from cowo._actors.outbox import Outbox
from cowo._actors.rights import Rights
from cowo._actors.state import ActorState, Letter
from cowo._agents.job import Call, NotRecorded
from cowo._agents.options import validated
from cowo._agents.session import Session
from cowo._agents.tools import Tool
from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo._journal.journal import Journal, Record, Stage
from cowo._runtime.scope import Scope
from cowo._text import as_text, digest, require_text


class ToolSource(Protocol):
    """The means for an agent to talk by itself."""

    def tools(self) -> tuple[Tool, ...]: ...

    def spawn(self, name: str, instructions: str, read_only: bool) -> ActorState: ...


@dataclass(frozen=True, slots=True)
class AgentRecipe:
    rights: Rights
    make_tools: Callable[[ActorState], ToolSource]
    remember: bool = True
    spawned_by_model: bool = False

    def prepare(self, letter: Letter) -> None:
        letter.prompt = require_text("message", as_text(letter.message))
        validated({"schema": letter.schema})
        pool, run = letter.to, letter.to.system.scope.run
        if len(pool.workers) > 1 and (self.remember or self.rights.may_spawn):
            # A member's answers can be replayed only if it gets the same messages again.
            content = digest("route", pool.name, letter.prompt)
            letter.route = digest(content, run.occurrences.claim(content))
            earlier = pool.system.recorded_routes.get(letter.route)
            letter.worker = next((each for each in pool.workers if each.name == earlier), None)

    def start(self, actor: ActorState) -> "Agent":
        return Agent(self, actor)


def spawned_by_model(actor: ActorState) -> bool:
    return isinstance(actor.recipe, AgentRecipe) and actor.recipe.spawned_by_model


class Agent:
    def __init__(self, recipe: AgentRecipe, actor: ActorState) -> None:
        self._recipe = recipe
        self._actor = actor
        self._uncollected: list[Letter] = []
        self._tools = recipe.make_tools(actor)
        options = {"label": actor.name, **recipe.rights.options}
        if tools := self._tools.tools():
            options["tools"] = (*options.get("tools", ()), *tools)
        # Without memory, it does not matter which member of a pool answers.
        self._session = _Session(options, (actor if recipe.remember else actor.address).name)

    async def handle(self, letter: Letter) -> Any:
        system = self._actor.system
        if unknown := [peer for peer in self._recipe.rights.peers if peer not in system.names_used]:
            raise InvalidArgument(f"peers: no actor named {unknown[0]!r} has been spawned")
        letter.counted = True
        if not system.count("max_turns"):
            return None  # The system has failed this letter with the rest.
        if letter.route:
            route = Record("accepted", self._actor.name)
            await system.scope.run.journal.call(Journal.save, letter.route, route)

        outbox = letter.outbox = Outbox(self._actor, self._uncollected, self._tools.spawn)
        self._session.outbox, self._session.earlier_failure = outbox, letter.earlier_failure
        try:
            answer = await self._session.send(letter.prompt, schema=letter.schema)
            if not self._recipe.remember:  # The next thread will know nothing of its children.
                for child in list(filter(spawned_by_model, self._actor.children.values())):
                    await calls.stop(child)
            return answer
        finally:
            if not self._recipe.remember:
                self._actor.drop_behaviour()

    async def close(self) -> None:
        await self._session.close()


class _Session(Session[Any]):
    outbox: Outbox
    earlier_failure: RecordedFailure | None

    def __init__(self, options: Mapping[str, Any], identity: str) -> None:
        super().__init__(options, {})
        self._identity = digest("actor", identity)

    async def _send(self, call: Call, scope: Scope) -> Any:
        saver, failure = _OutboxSaver(self.outbox), self.earlier_failure
        call = replace(call, upstream=self._identity, replay_only=bool(failure), attachment=saver)
        try:
            value = await super()._send(call, scope)
        except NotRecorded:
            await self._fail_again()
        await self.outbox.replay()
        return value

    async def _fail_again(self) -> NoReturn:
        """At no cost, and with the same effects, so that later turns are found in the journal."""
        failure = self.earlier_failure
        assert failure
        await self.outbox.replay()
        error = ActorError(f"as in an earlier try: {failure.message}", reason="interrupted")
        if not failure.crashed:
            self.outbox.actor.interrupt(error)
            await anyio.sleep_forever()
        raise error


@dataclass(slots=True)
class _OutboxSaver:
    outbox: Outbox
    _seen: int = 0

    def details(self, stage: Stage, history: Sequence[Json], saved: int) -> Json | None:
        new, self._seen = history[max(self._seen, saved) :], len(history)
        if stage == "working" and self.outbox.was_cut_off(new):
            return None  # A resume should start before that call, or the model may go on without.
        return {"outbox": self.outbox.finished()}

    def restore(self, details: Json) -> None:
        self.outbox.queue_replay(details["outbox"])
