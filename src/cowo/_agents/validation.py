"""Refusing a bad option by name, before anything is spent. Codex would accept most in silence."""

import difflib
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cowo._backend import SANDBOXES, Json
from cowo._checks import Rule, count, flag, function, number, one_of, positive, seconds
from cowo._codex import providers
from cowo._errors import InvalidArgument
from cowo._text import require_text


def validated(options: Mapping[str, Any], source: str | None = None) -> dict[str, Any]:
    """The options in their normal form. `None` means unset, and is dropped."""
    if unknown := next((name for name in options if name not in _RULES), None):
        guess = difflib.get_close_matches(unknown, _RULES, n=1)
        hint = f"; did you mean {guess[0]!r}?" if guess else ""
        raise InvalidArgument(f"there is no agent option {unknown!r}{hint}")
    try:
        return {
            name: _RULES[name](source or name, value)
            for name, value in options.items()
            if value is not None
        }
    except InvalidArgument as error:
        if isinstance(label := options.get("label"), str) and label.strip():
            error.agent = label
        raise


def _list(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidArgument(f"{name} must be a list, not {type(value).__name__}")
    return list(value)


def _path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InvalidArgument(f"{name} must be a path, not {type(value).__name__}")
    return Path(require_text(name, os.fspath(value))).expanduser()


def _folder(name: str, value: Any) -> Path:
    if not os.path.isdir(path := _path(name, value)):  # noqa: PTH112 (never raises)
        raise InvalidArgument(f"{name} {str(path)!r} is not a folder that exists")
    return path.resolve()


def _paths(name: str, value: Any) -> tuple[Path, ...]:
    return tuple(_path(name, item) for item in _list(name, value))


def _table(name: str, value: Any) -> Json:
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"{name} must be a dict, not {type(value).__name__}")
    try:
        text = json.dumps(dict(value), allow_nan=False, ensure_ascii=False, default=os.fspath)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{name} must hold only JSON values: {error}") from None
    return dict(json.loads(require_text(name, text)))


def _env(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        names = [require_text(name, variable) for variable in _list(name, value)]
        if missing := [variable for variable in names if variable not in os.environ]:
            raise InvalidArgument(f"{name}: {', '.join(missing)} is not set")
        value = {variable: os.environ[variable] for variable in names}
    table = _table(name, value)
    if wrong := [variable for variable, text in table.items() if not isinstance(text, str)]:
        raise InvalidArgument(f"{name}: the value of {', '.join(wrong)} must be text")
    return table


def _mcp(name: str, value: Any) -> dict[str, Json]:
    if not isinstance(value, Mapping):
        return {require_text(name, server): {} for server in _list(name, value)}
    return {
        require_text(name, server): _table(f"{name}[{server!r}]", settings)
        for server, settings in value.items()
    }


def _fleet(name: str, value: Any) -> Any:
    from cowo._backend.address import Address

    return value if value is False else str(Address.parse(name, value))


def _schema(name: str, value: Any) -> Any:
    from cowo._schemas import output_schema

    return output_schema(value)


def _tools(name: str, value: Any) -> Any:
    from cowo._agents.tools import as_tool

    tools = tuple(as_tool(item) for item in _list(name, value))
    if twice := [n for n, times in Counter(tool.spec.name for tool in tools).items() if times > 1]:
        raise InvalidArgument(f"{name}: two tools are named {twice[0]!r}")
    return tools


def _context(name: str, value: Any) -> Any:
    from cowo._agents.session import Session
    from cowo._flows.tasks import AgentTask

    if not isinstance(value, Session | AgentTask):
        raise InvalidArgument(f"{name} must be a session or an agent's task, not {value!r}")
    return value


def _worktree(name: str, value: Any) -> Any:
    from cowo._flows.tasks import Task
    from cowo._git import Changes

    if isinstance(value, str):
        return require_text(name, value)
    if not isinstance(value, bool | Changes | Task):
        raise InvalidArgument(
            f"{name} must be True, a branch name, or a worktree task or its result; not {value!r}"
        )
    return value


_RULES: dict[str, Rule] = {
    "check": function,
    "config": _table,
    "context": _context,
    "cwd": _folder,
    "effort": one_of("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"),
    "env": _env,
    "fleet": _fleet,
    "idempotent": flag,
    "idle_timeout": seconds,
    "images": _paths,
    "inputs": _paths,
    "instructions": require_text,
    "label": require_text,
    "lean": flag,
    "max_tokens": positive,
    "mcp": _mcp,
    "model": require_text,
    "network": flag,
    "priority": number("a finite number", math.isfinite),
    "provider": providers.declare,
    "repairs": count,
    "retries": count,
    "sandbox": one_of(*SANDBOXES),
    "schema": _schema,
    "subagents": flag,
    "timeout": seconds,
    "tools": _tools,
    "uncommitted": one_of("refuse", "include", "ignore"),
    "wait_for_reset": flag,
    "worktree": _worktree,
}
