"""An actor that is an agent: a session, whose every message is one turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import anyio

from cowo._actors import calls
from cowo._actors.errors import ActorError
from cowo._actors.mailbox import RecordedFailure
from cowo._actors.outbox import Outbox
from cowo._actors.rights import Rights
from cowo._actors.state import ActorState, Letter
from cowo._admission.limiter import Slot
from cowo._agents import leaf
from cowo._agents.conversation import Conversation
from cowo._agents.job import Job
from cowo._agents.options import Options
from cowo._agents.session import Session
from cowo._agents.tools import Tool
from cowo._agents.validation import validated
from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo._journal.journal import Record, Stage
from cowo._runtime.scope import Scope
from cowo._text import as_text, digest, require_text


class ToolSource(Protocol):
    """The means for an agent to talk by itself."""

    def tools(self) -> tuple[Tool, ...]: ...

    def spawn(self, name: str, instructions: str, read_only: bool) -> ActorState: ...


@dataclass(frozen=True, slots=True)
class AgentRecipe:
    rights: Rights
    remember: bool
    make_tools: Callable[[ActorState, Rights], ToolSource]
    spawned_by_model: bool = False

    def prepare(self, letter: Letter) -> None:
        letter.prompt = require_text("message", as_text(letter.message))
        validated({"schema": letter.schema})
        pool, run = letter.to, letter.to.system.scope.run
        if len(pool.workers) > 1 and (self.remember or self.rights.may_spawn):
            # A member's answers can be replayed only if it gets the same messages again.
            content = digest("route", pool.name, letter.prompt)
            letter.route = digest(content, run.occurrences.claim(content)[0])
            if record := run.journal.record(letter.route):
                letter.worker = next((w for w in pool.workers if w.name == record.answer), None)

    def start(self, actor: ActorState) -> "Agent":
        return Agent(self, actor)


def spawned_by_model(actor: ActorState) -> bool:
    return isinstance(actor.recipe, AgentRecipe) and actor.recipe.spawned_by_model


class Agent:
    def __init__(self, recipe: AgentRecipe, actor: ActorState) -> None:
        self._recipe = recipe
        self._actor = actor
        self._uncollected: list[Letter] = []
        self._tools = recipe.make_tools(actor, recipe.rights)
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
            system.scope.run.journal.save(letter.route, Record("accepted", self._actor.name))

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

    async def _answer(
        self, scope: Scope, prompt: str, options: Options, conversation: Conversation
    ) -> Any:
        assert scope.task
        slot = (_NoSlot if self.earlier_failure else Slot)(scope.limiter, options.priority)
        job = _Job(prompt, options, conversation, scope, scope.task, slot, self._identity)
        job.outbox = self.outbox
        try:
            value = await leaf.answer(job)
        except _WouldPay:
            await self._fail_again(job)
        finally:
            slot.release()
        await job.outbox.replay()
        scope.task.succeed(value)
        return value

    async def _fail_again(self, job: "_Job") -> NoReturn:
        """At no cost, and with the same effects, so that later turns are found in the journal."""
        assert self.earlier_failure
        if record := job.scope.run.journal.record(job.key):
            self.outbox.queue_replay(record.details["outbox"])
            await self.outbox.replay()
        error = ActorError(
            f"as in an earlier try: {self.earlier_failure.message}", reason="interrupted"
        )
        if not self.earlier_failure.crashed:
            self.outbox.actor.interrupt(error)
            await anyio.sleep_forever()
        raise error


class _WouldPay(Exception):
    pass


class _NoSlot(Slot):
    """The leaf asks for a slot only once it knows that the journal has no answer."""

    async def take(self) -> None:
        raise _WouldPay


class _Job(Job):
    """Saves the outbox in one transaction with the history, so that the two always agree."""

    outbox: Outbox
    _has_saved = False
    _seen = 0

    def save(self, stage: Stage, answer: str | None = None, extra: Json | None = None) -> None:
        history = self.conversation.history
        new, self._seen = history[max(self._seen, self._saved) :], len(history)
        if stage == "working" and self.outbox.was_cut_off(new):
            return  # A resume should start before that call, or the model might go on without it.
        self._has_saved = True
        super().save(stage, answer, {**(extra or {}), "outbox": self.outbox.finished()})

    def mark_saved(self) -> None:
        super().mark_saved()
        # History that this job did not save comes from an earlier run, as do the calls in it.
        if not self._has_saved and (record := self.scope.run.journal.record(self.key)):
            self.outbox.queue_replay(record.details["outbox"])
