"""Reducing a request to its *plain form*: the part of the Responses API that all services take.

The plain form has one system prompt, no `developer` role, and only functions as tools. Ollama drops
developer messages, and many chat templates refuse a second system message.
"""

import functools
import itertools
import json
import math
import re

from cowo._backend import Json
from cowo._gateway.flat_tools import FlatTools, flattened

_SYSTEM_ROLES = ("system", "developer")
_PATCH_TOOL_ADVICE = re.compile(r"^- Use the `apply_patch` tool to edit files.*", re.MULTILINE)
_PATCH_COMMAND_ADVICE = """\
- To edit files, run `apply_patch` with `exec_command`. It is a shell command, not a tool:
apply_patch <<'EOF'
*** Begin Patch
*** Update File: path/to/file.py
@@ def example():
-    pass
+    return 123
*** Add File: path/to/new.txt
+The first line.
*** Delete File: path/to/old.txt
*** End Patch
EOF"""
# The services of these models show them a schema, and enforce it without ruling out tool calls.
_KNOWS_SCHEMAS = re.compile(r"claude|gemini-[3-9]|gpt-[4-9]")
_MOST_UNIONS_FOR_CLAUDE = 16


def plain_request(body: Json, tools: FlatTools) -> Json:
    items = [flattened(item) for item in body["input"] if item["type"] != "additional_tools"]
    opening = list(itertools.takewhile(lambda item: item.get("role") in _SYSTEM_ROLES, items))
    texts = [body.get("instructions"), *(text_of(item["content"]) for item in opening)]
    instructions = "\n\n".join(filter(None, texts))
    offered = tools.offered()
    if not any(tool["name"] == "apply_patch" for tool in offered):
        instructions = _PATCH_TOOL_ADVICE.sub(_PATCH_COMMAND_ADVICE, instructions)
    # A later instruction stays in its place, so that the cached prefix before it still matches.
    rest = [
        item | {"role": "user"} if item.get("role") in _SYSTEM_ROLES else item
        for item in items[len(opening) :]
    ]
    # Web search is kept, because it is only present if the agent's own config asked for it.
    offered += [tool for tool in body.get("tools") or () if tool["type"] == "web_search"]
    return body | {"instructions": instructions, "input": rest, "tools": offered}


def with_schema(body: Json, *, is_refused: bool, excludes_tools: bool) -> Json:
    """Return the request with its output schema enforced, described in the prompt, or both.

    The schema is enforced where that works, and described wherever the model may not see it.
    `is_refused` says that the service has rejected the schema. `excludes_tools` says that the API
    enforces a schema on all output, which would rule out tool calls.
    """
    if (schema := schema_of(body)) is None:
        return body
    if _KNOWS_SCHEMAS.search(body["model"]):
        is_enforced = not is_refused and ("claude" not in body["model"] or _claude_takes(schema))
        if is_enforced:
            return body
    else:
        is_enforced = not is_refused and not (excludes_tools and body["tools"])
    rule = f"Your final answer must be only JSON, with this schema: {json.dumps(schema)}"
    body = body | {"instructions": f"{body['instructions']}\n\n{rule}".strip()}
    return body if is_enforced else {name: part for name, part in body.items() if name != "text"}


def schema_of(body: Json) -> Json | None:
    schema: Json | None = ((body.get("text") or {}).get("format") or {}).get("schema")
    return schema


def text_of(content: str | list[Json] | None) -> str:
    """Return the text of a message's content, or of a tool's output."""
    if isinstance(content, str):
        return content
    return "\n\n".join(part["text"] for part in content or () if part.get("text"))


def _claude_takes(schema: Json) -> bool:
    """Return False if Claude would refuse the schema as recursive or as having too many unions."""
    expanding: set[str] = set()

    @functools.cache
    def unions_in_definition(reference: str) -> float:
        if reference in expanding:
            return math.inf
        expanding.add(reference)
        return unions_in(schema.get("$defs", {}).get(reference.rpartition("/")[2], schema))

    def unions_in(node: Json) -> float:
        if "$ref" in node:
            return unions_in_definition(node["$ref"])
        inner = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
        if "items" in node:
            inner.append(node["items"])
        is_union = "anyOf" in node or isinstance(node.get("type"), list)
        return is_union + sum(map(unions_in, inner))

    return unions_in(schema) <= _MOST_UNIONS_FOR_CLAUDE
