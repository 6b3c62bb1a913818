"""Take a snapshot of a finished agent's conversation without holding its history in memory."""

import functools
from collections.abc import Mapping
from typing import Any

from cowo._agents.arguments.context import Snapshot
from cowo._agents.state.conversation import Conversation
from cowo._journal.journal import Journal
from cowo._runtime.scope import Scope


async def snapshot_of(
    conversation: Conversation, scope: Scope, options: Mapping[str, Any] | None = None
) -> Snapshot:
    """Return a snapshot of a conversation that has just answered for `scope.task`.

    `options` are the options that were given for that call alone.
    """
    assert scope.task and scope.task.key
    snapshot = conversation.snapshot()
    snapshot.options = {**conversation.options, **(options or {})}
    # Only a session keeps its history in memory. Any other agent's is read from the run's journal
    # on demand, and was never even loaded if the answer was reused.
    if not conversation.lasting:
        earlier = await conversation.start.load_history() if conversation.start else ()
        read = scope.run.journal.call
        snapshot.history = functools.partial(read, Journal.history, scope.task.key, earlier)
    return snapshot
