"""Turn Python functions into tools that a model can call."""

import asyncio
import functools
import inspect
import json
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import docstring_parser
import pydantic

from cowo._agents.arguments.content import tool_result
from cowo._backend import ToolSpec
from cowo._codex.thread_setup.tool_specs import is_taken
from cowo._concurrency.bridges import is_being_cancelled
from cowo._concurrency.sync_calls import call_off_loop
from cowo._errors import InvalidArgument, fatal_part

log = logging.getLogger("cowo")

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool with its own JSON schema. `run` receives the model's arguments unvalidated."""

    spec: ToolSpec
    run: Callable[[Any], Awaitable[Any]]

    async def call(self, arguments: Any) -> tuple[str, bool]:
        """Run the tool. Return the text for the model, and whether the call succeeded."""
        try:
            return await tool_result(await self.run(arguments)), True
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
                raise
            if fatal := fatal_part(error):
                # If the model saw this error it would answer without the tool, and a resumed run
                # would reuse that poorer answer.
                raise fatal from fatal.__cause__
            log.info("The tool %s failed", self.spec.name, exc_info=True)
            return f"{type(error).__name__}: {error}", False


def as_tool(source: Any) -> Tool:
    """Make a tool from a function, or from an object that has an `as_tool()` method."""
    if isinstance(source, Tool):
        tool = source
    elif hasattr(source, "as_tool"):
        tool = source.as_tool()
    elif callable(source):
        # An object that compares by value could get the cached tool of another that equals it.
        kind: Any = type(source)
        has_identity = inspect.isroutine(source) or kind.__eq__ is object.__eq__
        tool = _cached(source) if has_identity else _from_function(source)
    else:
        raise InvalidArgument(f"tools: {source!r} is not a function")

    name = tool.spec.name
    if not _NAME.fullmatch(name):
        raise InvalidArgument(
            f"tools: {name!r} cannot name a tool; use a `def` with up to 64 ASCII letters, "
            "digits and underscores"
        )
    if is_taken(name):
        raise InvalidArgument(f"tools: codex has a tool named {name!r}; rename the function")
    return tool


def _from_function(function: Callable[..., Any]) -> Tool:
    bound = function.keywords if isinstance(function, functools.partial) else {}
    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", type(inner).__name__)
    docs = docstring_parser.parse(inspect.getdoc(inner) or "")
    described = {parameter.arg_name: parameter.description for parameter in docs.params}

    try:
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.name not in bound]
        hints = get_type_hints(
            inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True
        )
        # Fields get a prefix and an alias, as a parameter's name may clash with BaseModel's own.
        fields: dict[str, Any] = {
            f"field_{p.name}": _field(p, hints.get(p.name, Any), described.get(p.name))
            for p in parameters
        }
        config = pydantic.ConfigDict(extra="forbid")
        model = pydantic.create_model(name, __config__=config, **fields)
        schema = model.model_json_schema()
    except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
        raise InvalidArgument(f"tools: cannot describe {name}() to a model: {error}") from None

    async def run(arguments: Any) -> Any:
        try:
            valid = model.model_validate_json(json.dumps(arguments))
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise InvalidArgument("; ".join(problems)) from None
        values = {p.name: getattr(valid, f"field_{p.name}") for p in parameters}
        args = [values.pop(p.name) for p in parameters if p.kind is p.POSITIONAL_ONLY]
        return await call_off_loop(functools.partial(function, *args, **values))

    return Tool(ToolSpec(name, (docs.description or name).strip(), schema), run)


_cached = functools.lru_cache(maxsize=256)(_from_function)


def _field(parameter: inspect.Parameter, hint: Any, description: str | None) -> Any:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"it takes {parameter}")
    about: dict[str, Any] = {"description": description} if description else {}
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, pydantic.Field(alias=parameter.name, **about)], default
