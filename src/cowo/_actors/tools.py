"""The tools with which an agent messages its peers and manages children of its own.

The docstrings of the `actor_*` functions are sent to the model and hashed into the keys of saved
answers, so rewording them makes resumed runs repeat their work.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from cowo._actors import messaging
from cowo._actors.agents import AgentRecipe, spawned_by_model
from cowo._actors.outbox import Outbox, current_outbox
from cowo._actors.policy import RestartPolicy
from cowo._actors.registry import find, register
from cowo._actors.state import ActorState
from cowo._agents.arguments.tools import Tool, as_tool
from cowo._errors import InvalidArgument
from cowo._text import as_text, require_text

TOOL_NAMES = "actor_send", "actor_ask", "actor_wait", "actor_spawn", "actor_close"
_CHILD_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)


class ActorTools:
    def __init__(self, actor: ActorState) -> None:
        assert isinstance(actor.recipe, AgentRecipe)
        self._actor = actor
        self._rights = actor.recipe.rights

    def tools(self) -> tuple[Tool, ...]:
        """Return the tools that the agent's rights allow, with its limits in their descriptions."""
        rights = self._rights
        reach = [f"your peers ({', '.join(rights.peers)})"] if rights.peers else []
        reach += ["the children that you spawn"] if rights.may_spawn else []
        talking = dict.fromkeys((actor_send, actor_ask), f"You can reach {' and '.join(reach)}.")
        notes: dict[Callable[..., Any], str] = {**talking, actor_wait: ""} if reach else {}
        if rights.may_spawn:
            limit = f"At most {rights.max_children} can exist at once, theirs included."
            notes |= {actor_spawn: limit, actor_close: ""}
        return tuple(self._tool(function, note) for function, note in notes.items())

    def spawn(self, name: str, instructions: str, read_only: bool) -> ActorState:
        """Make the child that the model asked for, within every ancestor's `max_children`."""
        actor = self._actor
        rights = self._rights
        if not _CHILD_NAME.fullmatch(name):
            raise InvalidArgument("a name has 1 to 64 letters, digits, '_' or '-'")
        if name in rights.peers:
            raise InvalidArgument(f"{name!r} is the name of a peer")
        for ancestor in actor.ancestry():
            if isinstance(recipe := ancestor.recipe, AgentRecipe):
                spawned = sum(map(spawned_by_model, ancestor.family())) - spawned_by_model(ancestor)
                if spawned >= (limit := recipe.rights.max_children):
                    raise InvalidArgument(f"all {limit} children allowed exist; close one first")

        options = rights.inherited_options
        # The child inherits its parent's instructions, so that spawning a child is no way around
        # the rules in them.
        parts = rights.options.get("instructions"), require_text("instructions", instructions)
        options["instructions"] = "\n\n".join(filter(None, parts))
        if read_only:
            options["sandbox"] = "read-only"
        child_rights = replace(rights, options=options, max_depth=rights.max_depth - 1)
        recipe = AgentRecipe(child_rights, ActorTools, spawned_by_model=True)
        path = f"{actor.name}/{name}"
        room = actor.mailbox.capacity
        return register(
            ActorState(actor.system, actor, path, RestartPolicy(), recipe=recipe, capacity=room)
        )

    def child(self, name: str) -> ActorState:
        child = self._actor.children.get(f"{self._actor.name}/{name}")
        if child is None or not spawned_by_model(child):
            raise InvalidArgument(f"you have no child named {name!r}")
        return child

    def contact(self, name: str) -> ActorState:
        """Return the peer or child called `name`. Raise if the agent may not message it."""
        if name in self._rights.peers:
            return find(self._actor.system, name).address
        try:
            return self.child(name)
        except InvalidArgument:
            children = filter(spawned_by_model, self._actor.children.values())
            known = [*self._rights.peers, *(child.name.rpartition("/")[2] for child in children)]
            raise InvalidArgument(f"you cannot reach {name!r}, only {known}") from None

    def signed(self, to: ActorState, message: str) -> str:
        """Put the sender's name before a message to an agent."""
        require_text("message", message)
        if not isinstance(to.recipe, AgentRecipe):
            return message  # A Python handler can read `me.sender` instead.
        return f"Message from the agent {self._actor.address.name!r}:\n\n{message}"

    def _tool(self, function: Callable[..., Awaitable[str]], note: str) -> Tool:
        tool = as_tool(function)

        async def run(arguments: Any) -> Any:
            async with _outbox().acting():
                return await tool.run(arguments)

        return Tool(replace(tool.spec, description=f"{tool.spec.description} {note}".strip()), run)


async def actor_send(to: str, message: str) -> str:
    """Send a message to another actor, and go on without its answer.

    Args:
        to: The actor's name.
        message: All that it needs to know. It cannot see your conversation.
    """
    actor = _tools().contact(to)
    await messaging.tell(_outbox(), actor, _tools().signed(actor, message))
    return "Sent. actor_wait gives you the answer."


async def actor_ask(to: str, message: str) -> str:
    """Send a message to another actor, and wait for its answer.

    Args:
        to: The actor's name.
        message: All that it needs to know. It cannot see your conversation.
    """
    actor = _tools().contact(to)
    return readable(await messaging.ask(_outbox(), actor, _tools().signed(actor, message)))


async def actor_wait(name: str) -> str:
    """Wait until an actor has handled all that you sent it with actor_send, and get its answers.

    Args:
        name: The actor's name.
    """
    actor = _tools().contact(name)
    outbox = _outbox()
    with outbox.recording("collect", actor):
        letters = await outbox.collect(actor.name)
    return as_text(
        [
            {"error": str(letter.error)} if letter.error else {"answer": readable(letter.answer)}
            for letter in letters
        ]
    )


async def actor_spawn(name: str, instructions: str, read_only: bool = False) -> str:
    """Make a child: a new agent with your tools and rights. It does nothing until it is messaged.

    Args:
        name: A short name, of letters, digits, '_' and '-'.
        instructions: Its role.
        read_only: Whether to keep its commands from changing files.
    """
    child = _tools().spawn(name, instructions, read_only)
    arguments = {"name": name, "instructions": instructions, "read_only": read_only}
    with _outbox().recording("spawn", child, arguments=arguments):
        return f"Spawned {name}."


async def actor_close(name: str) -> str:
    """End one of your children, once it has handled the messages that it has.

    Args:
        name: The child's name.
    """
    await messaging.stop(_outbox(), _tools().child(name))
    return f"Closed {name}."


def readable(answer: Any) -> str:
    """Return an actor's answer as text for the model."""
    from cowo._git import Changes

    if isinstance(answer, Changes):
        return str(replace(answer, value=as_text(answer.value)))
    return as_text(answer)


def _outbox() -> Outbox:
    if (outbox := current_outbox()) is None:
        raise InvalidArgument("this turn is over")
    return outbox


def _tools() -> ActorTools:
    return ActorTools(_outbox().actor)
