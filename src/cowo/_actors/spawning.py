"""Validating the options of `spawn`, `pool` and `supervisor`, and making their actors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from cowo import _checks as checks
from cowo._actors.agents import AgentRecipe
from cowo._actors.handlers import HandlerRecipe
from cowo._actors.policy import PolicyOptions, RestartPolicy
from cowo._actors.registry import register
from cowo._actors.rights import ActorRights
from cowo._actors.state import ActorState, Recipe
from cowo._actors.tools import TOOL_NAMES, ActorTools
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import AgentOptions, Options, WorktreeFrom, merged, validated
from cowo._agents.arguments.portability import require_portable
from cowo._errors import InvalidArgument
from cowo._text import printable, require_text

DEFAULT_MAILBOX = 100


class Named(Protocol):
    """An object with a name, such as an `Actor`."""

    @property
    def name(self) -> str: ...


class SupervisorOptions(PolicyOptions, total=False):
    restart: bool
    """False makes the actor stop for good at its first crash."""


class SpawnOptions(AgentOptions, SupervisorOptions, total=False):
    mailbox: int
    schema: object
    worktree: "WorktreeFrom | bool | None"
    remember: bool
    peers: Sequence[str | Named]
    max_children: int
    max_depth: int


def add_supervisor(parent: ActorState, name: str, options: dict[str, Any]) -> ActorState:
    policy = RestartPolicy.taken_from(options)
    restartable = _pop_flag(options, "restart")
    refuse_any(options, "a supervisor")
    return register(
        ActorState(parent.system, parent, _path(parent, name), policy, restartable=restartable)
    )


def add_actor(
    parent: ActorState,
    name: str,
    handler: Callable[..., Any] | None,
    options: dict[str, Any],
    handle_of: Callable[[ActorState], object],
) -> ActorState:
    system = parent.system
    path = _path(parent, name)
    try:
        policy = RestartPolicy.taken_from(options)
        restartable = _pop_flag(options, "restart")
        room = checks.positive("mailbox", options.pop("mailbox", DEFAULT_MAILBOX))
        recipe: Recipe
        if handler is None:
            recipe = _agent(parent, options)
        elif isinstance(handler, str):
            raise InvalidArgument("a handler must be a function; for an agent, pass instructions=")
        else:
            refuse_any(options, "a Python handler")
            recipe = HandlerRecipe(handler, handle_of)
    except InvalidArgument as error:
        raise error.for_agent(path) from None
    return register(
        ActorState(
            system, parent, path, policy, recipe=recipe, capacity=room, restartable=restartable
        )
    )


def make_pool(pool: ActorState, size: int) -> None:
    """Turn an actor into a pool of `size` members, which are its children and share its mailbox."""
    pool.workers = []
    for number in range(1, size + 1):
        member = ActorState(
            pool.system, pool, f"{pool.name}/{number}", RestartPolicy(), recipe=pool.recipe
        )
        member.address = pool
        member.mailbox = pool.mailbox
        pool.workers.append(register(member))


def refuse_any(options: dict[str, Any], what: str) -> None:
    """Raise if `options` still holds an option, after the known ones have been taken out."""
    for name in options:
        raise InvalidArgument(f"{what} has no option {name!r}")


def _path(parent: ActorState, name: str) -> str:
    """Return an actor's full name, such as "parent/child"."""
    require_text("name", name)
    if len(name) > 200 or "/" in name or printable(name) != name or "\n" in name:
        raise InvalidArgument(f"a name is one short line with no '/' in it, not {name!r:.80}")
    # Supervisors only group actors, so their names are left out of the path.
    owner = next((actor for actor in parent.ancestry() if actor.recipe), None)
    return f"{owner.name}/{name}" if owner else name


def _agent(parent: ActorState, options: dict[str, Any]) -> AgentRecipe:
    remember = _pop_flag(options, "remember")
    peers = _peers(options.pop("peers", ()))
    max_children = checks.count("max_children", options.pop("max_children", 0))
    max_depth = checks.count("max_depth", options.pop("max_depth", 1))
    ancestors = [
        (actor.name, actor.recipe)
        for actor in parent.ancestry()
        if isinstance(actor.recipe, AgentRecipe)
    ]
    inherited = ancestors[0][1].rights.inherited_options if ancestors else {}

    values = merged({**current_defaults(), **inherited}, validated(options))
    resolved = Options.resolve(values, parent.system.scope.run.runtime.env)
    if taken := [tool.spec.name for tool in resolved.tools if tool.spec.name in TOOL_NAMES]:
        raise InvalidArgument(f"tools: actors have a tool named {taken[0]!r}; rename the function")
    # These options are fixed now, so that a restart builds the same agent even if the working
    # folder or the environment has changed.
    values |= {"cwd": resolved.cwd, "sandbox": resolved.sandbox, "fleet": resolved.fleet}
    rights = ActorRights(values, peers, max_children, max_depth)
    if ancestors:
        rights.require_within(ancestors[0][1].rights, ancestors[0][0])
    if resolved.fleet and (peers or rights.may_spawn):
        raise InvalidArgument(
            f"a fleet cannot take {'peers' if peers else 'max_children'}, as the other actors "
            "are in this process. With fleet=False the agent runs here"
        )
    require_portable(resolved)
    return AgentRecipe(rights, ActorTools, remember)


def _peers(peers: object) -> tuple[str, ...]:
    if isinstance(peers, str) or not isinstance(peers, Iterable):
        raise InvalidArgument(f"peers must be a list, not {type(peers).__name__}")
    # The names appear in tool descriptions, which are hashed into the keys of saved answers, so
    # their order must not vary.
    return tuple(sorted({require_text("a peer", getattr(peer, "name", peer)) for peer in peers}))


def _pop_flag(options: dict[str, Any], name: str) -> bool:
    """Remove and return a boolean option that defaults to True."""
    return checks.flag(name, options.pop(name, True))
