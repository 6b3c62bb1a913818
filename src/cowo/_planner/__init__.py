"""The planner, which turns a goal in plain words into a graph of agents and a final report.

A plan is a list of nodes. Each node is an agent that reads and writes artifacts, which are named
JSON values. `drafting` has an agent write the plan, `wiring` checks how its nodes connect,
`matching` picks their tools, and `execution` runs the plan as a graph that yields a `Solution`.
"""
