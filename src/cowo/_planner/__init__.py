"""From a goal in plain words to a graph, and from the graph's artifacts to a report.

goal ─ drafting ⇄ wiring ─ matching ─▶ Plan ─ execution ─▶ dag ─ compiling ─▶ Solution
"""
