"""Validate the values of agent options, most of which codex would accept silently when wrong.

Each rule takes an option's name and value. It returns the value's normal form, or raises
`InvalidArgument`.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cowo._agents.arguments.context import SessionBase, TaskBase
from cowo._backend import Json
from cowo._errors import InvalidArgument
from cowo._masking import learn_from
from cowo._text import require_text


def _list(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidArgument(f"{name} must be a list, not {type(value).__name__}")
    return list(value)


def _path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InvalidArgument(f"{name} must be a path, not {type(value).__name__}")
    return Path(require_text(name, os.fspath(value))).expanduser()


def folder(name: str, value: Any) -> Path:
    if not os.path.isdir(path := _path(name, value)):  # noqa: PTH112 (never raises)
        raise InvalidArgument(f"{name} {str(path)!r} is not a folder that exists")
    return path.resolve()


def paths(name: str, value: Any) -> tuple[Path, ...]:
    return tuple(_path(name, item) for item in _list(name, value))


def table(name: str, value: Any) -> Json:
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"{name} must be a dict, not {type(value).__name__}")
    try:
        text = json.dumps(dict(value), allow_nan=False, ensure_ascii=False, default=os.fspath)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{name} must hold only JSON values: {error}") from None
    return dict(json.loads(require_text(name, text)))


def variables(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        names = [require_text(name, variable) for variable in _list(name, value)]
        if missing := [variable for variable in names if variable not in os.environ]:
            raise InvalidArgument(f"{name}: {', '.join(missing)} is not set")
        value = {variable: os.environ[variable] for variable in names}
    given = table(name, value)
    if wrong := [variable for variable, text in given.items() if not isinstance(text, str)]:
        raise InvalidArgument(f"{name}: the value of {', '.join(wrong)} must be text")
    learn_from(given)
    return given


def mcp_servers(name: str, value: Any) -> dict[str, Json]:
    if not isinstance(value, Mapping):
        return {require_text(name, server): {} for server in _list(name, value)}
    return {
        require_text(name, server): table(f"{name}[{server!r}]", settings)
        for server, settings in value.items()
    }


def fleet(name: str, value: Any) -> Any:
    from cowo._backend.address import Address

    return value if value is False else str(Address.parse(name, value))


def schema(name: str, value: Any) -> Any:
    from cowo._schemas import output_schema

    return output_schema(value)


def tools(name: str, value: Any) -> Any:
    from cowo._agents.arguments.tools import as_tool
    from cowo._codex.thread_setup.tool_specs import script_name

    made = tuple(as_tool(item) for item in _list(name, value))
    names = Counter(script_name(tool.spec.name) for tool in made)
    if twice := [tool_name for tool_name, times in names.items() if times > 1]:
        raise InvalidArgument(f"{name}: two tools are named {twice[0]!r}")
    return made


def context(name: str, value: Any) -> Any:
    is_agent_task = isinstance(value, TaskBase) and value.kind == "agent"
    if not (is_agent_task or isinstance(value, SessionBase)):
        raise InvalidArgument(f"{name} must be a session or an agent's task, not {value!r}")
    return value


def worktree(name: str, value: Any) -> Any:
    from cowo._git import Changes, Worktree

    if isinstance(value, str):
        return require_text(name, value)
    if not isinstance(value, bool | Worktree | Changes | TaskBase):
        raise InvalidArgument(
            f"{name} must be True, a Worktree, a branch name, or a worktree task or its result; "
            f"not {value!r}"
        )
    return value
