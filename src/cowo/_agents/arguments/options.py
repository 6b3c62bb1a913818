"""Define the options of `agent`, `session` and `task`.

The TypedDicts give the options' types. `Options` is a table with one row for each option, which
holds its default, the rule that validates it, and the *columns* (traits such as `KEYED`) that apply
to it.
"""

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, get_args

from cowo._agents.arguments import rules
from cowo._agents.arguments.context import SessionBase, TaskBase
from cowo._agents.arguments.rungs import Ladder, model_or_ladder
from cowo._backend import IDLE_TIMEOUT, SANDBOXES, Json, Provider, Sandbox, ThreadSpec, Tier
from cowo._backend.sampling import ZERO_WHERE_TAKEN, Temperature
from cowo._checks import Rule, count, flag, function, number, one_of, positive, seconds
from cowo._codex.config import providers
from cowo._errors import InvalidArgument
from cowo._folders import working_folder
from cowo._public import public
from cowo._text import did_you_mean, require_text

if TYPE_CHECKING:
    from cowo._agents.arguments.tools import Tool
    from cowo._git import Changes, Worktree
    from cowo._schemas import OutputSchema

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]
Uncommitted = Literal["refuse", "include", "ignore"]
Verify = Literal["commands", "files"]
StrPath = str | os.PathLike[str]
WorktreeFrom: TypeAlias = "Literal[True] | str | Worktree | Changes[Any] | TaskBase"

_ROUTING = ("model_provider", "openai_base_url", "chatgpt_base_url", "profile")


class _DefaultSandbox(str):
    """A sandbox name that the user did not choose. The type survives being passed on."""


class TurnOptions(TypedDict, total=False):
    """The options that may differ from one `send` of a session to the next."""

    label: str | None
    effort: Effort | None
    images: Sequence[StrPath] | None
    inputs: Sequence[StrPath] | None
    verify: Verify | None
    check: Callable[..., Any] | None
    repairs: int | None
    retries: int | None
    timeout: float | None
    idle_timeout: float | None
    max_tokens: int | None
    priority: float | None
    idempotent: bool | None
    wait_for_reset: bool | None


@public
class AgentOptions(TurnOptions, total=False):
    """Every agent option but `schema` and `worktree`, which decide the result's type."""

    model: str | Sequence[str | Mapping[str, Any]] | None
    provider: str | Provider | None
    tier: Tier | None
    temperature: float | None
    max_output_tokens: int | None
    sandbox: Sandbox | None
    cwd: StrPath | None
    instructions: str | None
    lean: bool | None
    code_only: bool | None
    scratch: bool | None
    network: bool | None
    readable: Sequence[StrPath] | None
    subagents: bool | None
    tools: "Iterable[Callable[..., Any] | Tool] | None"
    mcp: Sequence[str] | Mapping[str, Mapping[str, Any]] | None
    env: Mapping[str, str] | Sequence[str] | None
    config: Mapping[str, Any] | None
    context: SessionBase | TaskBase | None
    uncommitted: Uncommitted | None
    fleet: str | Literal[False] | None


# These are the table's columns. Each text says what is true of an option that has that column.
INHERITED = "an agent takes it over from its context, so that the provider's cache still matches"
KEYED = "it shapes the answer, so a recorded result is reused only for the same value"
PER_SEND = "it may differ from one send of a session to the next"
NOT_ON_FLEETS = "it is this machine's, or may be secret, so an agent on a fleet cannot have it"
OWN_JOB = "it describes one agent's own job, so an actor's children do not get it"
NOT_FOR_PLANS = "it suits one agent, so a plan refuses it"
FOR_TOOL_AGENTS = "a plan passes it on to the agents that its tools start"
FILES = "it names files, which a procedure gives to its first turn only"


def _row(default: Any, rule: Rule, *columns: str) -> Any:
    row = {"rule": rule, "columns": columns}
    if default == {}:
        return field(default_factory=dict, metadata=row)
    return field(default=default, metadata=row)


def _temperature(name: str, value: object) -> Temperature:
    if value == ZERO_WHERE_TAKEN:
        return ZERO_WHERE_TAKEN
    return float(number("a number from 0 to 2", lambda given: 0 <= given <= 2)(name, value))


def _model(name: str, value: object) -> str | Ladder:
    return model_or_ladder(name, value, validated)


