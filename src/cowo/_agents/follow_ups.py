"""Send a further prompt to an agent that has already finished."""

from typing import Any

from cowo._agents import leaf
from cowo._agents.arguments.context import Snapshot
from cowo._agents.arguments.options import FILES, names_in
from cowo._agents.calls import as_task
from cowo._agents.state.conversation import Conversation
from cowo._agents.state.job import AgentCall
from cowo._agents.state.snapshots import snapshot_of
from cowo._runtime.scope import Scope

_FIRST_TURN_ONLY = ("context", "label", *names_in(FILES))


async def follow_up(
    earlier: Snapshot, result: Any, prompt: str, *, name: str
) -> tuple[Any, Snapshot]:
    """Continue the conversation `earlier` with the same options, as a task called `name`.

    If the agent had a worktree, it gets a new one that starts from `result`, its earlier changes.
    Returns the new result and a snapshot of the conversation, for a further follow-up.
    """
    given = {key: value for key, value in earlier.options.items() if key not in _FIRST_TURN_ONLY}
    if given.get("worktree", False) is not False:
        given["worktree"] = result
        prompt += "\n\nYour work is now in another folder: use the current working directory."
    conversation = Conversation({}, given, earlier)
    later = earlier

    async def ask(scope: Scope) -> Any:
        nonlocal later
        value = await leaf.answer(AgentCall(prompt, conversation), scope)
        later = await snapshot_of(conversation, scope)
        return value

    return await as_task(name, ask), later
