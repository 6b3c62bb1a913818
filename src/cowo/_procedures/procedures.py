"""`Procedure`, a list of steps that a model carries out in order, and the ways to call one."""

import copy
import dataclasses
import textwrap
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from cowo import _checks as checks
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import AgentOptions, validated
from cowo._agents.arguments.tools import Tool
from cowo._api import running
from cowo._backend import Json, ToolSpec
from cowo._concurrency.bridges import settled
from cowo._errors import InvalidArgument
from cowo._flows.builders import step
from cowo._flows.tasks import Conditions, Task, Ups, takes_ups
from cowo._procedures import prompts
from cowo._procedures.answers import last_schema
from cowo._procedures.definition import Definition
from cowo._procedures.execution import execute
from cowo._procedures.inputs import NOTHING, InputType
from cowo._procedures.models import Execution, ProcedureResult
from cowo._procedures.prompts import Mode
from cowo._public import public
from cowo._text import require_text

T = TypeVar("T", covariant=True)
U = TypeVar("U")

_DESCRIPTION_LENGTH = 1024


@public
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Procedure(Definition, Generic[T]):
    """A callable made by `cowo.procedure()`. It keeps no state, so calls may overlap."""

    async def __call__(self, input: Any = NOTHING, /, **fields: Any) -> T:
        """Run the procedure. Give the input as one value, or its fields as keywords."""
        return (await self.execute(input, **fields)).output

    def run(self, input: Any = NOTHING, /, **fields: Any) -> T:
        """Run the procedure from code that is not async. This works inside a running loop too."""
        output: T = running.run(execute(self, self.checked(input, **fields))).output
        return output

    async def execute(self, input: Any = NOTHING, /, **fields: Any) -> Execution[T]:
        """Run the procedure, and return its output together with the record of its steps."""
        return await execute(self, self.checked(input, **fields))

    def checked(self, input: Any = NOTHING, /, **fields: Any) -> str:
        """Return the input as the model would read it, or raise `InvalidArgument`."""
        try:
            return self.input.from_call(input, fields)
        except InvalidArgument as error:
            error.agent = self.name
            raise

    def task(
        self, input: Any = NOTHING, /, *, label: str | None = None, **conditions: Unpack[Conditions]
    ) -> Task[T]:
        """Return a graph task that runs the procedure.

        `input` is a value, or a function of the upstream results. If it is left out, the upstream
        task's result is the input.
        """
        made_here = dataclasses.replace(self, defaults={**current_defaults(), **self.defaults})
        fixed = None if input is NOTHING or callable(input) else self.checked(input)
        pick = takes_ups("input", input) if callable(input) else None

        async def perform(ups: Ups) -> Any:
            if pick:
                given = self.checked(await settled(pick(ups)))
            else:
                given = fixed or self.input.from_upstream(self._upstream_input(ups))
            return (await execute(made_here, given)).output

        return step(perform, label=label or self.name, **conditions)

    def with_options(
        self,
        *,
        mode: Mode | None = None,
        single_turn: bool | None = None,
        **options: Unpack[AgentOptions],
    ) -> Self:
        """Return a copy with another mode, or other agent options."""
        if misplaced := options.keys() & {"schema", "worktree"}:
            hint = "; use output=" if "schema" in misplaced else ""
            raise InvalidArgument(f"a procedure has no option {min(misplaced)!r}{hint}")
        if single_turn is not None:
            checks.flag("single_turn", single_turn)
        given = validated(options)
        if "retries" in given:
            given.setdefault("repairs", given["retries"])
        return dataclasses.replace(
            self,
            mode=checks.one_of(*prompts.STYLES)("mode", self.mode if mode is None else mode),
            single_turn=self.single_turn if single_turn is None else single_turn,
            options={**self.options, **given},
        )

    @property
    def input_schema(self) -> Json:
        return copy.deepcopy(self.input.schema)

    def as_tool(self) -> Tool:
        async def run(arguments: Any) -> Any:
            return (await execute(self, self.input.from_tool_call(arguments))).output

        listed = " ".join(f"{number}. {text}" for number, text in enumerate(self.steps, 1))
        about = self.description or textwrap.shorten(f"{self.name}: {listed}", _DESCRIPTION_LENGTH)
        return Tool(ToolSpec(self.tool_name, about, self.input_schema), run)

    def __repr__(self) -> str:
        return f"<procedure {self.name!r} of {len(self.steps)} steps>"

    def _upstream_input(self, ups: Ups) -> Any:
        if len(ups) == 1:
            return ups[0]
        if ups and self.input.is_free_form:
            return ups
        raise InvalidArgument(
            f"it has {len(ups)} upstream results, so its input is unclear; "
            "give a function that makes the input, as in task(lambda ups: ...)"
        )


class ProcedureOptions(AgentOptions, total=False):
    description: str | None
    mode: Mode
    single_turn: bool


@overload
def procedure(
    name: str,
    steps: Sequence[str],
    *,
    input: type | None = None,
    output: None = None,
    **options: Unpack[ProcedureOptions],
) -> Procedure[ProcedureResult]: ...
@overload
def procedure(
    name: str,
    steps: Sequence[str],
    *,
    input: type | None = None,
    output: type[U],
    **options: Unpack[ProcedureOptions],
) -> Procedure[U]: ...
@overload
def procedure(
    name: str,
    steps: Sequence[str],
    *,
    input: type | None = None,
    output: object,
    **options: Unpack[ProcedureOptions],
) -> Procedure[Any]: ...
def procedure(
    name: str,
    steps: Sequence[str],
    *,
    input: type | None = None,
    output: object = None,
    description: str | None = None,
    **options: Any,
) -> Procedure[Any]:
    """Make a standard operating procedure into a typed callable.

    The steps run in order, each as one prompt of the same conversation. `retries` is how often an
    invalid output, or a temporary fault, is tried again. docs/procedures.md lists the options.
    """
    require_text("name", name)
    try:
        if isinstance(steps, str | Mapping | Set) or not isinstance(steps, Iterable):
            raise InvalidArgument(f"steps must be a list of texts, not {type(steps).__name__}")
        texts = tuple(require_text(f"step {n}", text).strip() for n, text in enumerate(steps, 1))
        if not texts:
            raise InvalidArgument("it has no steps")
        if description is not None:
            require_text("description", description)
        validated({"schema": output}, source="output")
        if output is not None:
            # The output is nested in the schema of the last answer, and that larger schema must be
            # within the model API's limits too.
            validated({"schema": last_schema(output)})
        bare: Procedure[Any] = Procedure(
            name=name,
            steps=texts,
            description=description,
            input=InputType(input),
            output=output,
            mode="concise",
            single_turn=False,
            options={},
            defaults=current_defaults(),
        )
        return bare.with_options(**options)
    except InvalidArgument as error:
        error.agent = name
        raise
