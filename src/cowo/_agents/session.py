"""Define `cowo.session`, a conversation in which an agent remembers its earlier turns."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, Unpack, overload

import anyio

from cowo._admission.limiter import Limiter
from cowo._agents import leaf
from cowo._agents.arguments.context import SessionBase, Snapshot
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import (
    PER_SEND,
    AgentOptions,
    TurnOptions,
    WorktreeFrom,
    merged,
    names_in,
    validated,
)
from cowo._agents.calls import as_task, checked_name
from cowo._agents.state.conversation import Conversation
from cowo._agents.state.job import AgentCall
from cowo._errors import InvalidArgument, TaskCancelled
from cowo._public import public
from cowo._runtime.base import BaseRuntime
from cowo._runtime.runtime import current_runtime
from cowo._runtime.scope import Scope, enclosing_scope
from cowo._runtime.task_run import TaskRun

if TYPE_CHECKING:
    from cowo._git import Changes

T = TypeVar("T")
Text = TypeVar("Text", covariant=True)


@public
class Session(SessionBase, Generic[Text]):
    """A conversation made by `cowo.session()`. Its codex thread starts with the first `send`."""

    def __init__(
        self, given: Mapping[str, Any], defaults: Mapping[str, Any], start: Snapshot | None = None
    ) -> None:
        self._conversation = Conversation(defaults, given, start, lasting=True, forkable=True)
        self._runtime: BaseRuntime = current_runtime()
        self._queue = Limiter(1)
        self._sending: TaskRun | None = None
        self._closed = False
        self._cancelled = False
        self._finalizer: Any = None

    @overload
    async def send(
        self, prompt: str, *, schema: None = None, **options: Unpack[TurnOptions]
    ) -> Text: ...
    @overload
    async def send(
        self: "Session[Changes[Any]]",
        prompt: str,
        *,
        schema: type[T],
        **options: Unpack[TurnOptions],
    ) -> "Changes[T]": ...
    @overload
    async def send(self, prompt: str, *, schema: type[T], **options: Unpack[TurnOptions]) -> T: ...
    @overload
    async def send(self, prompt: str, *, schema: object, **options: Unpack[TurnOptions]) -> Any: ...
    async def send(self, prompt: str, **options: Any) -> Any:
        """Send a prompt and return the answer. Concurrent sends run one at a time, in order."""
        given = validated(options)
        if fixed := sorted(given.keys() - set(names_in(PER_SEND))):
            raise InvalidArgument(f"{fixed[0]} is fixed for a session: pass it to session()")
        name = checked_name(prompt, given.get("label") or self._conversation.options.get("label"))
        if self._closed:
            raise InvalidArgument("the session is closed", agent=name)
        call = AgentCall(prompt, self._conversation, given)
        return await as_task(name, lambda scope: self._send(call, scope))

    def fork(self, **options: Unpack[AgentOptions]) -> "Session[Text]":
        """Return a new session that starts with the turns that this one has finished."""
        conversation = self._conversation
        # Copy the current values, because a list of models has lost those that already failed.
        given = {name: conversation.options[name] for name in conversation.given}
        given |= validated(options)
        if (workspace := conversation.workspace) and workspace.latest:
            given["worktree"] = workspace.latest
        start = conversation.snapshot() if conversation.begun else conversation.start
        return Session(given, conversation.defaults, start)

    async def close(self) -> None:
        """Wait for the sends already made, and release the thread."""
        self._closed = True
        with anyio.CancelScope(shield=True):
            await current_runtime().let_earlier_calls_in()
            async with self._next_in_line():
                await self._release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._cancelled = kind is not None and not issubclass(kind, Exception)
        if self._cancelled and self._sending:
            # The running send will release the thread, so Ctrl-C need not wait for it here.
            self._closed = True
        else:
            await self.close()

    async def _send(self, call: AgentCall, scope: Scope) -> Any:
        async with self._next_in_line():
            self._sending = scope.task
            self._runtime = scope.run.runtime
            if self._cancelled:
                raise TaskCancelled("its session's block was cancelled")
            if not self._finalizer:
                self._finalizer = weakref.finalize(self, _abandon, self._runtime, call.conversation)
            try:
                return await leaf.answer(call, scope)
            finally:
                if self._cancelled:
                    await self._release()

    async def _release(self) -> None:
        if (conversation := self._conversation).begun:
            with anyio.CancelScope(shield=True):
                await self._runtime.release(conversation.id)
                if conversation.workspace:
                    await conversation.workspace.close()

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

    def _options_in_force(self) -> Mapping[str, Any]:
        return merged({}, self._conversation.options)

    async def _snapshot_when_idle(self) -> Snapshot:
        async with self._next_in_line():
            await self._conversation.begin(self._runtime.env)
            return self._conversation.snapshot()


@overload
def session(
    *, schema: None = None, worktree: Literal[False] | None = None, **options: Unpack[AgentOptions]
) -> Session[str]: ...
@overload
def session(
    *, schema: type[T], worktree: Literal[False] | None = None, **options: Unpack[AgentOptions]
) -> Session[T]: ...
@overload
def session(
    *, schema: object, worktree: Literal[False] | None = None, **options: Unpack[AgentOptions]
) -> Session[Any]: ...
@overload
def session(
    *, schema: None = None, worktree: WorktreeFrom, **options: Unpack[AgentOptions]
) -> "Session[Changes[str]]": ...
@overload
def session(
    *, schema: type[T], worktree: WorktreeFrom, **options: Unpack[AgentOptions]
) -> "Session[Changes[T]]": ...
@overload
def session(
    *, schema: object, worktree: WorktreeFrom, **options: Unpack[AgentOptions]
) -> "Session[Changes[Any]]": ...
def session(**options: Any) -> Session[Any]:
    """Start a conversation of many turns. Close it, or use `async with`, to release its thread."""
    return Session(validated(options), current_defaults())


def _abandon(runtime: BaseRuntime, conversation: Conversation) -> None:
    runtime.release_soon(conversation.id)
