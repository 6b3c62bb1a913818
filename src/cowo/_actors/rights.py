"""The permissions of an agent actor, and the check that a child has no more than its parent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cowo._agents.arguments.options import OWN_JOB, Options, names_in
from cowo._backend import SANDBOXES
from cowo._errors import InvalidArgument


@dataclass(frozen=True, slots=True)
class ActorRights:
    options: Mapping[str, Any]
    """The agent's validated options, with `cwd`, `sandbox` and `fleet` resolved."""
    peers: tuple[str, ...] = ()
    """The names of the actors that the agent may message."""
    max_children: int = 0
    max_depth: int = 1

    @property
    def may_spawn(self) -> bool:
        return self.max_children > 0 and self.max_depth > 0

    @property
    def inherited_options(self) -> dict[str, Any]:
        """The options that children inherit: all but those that describe this agent's own job."""
        return {
            name: value for name, value in self.options.items() if name not in names_in(OWN_JOB)
        }

    def require_within(self, parent: "ActorRights", parent_name: str) -> None:
        if excess := list(self._beyond(parent)):
            raise InvalidArgument(
                f"a child cannot have more rights than its parent {parent_name!r}, "
                f"and this one asks for more in: {', '.join(excess)}"
            )

    def _beyond(self, parent: "ActorRights") -> Iterator[str]:
        """Return the names of the options in which these rights exceed the parent's."""
        mine = Options(**self.options)
        theirs = Options(**parent.options)
        exceeds = {
            "sandbox": SANDBOXES.index(mine.sandbox) > SANDBOXES.index(theirs.sandbox),
            "cwd": not mine.cwd.is_relative_to(theirs.cwd),
            "worktree": mine.worktree is False and theirs.worktree is not False,
            "lean": theirs.lean and not mine.lean,
            "code_only": theirs.code_only and not (mine.code_only or mine.lean),
            "network": mine.network and not theirs.network,
            "scratch": mine.scratch and not theirs.scratch and theirs.sandbox == "read-only",
            "readable": not {*mine.thread_spec().readable} <= {*theirs.thread_spec().readable},
            "subagents": mine.subagents and not theirs.subagents,
            "tools": any(tool not in theirs.tools for tool in mine.tools),
            "mcp": any(server not in theirs.mcp.items() for server in mine.mcp.items()),
            "env": not mine.env.items() <= theirs.env.items(),
            "config": mine.config != theirs.config,  # Any change might lift a restriction.
            "fleet": mine.fleet != theirs.fleet,  # Another machine has other files and limits.
            "provider": not _providers(mine) <= _providers(theirs),
            "max_tokens": theirs.max_tokens and (mine.max_tokens or 0) > theirs.max_tokens,
            "peers": not set(self.peers) <= set(parent.peers),
            "max_children": self.may_spawn and self.max_children > parent.max_children,
            "max_depth": self.may_spawn and self.max_depth >= parent.max_depth,
        }
        return (name for name, is_exceeded in exceeds.items() if is_exceeded)


def _providers(options: Options) -> set[object]:
    """Return the providers of all the models that these options may use."""
    return {choice.provider for choice in options.rungs()}
