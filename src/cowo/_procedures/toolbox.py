"""`Toolbox`, which offers procedures as tools to a model loop that the user runs outside cowo."""

import builtins
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from cowo._api import running
from cowo._backend import Json
from cowo._checks import one_of
from cowo._errors import InvalidArgument
from cowo._procedures.builtin import analysis
from cowo._procedures.models import ProcedureResult
from cowo._procedures.procedures import Procedure
from cowo._public import public
from cowo._text import encodable, plain

log = logging.getLogger("cowo")

Format = Literal["openai", "openai-responses", "anthropic"]
_format = one_of(*get_args(Format))


@public
@dataclass(frozen=True, slots=True)
class ToolResult:
    success: bool
    data: Any = None
    """The procedure's output, as JSON data."""
    error: str | None = None
    call_id: str | None = None
    output: Any = None
    """The procedure's output, as a value of its declared type."""

    @property
    def content(self) -> str:
        """The JSON text to give to the calling model."""
        return json.dumps(self.data if self.success else {"error": self.error}, ensure_ascii=False)

    def message(self, format: Format = "openai") -> Json:
        """Return the message to append to the conversation. "openai" means Chat Completions."""
        match _format("format", format):
            case "openai":
                return {"role": "tool", "tool_call_id": self.call_id, "content": self.content}
            case "openai-responses":
                kind = "function_call_output"
                return {"type": kind, "call_id": self.call_id, "output": self.content}
        block = {"type": "tool_result", "tool_use_id": self.call_id, "content": self.content}
        return {"role": "user", "content": [{**block, "is_error": not self.success}]}


@public
class Toolbox:
    """A set of procedures by name. It is iterable, so `tools=box` gives them all to an agent."""

    def __init__(self, procedures: Iterable[Procedure[Any]] = ()) -> None:
        if not isinstance(procedures, Iterable):
            raise InvalidArgument("Toolbox takes a list of procedures")
        self._procedures: dict[str, Procedure[Any]] = {}
        for procedure in procedures:
            self.register(procedure)

    def register(self, procedure: Procedure[Any]) -> None:
        if not isinstance(procedure, Procedure):
            raise InvalidArgument(f"{procedure!r:.60} is not a procedure; use cowo.procedure()")
        if self._procedures.setdefault(procedure.tool_name, procedure) is not procedure:
            raise InvalidArgument(f"two procedures have the tool name {procedure.tool_name!r}")

    def register_builtin(self) -> Procedure[ProcedureResult]:
        """Add "analyse", which analyses data against an objective."""
        self.register(procedure := analysis())
        return procedure

    def unregister(self, procedure: Procedure[Any] | str) -> None:
        name = procedure.name if isinstance(procedure, Procedure) else procedure
        del self._procedures[self.get(name).tool_name]

    def list(self) -> builtins.list[Procedure[Any]]:
        return list(self._procedures.values())

    def get(self, name: str) -> Procedure[Any]:
        """Return the procedure with this name or tool name."""
        for procedure in self:
            if name in (procedure.name, procedure.tool_name):
                return procedure
        known = ", ".join(self._procedures) or "none"
        raise InvalidArgument(f"there is no procedure {name!r:.80}; there are: {known}")

    def schemas(self, format: Format = "openai") -> builtins.list[Json]:
        """Return the `tools` list for an API request. "openai" means Chat Completions."""
        _format("format", format)
        return [_schema(procedure, format) for procedure in self]

    async def handle(self, name: str, arguments: Any, call_id: str | None = None) -> ToolResult:
        """Run a model's tool call, whose arguments are a dict or JSON text.

        A failure is not raised, but returned as a result whose `success` is False.
        """
        try:
            output = await self.get(name).as_tool().run(arguments)
            return ToolResult(True, plain(output, str), call_id=call_id, output=output)
        except Exception as error:
            log.info("The call to the procedure %r failed", name, exc_info=True)
            reason = encodable(f"{type(error).__name__}: {error}")
            return ToolResult(False, error=reason, call_id=call_id)

    def handle_sync(self, name: str, arguments: Any, call_id: str | None = None) -> ToolResult:
        """Call `handle` from code that is not async. This works inside a running loop too."""
        return running.run(self.handle(name, arguments, call_id))

    def __iter__(self) -> Iterator[Procedure[Any]]:
        return iter(self.list())

    def __len__(self) -> int:
        return len(self._procedures)

    def __repr__(self) -> str:
        return f"<toolbox of {', '.join(self._procedures) or 'nothing'}>"


def _schema(procedure: Procedure[Any], format: Format) -> Json:
    spec = procedure.as_tool().spec
    about = {"name": spec.name, "description": spec.description}
    if format == "anthropic":
        return {**about, "input_schema": spec.parameters}
    function = {**about, "parameters": spec.parameters}
    if format == "openai":
        return {"type": "function", "function": function}
    # The Responses API defaults to strict schemas, which would refuse fields with defaults.
    return {"type": "function", **function, "strict": False}
