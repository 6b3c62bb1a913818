"""The base class for adding a kind of task to graphs without changing the scheduler."""

from typing import TypeVar

from cowo._flows.node import Input, Node
from cowo._flows.tasks import Task
from cowo._runtime.scope import Scope

T = TypeVar("T", covariant=True)


class Operation(Task[T]):
    """A task that runs its own code, outside the concurrency limit. Its agents are its children."""

    __slots__ = ()

    async def refuse_early(self, scope: Scope) -> None:
        """Raise now any error that is certain, before earlier tasks are paid for."""

    async def perform(self, node: Node, inputs: list[Input], scope: Scope) -> T:
        raise NotImplementedError
