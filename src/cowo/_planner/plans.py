"""`Plan`, which can be loaded, saved and run, and the `Solution` that running it gives.

A plan's nodes are agents that read and write artifacts, which are named JSON values.
"""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, Unpack

import pydantic

from cowo._agents.arguments.options import AgentOptions, StrPath
from cowo._api.dag import Dag
from cowo._api.running import blocking_call
from cowo._concurrency.bridges import run_blocking
from cowo._errors import InvalidArgument
from cowo._planner import wiring
from cowo._planner.errors import InvalidPlan
from cowo._planner.execution import PlanGraph
from cowo._planner.grants import Grants
from cowo._planner.outline import Outline
from cowo._planner.rendering import MARKDOWN, TEXT, json_text, plan_text, solution_text
from cowo._planner.solution import SolutionData
from cowo._public import public
from cowo._schemas._decode import decode
from cowo._schemas._problems import spell

VERSION = 1
MAX_FILE_BYTES = 4_000_000


@public
class Plan(Outline):
    """A plan, made by `cowo.plan()` or by hand. It is checked when it is loaded, saved or run."""

    @property
    def edges(self) -> list[tuple[str, str, str]]:
        """The plan's edges, each as (writer, artifact, reader)."""
        return wiring.edges(self.nodes)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        try:
            with Path(path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InvalidPlan(f"cannot read the plan {path}: {error.strerror}") from None
        if len(content) > MAX_FILE_BYTES:
            raise InvalidPlan(f"{path} is over a plan's limit of {MAX_FILE_BYTES:,} bytes")
        try:
            text = content.decode(json.detect_encoding(content))
        except UnicodeDecodeError as error:
            raise InvalidPlan(f"{path} is not UTF-8 text: {error}") from None
        return cls._parse(text, str(path))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls._parse(text.removeprefix("\N{BYTE ORDER MARK}"), "the text")

    def to_json(self) -> str:
        return json_text({"version": VERSION, **dataclasses.asdict(self.checked())})

    def save(self, path: StrPath) -> None:
        try:
            Path(path).write_text(self.to_json() + "\n", encoding="utf-8")
        except OSError as error:
            raise InvalidArgument(f"cannot save the plan as {path}: {error.strerror}") from None

    def checked(self) -> Self:
        """Return a validated copy, or raise an `InvalidPlan` that lists every fault."""
        return self._validate(dataclasses.asdict(self), "this")

    def dag(self, *, partial: bool = False, **options: Unpack[AgentOptions]) -> "Dag[Solution]":
        """Return an ordinary graph that yields the `Solution`. The options are those of `arun`."""
        return PlanGraph(
            self.checked(), Grants(options), Solution, partial=partial, verify=True
        ).graph

    async def arun(
        self,
        *,
        partial: bool = False,
        run_id: str | None = None,
        concurrency: int | None = None,
        **options: Unpack[AgentOptions],
    ) -> "Solution":
        """Run the plan and compile the result.

        `tools` and `mcp` are what the plan may draw on; other agent options apply to each task.
        With `partial`, a failed node stops only the nodes that depend on it.
        """
        plan = self.checked()
        grants = Grants(options)
        await grants.verify(plan.nodes)
        execution = PlanGraph(plan, grants, Solution, partial=partial)
        return await execution.run(run_id=run_id, concurrency=concurrency)

    def run(self, **options: Any) -> "Solution":
        """Call `arun` from code that is not async. This works inside a running loop too."""
        with blocking_call() as own_limit:
            if options.get("concurrency") is None:
                options["concurrency"] = own_limit
            return run_blocking(self.arun(**options))

    def __str__(self) -> str:
        return plan_text(self)

    @classmethod
    def _parse(cls, text: str, source: str) -> Self:
        try:
            data = decode(text)
        except (ValueError, RecursionError) as error:
            raise InvalidPlan(f"{source} is not valid JSON: {error}") from None
        version = data.pop("version", None) if isinstance(data, dict) else None
        if type(version) is not int:
            raise InvalidPlan(f'{source} is not a plan: it has no "version" that is an integer')
        if version != VERSION:
            raise InvalidPlan(
                f"{source} is a plan of version {version}, and this cowo reads only "
                f"version {VERSION}; if the plan is newer, upgrade cowo"
            )
        return cls._validate(data, source)

    @classmethod
    def _validate(cls, data: Any, source: str) -> Self:
        try:
            plan = pydantic.TypeAdapter(cls).validate_python(data)
        except pydantic.ValidationError as error:
            faults = [_fault(problem) for problem in error.errors()]
        else:
            if not (faults := wiring.faults(plan.nodes, plan.results)):
                return plan
        raise InvalidPlan.listing(f"{source} is not a valid plan", faults)


@public
@dataclass(frozen=True, slots=True, repr=False)
class Solution(SolutionData):
    plan: Plan

    def to_text(self) -> str:
        return solution_text(self, TEXT)

    def to_markdown(self) -> str:
        return solution_text(self, MARKDOWN)

    def to_json(self) -> str:
        return json_text({**dataclasses.asdict(self), "plan": json.loads(self.plan.to_json())})

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<{'' if self.metadata.complete else 'partial '}solution {self.title!r}>"


def _fault(problem: Any) -> str:
    """Describe one pydantic error, with its place in the plan."""
    match problem["type"]:
        case "unexpected_keyword_argument":
            what = "a plan has no such field; rights and agent options come from whoever runs it"
        case "string_pattern_mismatch":
            what = f"{problem['input']!r:.80} is not a name of up to 64 of A-Z a-z 0-9 _ . -"
        case "dataclass_type":
            what = "Input should be an object"
        case _:
            what = problem["msg"].removeprefix("Value error, ")
    return f"{spell(problem['loc'])}: {what}"
