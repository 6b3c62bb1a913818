"""The planner's public functions, `cowo.plan` and `cowo.solve`."""

from typing import Unpack

from cowo._agents.arguments.options import AgentOptions
from cowo._checks import number, require_concurrency
from cowo._errors import InvalidArgument
from cowo._planner.drafting import draft_plan
from cowo._planner.execution import PlanGraph
from cowo._planner.grants import Grants
from cowo._planner.matching import match_tools, report_unmet
from cowo._planner.outline import MAX_TEXT_CHARS
from cowo._planner.plans import Plan, Solution
from cowo._planner.wiring import MAX_NODES
from cowo._runtime.scope import run_scope
from cowo._text import require_text

DEFAULT_MAX_NODES = 12

_node_count = number(
    f"a whole number from 1 to {MAX_NODES}", lambda n: isinstance(n, int) and 0 < n <= MAX_NODES
)


async def plan(
    goal: str,
    *,
    max_nodes: int = DEFAULT_MAX_NODES,
    run_id: str | None = None,
    **options: Unpack[AgentOptions],
) -> Plan:
    """Have an agent split `goal` into nodes, and match their needs to tools. No node is run.

    `tools` and `mcp` are what the plan may draw on. docs/planner.md has the rest.
    """
    goal = checked_goal(goal, max_nodes)
    grants = Grants(options)
    async with run_scope(run_id):
        return await _make_plan(goal, max_nodes, grants)


async def solve(
    goal: str,
    *,
    max_nodes: int = DEFAULT_MAX_NODES,
    partial: bool = False,
    run_id: str | None = None,
    concurrency: int | None = None,
    **options: Unpack[AgentOptions],
) -> Solution:
    """Call `plan` and then `Plan.arun`, as one run. Resuming the run does not plan again."""
    goal = checked_goal(goal, max_nodes)
    grants = Grants(options)
    if concurrency is not None:
        require_concurrency(concurrency)
    async with run_scope(run_id):
        drafted = await _make_plan(goal, max_nodes, grants)
        execution = PlanGraph(drafted, grants, Solution, partial=partial)
        return await execution.run(concurrency=concurrency)


def checked_goal(goal: str, max_nodes: int) -> str:
    _node_count("max_nodes", max_nodes)
    if isinstance(goal, str) and len(goal) > MAX_TEXT_CHARS:
        raise InvalidArgument(
            f"the goal has {len(goal):,} characters and the limit is {MAX_TEXT_CHARS:,}; "
            "put the details in a file, and name the file in the goal"
        )
    return require_text("the goal", goal).strip()


async def _make_plan(goal: str, max_nodes: int, grants: Grants) -> Plan:
    # The tools are listed first, so that a wrong MCP server name fails before any tokens are spent.
    catalogue = await grants.catalogue()
    drafted = await draft_plan(goal, max_nodes, grants)
    await match_tools(drafted, catalogue, grants)
    report_unmet(drafted, catalogue)
    return drafted
