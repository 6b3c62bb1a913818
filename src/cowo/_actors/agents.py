"""The behaviour of an actor that is an agent.

The actor holds a session with a model, and each message is one turn (a prompt and its answer) of
that session. Answers are saved in the run's journal, so that a resumed run replays them instead of
asking the model again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol

import anyio

from cowo._actors import calls
from cowo._actors.errors import ActorError
from cowo._actors.mailbox import RecordedFailure
from cowo._actors.outbox import Outbox
from cowo._actors.rights import ActorRights
from cowo._actors.state import ActorState, Letter
from cowo._agents.arguments.options import validated
from cowo._agents.arguments.tools import Tool
from cowo._agents.session import Session
from cowo._agents.state.job import AgentCall, NotRecorded
from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo._journal.journal import Journal, Record, Stage
from cowo._runtime.scope import Scope
from cowo._text import as_text, digest, require_text


class ToolSource(Protocol):
    """The provider of the tools with which an agent messages other actors and spawns children."""

    def tools(self) -> tuple[Tool, ...]: ...

    def spawn(self, name: str, instructions: str, read_only: bool) -> ActorState: ...


@dataclass(frozen=True, slots=True)
class AgentRecipe:
    """The settings from which an agent actor is built, at its start and after each restart."""

    rights: ActorRights
    make_tools: Callable[[ActorState], ToolSource]
    remember: bool = True
    """True if the agent keeps one conversation across messages."""
    spawned_by_model: bool = False

    def prepare(self, letter: Letter) -> None:
        letter.prompt = require_text("message", as_text(letter.message))
        validated({"schema": letter.schema})
        pool = letter.to
        run = letter.to.system.scope.run
        if len(pool.workers) > 1 and (self.remember or self.rights.may_spawn):
            # A pool member's recorded answers can be replayed only if it gets the same messages
            # again, so a resumed run sends each message to the member that took it before.
            content = digest("route", pool.name, letter.prompt)
            letter.route = digest(content, run.occurrences.claim(content))
            earlier = pool.system.recorded_routes.get(letter.route)
            letter.worker = next(
                (member for member in pool.workers if member.name == earlier), None
            )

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
        # The journal files answers under this identity. Pool members that keep no memory are
        # interchangeable, so they share the pool's name.
        self._session = _ActorSession(options, (actor if recipe.remember else actor.address).name)

    async def handle(self, letter: Letter) -> Any:
        system = self._actor.system
        if unknown := [peer for peer in self._recipe.rights.peers if peer not in system.names_used]:
            raise InvalidArgument(f"peers: no actor named {unknown[0]!r} has been spawned")
        letter.counted = True
        if not system.count("max_turns"):
            return None  # The limit is reached, so `count` has failed the whole actor system.
        if letter.route:
            route = Record("accepted", self._actor.name)
            await system.scope.run.journal.call(Journal.save, letter.route, route)

        outbox = Outbox(self._actor, self._uncollected, self._tools.spawn)
        letter.outbox = outbox
        self._session.outbox = outbox
        self._session.earlier_failure = letter.earlier_failure
        try:
            answer = await self._session.send(letter.prompt, schema=letter.schema)
            if not self._recipe.remember:
                # The next conversation will not know of the children that this one spawned.
                for child in list(filter(spawned_by_model, self._actor.children.values())):
                    await calls.stop(child)
            return answer
        finally:
            if not self._recipe.remember:
                self._actor.drop_behaviour()

    async def close(self) -> None:
        await self._session.close()


class _ActorSession(Session[Any]):
    """A session that saves with each turn what the agent did to other actors, and replays it."""

    outbox: Outbox
    earlier_failure: RecordedFailure | None

    def __init__(self, options: Mapping[str, Any], identity: str) -> None:
        super().__init__(options, {})
        self._identity = digest("actor", identity)

    async def _send(self, call: AgentCall, scope: Scope) -> Any:
        saver = _OutboxSaver(self.outbox)
        failure = self.earlier_failure
        call = replace(call, upstream=self._identity, replay_only=bool(failure), attachment=saver)
        try:
            value = await super()._send(call, scope)
        except NotRecorded:
            await self._fail_again()
        await self.outbox.replay()
        return value

    async def _fail_again(self) -> NoReturn:
        """Reproduce the way in which this message failed before the run was resumed.

        No model is called. The actor is crashed or interrupted as it was then, so that its later
        turns match those in the journal.
        """
        failure = self.earlier_failure
        assert failure
        await self.outbox.replay()
        error = ActorError(f"as before the resume: {failure.message}", reason="interrupted")
        if not failure.crashed:
            self.outbox.actor.interrupt(error)
            await anyio.sleep_forever()
        raise error


@dataclass(slots=True)
class _OutboxSaver:
    """An adapter that stores a turn's calls to other actors in the turn's journal record."""

    outbox: Outbox
    _seen: int = 0

    def details(self, stage: Stage, history: Sequence[Json], saved: int) -> Json | None:
        new = history[max(self._seen, saved) :]
        self._seen = len(history)
        if stage == "working" and self.outbox.was_cut_off(new):
            # Save no progress here. A resumed turn must start before the aborted call, or the model
            # might carry on without making it again.
            return None
        return {"outbox": self.outbox.finished()}

    def restore(self, details: Json) -> None:
        self.outbox.queue_replay(details["outbox"])
