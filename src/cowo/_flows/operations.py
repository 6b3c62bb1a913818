"""The way to add a kind of node without changing the scheduler."""

from typing import ClassVar, TypeVar

from cowo._flows.node import Input, Node
from cowo._flows.tasks import Task
from cowo._runtime.scope import Scope

T = TypeVar("T", covariant=True)


class Operation(Task[T]):
    """A node that brings its own code. It holds no slot, and its agents show as its children."""

    keeps_conversations: ClassVar[bool] = False
    """Whether the agents that feed it must stay forkable, those of an `each` included."""
    __slots__ = ()

    async def refuse_early(self, scope: Scope) -> None:
        """Raise now what is bound to be raised, before the tasks in front of it are paid for."""

    async def perform(self, node: Node, inputs: list[Input], scope: Scope) -> T:
        raise NotImplementedError