@dataclass(frozen=True, slots=True)
class Options:
    """The options in force for one call. Each row has a default, a rule, and its columns."""

    cwd: Path = _row(MISSING, rules.folder, INHERITED, KEYED, FOR_TOOL_AGENTS)
    sandbox: Sandbox = _row(MISSING, one_of(*SANDBOXES), KEYED, FOR_TOOL_AGENTS)
    network: bool = _row(False, flag, KEYED)
    scratch: bool = _row(False, flag, KEYED)
    readable: tuple[Path, ...] = _row((), rules.paths, KEYED, NOT_ON_FLEETS)
    env: dict[str, str] = _row({}, rules.variables, KEYED, NOT_ON_FLEETS)
    worktree: Any = _row(False, rules.worktree, KEYED, NOT_ON_FLEETS, NOT_FOR_PLANS)
    uncommitted: Uncommitted = _row("refuse", one_of(*get_args(Uncommitted)))
    fleet: str | Literal[False] = _row(False, rules.fleet, INHERITED, FOR_TOOL_AGENTS)

    model: str | Ladder | None = _row(None, _model, INHERITED, KEYED, FOR_TOOL_AGENTS)
    provider: str | Provider | None = _row(
        None, providers.declare, INHERITED, KEYED, FOR_TOOL_AGENTS
    )
    effort: Effort | None = _row(None, one_of(*get_args(Effort)), INHERITED, KEYED, PER_SEND)
    tier: Tier | None = _row(None, one_of(*get_args(Tier)), INHERITED, FOR_TOOL_AGENTS)
    temperature: Temperature | None = _row(None, _temperature, INHERITED, KEYED)
    max_output_tokens: int | None = _row(None, positive, INHERITED)
    instructions: str | None = _row(None, require_text, INHERITED, KEYED, OWN_JOB)
    lean: bool = _row(False, flag, INHERITED, KEYED)
    code_only: bool = _row(False, flag, INHERITED, KEYED)
    subagents: bool = _row(False, flag, INHERITED, KEYED)
    tools: "tuple[Tool, ...]" = _row((), rules.tools, INHERITED, KEYED)
    mcp: dict[str, Json] = _row({}, rules.mcp_servers, INHERITED, KEYED)
    config: Json = _row({}, rules.table, INHERITED, KEYED)
    context: Any = _row(None, rules.context, OWN_JOB, NOT_FOR_PLANS)

    images: tuple[Path, ...] = _row((), rules.paths, KEYED, PER_SEND, NOT_ON_FLEETS, OWN_JOB, FILES)
    inputs: tuple[Path, ...] = _row((), rules.paths, KEYED, PER_SEND, FILES)
    verify: Verify = _row("commands", one_of(*get_args(Verify)), PER_SEND)
    schema: "OutputSchema[Any] | None" = _row(
        None, rules.schema, KEYED, PER_SEND, OWN_JOB, NOT_FOR_PLANS
    )
    check: Callable[..., Any] | None = _row(None, function, KEYED, PER_SEND, OWN_JOB, NOT_FOR_PLANS)
    label: str | None = _row(None, require_text, PER_SEND, OWN_JOB, NOT_FOR_PLANS)

    repairs: int = _row(2, count, PER_SEND)
    retries: int = _row(6, count, PER_SEND)
    timeout: float | None = _row(None, seconds, PER_SEND)
    idle_timeout: float = _row(IDLE_TIMEOUT, seconds, PER_SEND)
    max_tokens: int | None = _row(None, positive, PER_SEND)
    priority: float = _row(0, number("a finite number", math.isfinite), PER_SEND)
    idempotent: bool = _row(False, flag, PER_SEND)
    wait_for_reset: bool = _row(False, flag, PER_SEND)

    @classmethod
    def resolve(cls, given: Mapping[str, Any], env: Mapping[str, str]) -> "Options":
        """Build the options from validated values, filling gaps from the environment."""
        values = dict(given)
        if "sandbox" not in values:
            fallback = {"sandbox": env.get("COWO_SANDBOX") or _DefaultSandbox("workspace-write")}
            values |= validated(fallback, source="COWO_SANDBOX")
        if "fleet" not in values:
            values |= validated({"fleet": env.get("COWO_TEMPORAL") or None}, "COWO_TEMPORAL")
        if "cwd" not in values:
            values["cwd"] = working_folder()
        return cls(**values)

    def for_rehearsal(self) -> "Options":
        """Return the options for a rehearsal, which is a dry run with invented answers.

        They leave out whatever reaches another service, and the check, which such answers would
        fail.
        """
        config = {key: value for key, value in self.config.items() if not key.startswith(_ROUTING)}
        first = self.rungs()[0]
        return replace(first, provider=None, config=config, fleet=False, mcp={}, check=None)

    def rungs(self) -> "list[Options]":
        """Return the options for each model in turn, since `model` may be a list of fallbacks."""
        if not isinstance(self.model, tuple):
            return [self]
        return [replace(self, **rung) for rung in self.model]

    def thread_spec(self) -> ThreadSpec:
        first = self.rungs()[0]
        spec = {name: getattr(first, name) for name in _IN_THREAD_SPEC}
        spec |= {
            "cwd": str(self.cwd),
            # A lean agent has no shell, but some models would still get a tool to edit files.
            "sandbox": "read-only" if self.lean else self.sandbox,
            "sandbox_given": bool(self.worktree) or not isinstance(self.sandbox, _DefaultSandbox),
            "readable": tuple(str(self.cwd / path) for path in self.readable),
            "tools": tuple(tool.spec for tool in self.tools),
            "fleet": self.fleet or None,
        }
        return ThreadSpec(**spec)


_ROWS = {option.name: option.metadata for option in fields(Options)}
_IN_THREAD_SPEC = [option.name for option in fields(ThreadSpec) if option.name in _ROWS]


@functools.cache
def names_in(*columns: str) -> tuple[str, ...]:
    """Return the names of the options that have all of these columns."""
    return tuple(name for name, row in _ROWS.items() if set(columns) <= set(row["columns"]))


def validated(options: Mapping[str, Any], source: str | None = None) -> dict[str, Any]:
    """Validate the options and return their normal forms. `None` means unset, and is dropped."""
    if unknown := next((name for name in options if name not in _ROWS), None):
        hint = did_you_mean(unknown, _ROWS)
        raise InvalidArgument(f"there is no agent option {unknown!r}{hint}")
    try:
        return {
            name: _ROWS[name]["rule"](source or name, value)
            for name, value in options.items()
            if value is not None
        }
    except InvalidArgument as error:
        if isinstance(label := options.get("label"), str) and label.strip():
            error.agent = label
        raise


def merged(
    defaults: Mapping[str, Any], given: Mapping[str, Any], context: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Merge options, preferring given ones, then those inherited from `context`, then defaults."""
    if context is None:
        source = given.get("context", defaults.get("context"))
        context = source._options_in_force() if isinstance(source, SessionBase) else {}
    inherited = {name: context[name] for name in names_in(INHERITED) if name in context}
    return {**defaults, **inherited, **given}
