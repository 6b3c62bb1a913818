"""A thread that remembers."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, Unpack, overload

import anyio

from cowo._admission.limiter import Limiter
from cowo._agents import leaf
from cowo._agents.calls import as_task, ask, checked_name
from cowo._agents.conversation import Conversation, Snapshot
from cowo._agents.options import (
    AgentOptions,
    Options,
    TurnOptions,
    WorktreeFrom,
    current_defaults,
)
from cowo._agents.validation import validated
from cowo._errors import InvalidArgument, TaskCancelled
from cowo._runtime.runtime import Runtime, current_runtime
from cowo._runtime.scope import Scope, enclosing_scope
from cowo._runtime.task_run import TaskRun

if TYPE_CHECKING:
    from cowo._git import Changes

T = TypeVar("T")
Text = TypeVar("Text", covariant=True)

_PER_SEND = {*TurnOptions.__annotations__, "schema"}


class Session(Generic[Text]):
    """Made by `cowo.session()`. Its thread starts with the first `send`."""

    def __init__(
        self, given: Mapping[str, Any], defaults: Mapping[str, Any], start: Snapshot | None = None
    ) -> None:
        self._given, self._defaults, self._start = given, defaults, start
        self._options: Mapping[str, Any] = {**defaults, **given}
        self._conversation: Conversation | None = None
        self._runtime = current_runtime()
        self._queue = Limiter(1)
        self._sending: TaskRun | None = None
        self._closed = False
        self._called_off = False

    @overload
    async def send(
        self, prompt: str, *, schema: None = None, **options: Unpack[TurnOptions]
    ) -> Text: ...
    @overload
    async def send(
        self: "Session[str]", prompt: str, *, schema: type[T], **options: Unpack[TurnOptions]
    ) -> T: ...
    @overload
    async def send(
        self: "Session[Changes[str]]",
        prompt: str,
        *,
        schema: type[T],
        **options: Unpack[TurnOptions],
    ) -> "Changes[T]": ...
    @overload
    async def send(self, prompt: str, *, schema: object, **options: Unpack[TurnOptions]) -> Any: ...
    async def send(self, prompt: str, **options: Any) -> Any:
        """Take one turn. Sends that overlap take theirs in order."""
        given = validated(options)
        if fixed := sorted(given.keys() - _PER_SEND):
            raise InvalidArgument(f"{fixed[0]} is fixed for a session: pass it to session()")
        name = checked_name(prompt, given.get("label") or self._options.get("label"))
        if self._closed:
            raise InvalidArgument("the session is closed", agent=name)

        async with as_task(name) as scope, self._next_in_line():
            self._sending, self._runtime = scope.task, scope.run.runtime
            if self._called_off:
                raise TaskCancelled("its session's block was cancelled")
            try:
                conversation = await self._begin()
                resolved = Options.resolve({**self._options, **given}, self._runtime.env)
                return await self._answer(scope, prompt, resolved, conversation)
            finally:
                if self._called_off:
                    await self._release()

    def fork(self, **options: Unpack[AgentOptions]) -> "Session[Text]":
        """A new session that starts with the turns this one has finished."""
        given = {**self._given, **validated(options)}
        if self._conversation is None:
            return Session(given, self._defaults, self._start)
        if (workspace := self._conversation.workspace) and workspace.latest:
            given["worktree"] = workspace.latest
        return Session(given, self._defaults, self._snapshot())

    async def close(self) -> None:
        """Wait for the sends already made, and release the thread."""
        self._closed = True
        with anyio.CancelScope(shield=True):
            async with self._next_in_line():
                await self._release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._called_off = kind is not None and not issubclass(kind, Exception)
        if self._called_off and self._sending:
            self._closed = True  # That send releases the thread, so Ctrl-C need not wait for it.
        else:
            await self.close()

    async def _release(self) -> None:
        if conversation := self._conversation:
            with anyio.CancelScope(shield=True):
                await self._runtime.release(conversation.id)
                if conversation.workspace:
                    await conversation.workspace.close()

    async def _answer(
        self, scope: Scope, prompt: str, options: Options, conversation: Conversation
    ) -> Any:
        """An actor's session records more with each turn."""
        return await ask(scope, prompt, options, conversation)

    @contextlib.asynccontextmanager
    async def _next_in_line(self) -> AsyncIterator[None]:
        scope = enclosing_scope()
        if self._sending and scope and self._sending in scope.tasks:
            raise InvalidArgument("a session's own tool or check cannot wait for that session")
        async with self._queue:
            try:
                yield
            finally:
                self._sending = None

    async def _begin(self) -> Conversation:
        if self._conversation is None:
            start = self._start or await snapshot_of(self._options.get("context"))
            options = leaf.with_context(self._defaults, start, self._given)
            resolved = Options.resolve(options, self._runtime.env)
            # Pinned, so that a later change of folder or environment cannot move the thread.
            self._options = {**options, "cwd": resolved.cwd, "sandbox": resolved.sandbox}
            self._conversation = leaf.begin(resolved, start, lasting=True, forkable=True)
            weakref.finalize(self, _abandon, self._runtime, self._conversation)
        return self._conversation

    def _snapshot(self) -> Snapshot:
        assert self._conversation
        conversation = self._conversation
        history = conversation.settled_history
        return Snapshot(
            self._options, conversation.history_hash, conversation.bookmark, lambda: history
        )


@overload
def session(
    *, worktree: Literal[False] | None = None, **options: Unpack[AgentOptions]
) -> Session[str]: ...
@overload
def session(
    *, worktree: WorktreeFrom, **options: Unpack[AgentOptions]
) -> "Session[Changes[str]]": ...
def session(**options: Any) -> Session[Any]:
    """A conversation of many turns. Close it, or use `async with`, to release its thread."""
    return Session(validated(options), current_defaults())


async def snapshot_of(context: object) -> Snapshot | None:
    """A session's conversation, once the sends already made have ended."""
    if context is None:
        return None
    if not isinstance(context, Session):
        raise InvalidArgument("context: only a task of the same graph can build on a task")
    async with context._next_in_line():
        await context._begin()
        return context._snapshot()


def options_in_force(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options with what `context` will add to them, for whoever must know before a turn."""
    context = given.get("context", defaults.get("context"))
    if not isinstance(context, Session):
        return {**defaults, **given}
    start = Snapshot(options_in_force({}, context._options), "", None, tuple)
    return leaf.with_context(defaults, start, given)


def _abandon(runtime: Runtime, conversation: Conversation) -> None:
    runtime.release_soon(conversation.id)
