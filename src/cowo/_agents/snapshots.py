"""Keeping a finished agent's conversation within reach, without holding it in memory."""

import functools
from collections.abc import Mapping
from typing import Any

from cowo._agents.context import Snapshot
from cowo._agents.conversation import Conversation
from cowo._journal.journal import Journal
from cowo._runtime.scope import Scope


async def snapshot_of(
    conversation: Conversation, scope: Scope, options: Mapping[str, Any] | None = None
) -> Snapshot:
    """Just after it has answered for `scope.task`. `options` are those of that call alone."""
    assert scope.task and scope.task.key
    snapshot = conversation.snapshot()
    snapshot.options = {**conversation.options, **(options or {})}
    if not conversation.lasting:  # Its history is not even loaded if its answer was reused.
        earlier = await conversation.start.load_history() if conversation.start else ()
        read = scope.run.journal.call
        snapshot.history = functools.partial(read, Journal.history, scope.task.key, earlier)
    return snapshot
