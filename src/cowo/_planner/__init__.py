"""From a goal in plain words to a graph, and from the graph's artifacts to a report.

goal ─ drafting ⇄ wiring ─ matching ─▶ Plan ─ execution ─▶ dag ─ compiling ─▶ Solution
"""

from cowo._planner.entry import plan, solve
from cowo._planner.errors import InvalidPlan, NodeGaveUp
from cowo._planner.outline import Need, PlanNode
from cowo._planner.plans import Plan, Solution

__all__ = [
    "InvalidPlan",
    "Need",
    "NodeGaveUp",
    "Plan",
    "PlanNode",
    "Solution",
    "plan",
    "solve",
]
