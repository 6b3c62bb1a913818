"""Matching a plan's needs to tools.

A need says in plain words what one of the plan's agents must be able to do. Another agent picks the
tools for each need from the catalogue, the list of tools that the caller has made available.
"""

import logging
from collections import defaultdict

from cowo._agents.agent import agent
from cowo._backend import Json
from cowo._planner.grants import Catalogue, Grants
from cowo._planner.outline import Outline
from cowo._planner.rendering import json_text
from cowo._schemas._keywords import closed_object
from cowo._text import printable

log = logging.getLogger("cowo")

_PROMPT = """\
Agents have said what they need to be able to do. For each need, choose the fewest tools from the \
catalogue that really meet it, judging by what each tool does and not by shared words. If no tool \
meets a need, give it none: a tool that is merely related is worse than an honest gap.

## Needs
{needs}

## Catalogue
{catalogue}"""
_DESCRIPTION_CHARS = 600
_JOB_CHARS = 300
_LARGEST_SAFE_ENUM = 250


async def match_tools(plan: Outline, catalogue: Catalogue, grants: Grants) -> None:
    """Fill in the tools of the plan's needs."""
    needs = {
        f"{node.name} {number}": (node, need)
        for node in plan.nodes
        for number, need in enumerate(node.needs, 1)
    }
    if not needs or not catalogue.tools:
        return

    def tools_exist(matches: dict[str, list[str]]) -> str:
        unknown = {tool for tools in matches.values() for tool in tools} - catalogue.tools.keys()
        return "\n".join(f"- {tool!r} is not in the catalogue" for tool in sorted(unknown))

    asked = {
        key: {"need": need.need, "for": node.instructions[:_JOB_CHARS]}
        for key, (node, need) in needs.items()
    }
    offered = {name: about[:_DESCRIPTION_CHARS] for name, about in catalogue.tools.items()}
    matches = await agent(
        _PROMPT.format(needs=json_text(asked), catalogue=json_text(offered)),
        label="match tools",
        schema=_schema(list(needs), list(offered)),
        check=tools_exist,
        **grants.options_for([]),
    )
    for key, (_, need) in needs.items():
        need.tools = list(dict.fromkeys(matches[key]))


def report_unmet(plan: Outline, catalogue: Catalogue) -> None:
    """Warn of the needs that got no tool, and say which tools were withheld and why."""
    if not plan.unmet:
        return
    lines = [f"{node}: {need}" for node, needs in plan.unmet.items() for need in needs]
    withheld = defaultdict(list)
    for name, reason in catalogue.withheld.items():
        withheld[reason].append(name)
    lines += [f"(not on offer: {', '.join(names)}: {why})" for why, names in withheld.items()]
    log.warning("No tool meets these needs:\n  %s", printable("\n  ".join(lines)))


def _schema(needs: list[str], tools: list[str]) -> Json:
    tool = {"type": "string", **({"enum": tools} if len(tools) <= _LARGEST_SAFE_ENUM else {})}
    matches = closed_object({need: {"$ref": "#/$defs/tools"} for need in needs})
    return matches | {"$defs": {"tools": {"type": "array", "items": tool}}}
