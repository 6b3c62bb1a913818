"""Define `cowo.agent`, which runs one agent and returns its answer."""

from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

from cowo._agents import leaf
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import AgentOptions, WorktreeFrom, validated
from cowo._agents.calls import as_task, checked_name
from cowo._agents.state.conversation import Conversation
from cowo._agents.state.job import AgentCall

if TYPE_CHECKING:
    from cowo._git import Changes

T = TypeVar("T")


@overload
async def agent(
    prompt: str,
    *,
    schema: None = None,
    worktree: Literal[False] | None = None,
    **options: Unpack[AgentOptions],
) -> str: ...
@overload
async def agent(
    prompt: str,
    *,
    schema: type[T],
    worktree: Literal[False] | None = None,
    **options: Unpack[AgentOptions],
) -> T: ...
@overload
async def agent(
    prompt: str,
    *,
    schema: object,
    worktree: Literal[False] | None = None,
    **options: Unpack[AgentOptions],
) -> Any: ...
@overload
async def agent(
    prompt: str, *, schema: None = None, worktree: WorktreeFrom, **options: Unpack[AgentOptions]
) -> "Changes[str]": ...
@overload
async def agent(
    prompt: str, *, schema: type[T], worktree: WorktreeFrom, **options: Unpack[AgentOptions]
) -> "Changes[T]": ...
@overload
async def agent(
    prompt: str, *, schema: object, worktree: WorktreeFrom, **options: Unpack[AgentOptions]
) -> "Changes[Any]": ...
async def agent(prompt: str, **options: Any) -> Any:
    """Run one agent, on a codex thread that is released afterwards.

    Returns the agent's final text or, with `schema`, the validated value. With `worktree`, the
    result is wrapped in a `Changes`. docs/agents.md lists the options.
    """
    given = validated(options)
    call = AgentCall(prompt, Conversation(current_defaults(), given))
    name = checked_name(prompt, given.get("label"))
    return await as_task(name, lambda scope: leaf.answer(call, scope))
