"""Drafting a plan: an agent splits the goal into nodes, and mends any faults in their wiring.

A node is one agent's job. It reads and writes artifacts, which are named JSON values, and the
wiring is how those connect the nodes. A node's needs say in plain words what it must be able to do.
"""

from typing import Literal

from pydantic import BaseModel, Field

from cowo._agents.agent import agent
from cowo._planner import wiring
from cowo._planner.grants import Grants
from cowo._planner.outline import Name, Need, PlanNode, Text
from cowo._planner.plans import Plan

# The prompt does not list the available tools, so that a change in them does not make a resumed run
# plan again.
_PROMPT = """\
Plan how a team of agents should reach the goal below. Do not do the work yourself. If the goal \
concerns the project in the working folder, look at it only as far as planning requires.

Split the work into at most {max_nodes} focused nodes, and no more than it deserves. Each node is \
one agent, which sees only the goal, its own instructions and the artifacts that it reads.

- An artifact is a named JSON value, not a file. A node starts when all that it reads is written, \
so nodes that do not depend on each other run at the same time.
- Every artifact that is read must be written by some node. Every artifact that is written must \
be read by another node or be listed in the results. There can be no cycle: a revised artifact \
needs a new name.
- Several nodes may write the same artifact, from different angles or sources. Their versions \
are merged for you.
- A report is compiled for you from the results, so add no node that only summarises them.
- A node can do nothing but think, unless you list what it needs in plain words: "read the \
project's files", "run the tests", "look up a customer's orders". Tools are then matched to \
those needs. {writing}

## Goal
{goal}"""
_MAY_WRITE = "Nodes share one folder, so two that can run at once must not change the same file."
_READ_ONLY = "The project's files are read-only."


class DraftNode(BaseModel):
    name: Name
    instructions: Text = Field(description="The node's job, and what each artifact must hold.")
    reads: Literal["nothing"] | list[Name]
    writes: list[Name]
    needs: list[Text] = Field(max_length=10)

    def node(self) -> PlanNode:
        return PlanNode(
            name=self.name,
            instructions=self.instructions,
            reads=[] if self.reads == "nothing" else self.reads,
            writes=self.writes,
            needs=[Need(need) for need in dict.fromkeys(self.needs)],
        )


class Draft(BaseModel):
    nodes: list[DraftNode]
    results: list[Name] = Field(description="The artifacts that answer the goal.")


async def draft_plan(goal: str, max_nodes: int, grants: Grants) -> Plan:
    """Return a plan whose wiring is valid, and whose needs are not yet matched to tools."""

    def wiring_faults(draft: Draft) -> str:
        nodes = [drafted.node() for drafted in draft.nodes]
        return "\n".join(f"- {fault}" for fault in wiring.faults(nodes, draft.results, max_nodes))

    writing = _MAY_WRITE if grants.may_write else _READ_ONLY
    draft: Draft = await agent(
        _PROMPT.format(max_nodes=max_nodes, writing=writing, goal=goal),
        label="draft plan",
        schema=Draft,
        check=wiring_faults,
        **grants.options_for_planning(),
    )
    return Plan(goal, [drafted.node() for drafted in draft.nodes], draft.results)
