"""A scripted team that can play every part of a plan."""

import json
import re
import sys
from pathlib import Path

from cowo import Need, Plan, PlanNode
from tests.support import add_config

FIXTURE = Path(__file__).with_name("plan-v1.json")
MCP_SERVER = """
import json, sys
tools = [
    {"name": name, "description": about, "inputSchema": {"type": "object"},
     "annotations": {"readOnlyHint": name != "drop"}}
    for name, about in [("count", "Count rows."), ("peek", "Show a row."), ("drop", "Drop it all.")]
]
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "db", "version": "1"}},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": "17 rows"}]},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def orders(product: str) -> int:
    """Count past orders."""
    return len(product)


def refund(order: int) -> None:
    """Give a customer's money back."""


def add_server(model, name, settings=""):
    (script := Path("mcp_server.py").absolute()).write_text(MCP_SERVER)
    command = f'command = "{sys.executable}"\nargs = ["-S", "-I", "{script}"]'
    add_config(model, f"[mcp_servers.{name}]\n{command}\n{settings}")
    return str(script)


def node(name, reads="", writes="", tools=()):
    needs = [Need("do it", list(tools))] if tools else []
    return PlanNode(
        name=name, instructions="Work.", reads=reads.split(), writes=writes.split(), needs=needs
    )


def plan_using(*tools):
    return Plan("A goal.", [node("only", writes="out", tools=tools)], ["out"])


def draft(*nodes, results):
    """A planner's answer, from (name, reads, writes, *needs)."""
    return {
        "nodes": [
            {
                "name": name,
                "instructions": f"The job of {name}.",
                "reads": reads.split() or "nothing",
                "writes": writes.split(),
                "needs": needs,
            }
            for name, reads, writes, *needs in nodes
        ],
        "results": results.split(),
    }


def wrote(notes=(), completed=True, **artifacts):
    bodies = {name: {"json": json.dumps(body)} for name, body in artifacts.items()}
    return {"artifacts": bodies, "notes": list(notes), "completed": completed}


def report(*cites, **fields):
    section = {"heading": "Findings", "text": "Order 40.", "cites": cites}
    return {"title": "T", "summary": "S", "sections": [section], "recommendations": [], **fields}


def role(request):
    """ "plan", "match", "merge", "report", or a node's name."""
    opening = request.prompts[0]
    roles = {"Plan": "plan", "Agents": "match", "Several": "merge", "Compile": "report"}
    return roles.get(opening.split()[0]) or re.match(r"You are the node '(.+?)'", opening)[1]


def team(**parts):
    """A reply function, from an answer or a reply function for each role. The rest is invented."""

    def reply(request):
        part = parts.get(role(request))
        return part(request) if callable(part) else part

    return reply


def asked(model, name):
    return [request for request in model.requests if role(request) == name]
