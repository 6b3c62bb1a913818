"""The `async with cowo.actors()` block, and the `ActorSystem` that it yields."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any, Unpack

from cowo import _checks as checks
from cowo._actors.actor import Actor, ActorParent, handle_of
from cowo._actors.lifetime import running, until_idle
from cowo._actors.mailbox import DeadLetter
from cowo._actors.policy import PolicyOptions, RestartPolicy
from cowo._actors.registry import find
from cowo._actors.serving import serve
from cowo._actors.spawning import refuse_any
from cowo._actors.state import SystemState
from cowo._admission.limiter import Limiter
from cowo._checks import require_concurrency
from cowo._concurrency.task_group import TaskGroup
from cowo._journal.journal import Journal
from cowo._public import public
from cowo._runtime.scope import entered, run_scope
from cowo._text import require_text


@public
class ActorSystem(ActorParent):
    """A group of actors, made by `cowo.actors()`. It supervises the actors spawned from it."""

    def __getitem__(self, name: str) -> Actor:
        return handle_of(find(self._state.system, name))

    def __contains__(self, name: object) -> bool:
        return name in self._state.system.actors

    def __iter__(self) -> Iterator[Actor]:
        return map(handle_of, list(self._state.system.actors.values()))

    async def idle(self) -> None:
        """Wait until no actor has anything left to do."""
        await until_idle(self._state.system)

    @property
    def dead_letters(self) -> list[DeadLetter]:
        """The messages that were not handled to their end, each with the error that says why."""
        return list(self._state.system.dead_letters)

    @property
    def turns(self) -> int:
        """The number of messages that agents have started on, including replayed ones."""
        return self._state.system.counts["max_turns"]

    @property
    def run_id(self) -> str:
        return self._state.system.scope.run.id

    def __repr__(self) -> str:
        return f"<system of {len(self._state.system.actors)} actors>"


@contextlib.asynccontextmanager
async def actors(
    *,
    max_turns: int | None = 200,
    max_messages: int | None = 1_000_000,
    concurrency: int | None = None,
    run_id: str | None = None,
    label: str = "actors",
    **supervision: Unpack[PolicyOptions],
) -> AsyncIterator[ActorSystem]:
    """Open a system of actors. Leaving the block waits until all are idle, and then stops them.

    `max_turns` caps the messages that agents handle, and `max_messages` caps the messages that
    actors send. A `run_id` that this project has seen before resumes that run.
    """
    options: dict[str, Any] = dict(supervision)
    policy = RestartPolicy.taken_from(options)
    refuse_any(options, "actors()")
    require_text("label", label)
    caps = {"max_turns": max_turns, "max_messages": max_messages}
    for name, cap in caps.items():
        if cap is not None:
            checks.count(name, cap)
    if concurrency is not None:
        require_concurrency(concurrency)

    async with run_scope(run_id) as outer:
        # The system is registered as a task, so that progress views group its agents' work under
        # it, and so that cancelling the run cancels the system.
        task = outer.run.add_task(label, "step", parent=outer.task)
        limiter = Limiter(concurrency, parent=outer.limiter)
        with entered(replace(outer.inside(task), limiter=limiter)) as scope:
            async with task.attempting(), TaskGroup() as group:
                task.move_to("running")
                system = SystemState(label, scope, group, policy, caps, serve)
                if scope.run.resumed:
                    system.recorded_routes = await scope.run.journal.call(Journal.short_answers)
                async with running(system):
                    yield ActorSystem(system.root)
        task.succeed(None)
