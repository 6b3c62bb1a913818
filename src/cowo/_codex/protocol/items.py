"""Reading the items that codex reports during a turn.

An `item` is codex's description of a message, command or edit. A `raw` item is an entry of the
model's own input or output, in the format of the Responses API.
"""

import json
import re
from collections.abc import Sequence
from typing import Literal

from cowo._backend import Action, Json
from cowo._text import shortened
from cowo._usage import Usage

_LOCAL_CALLS = {"function_call", "custom_tool_call", "local_shell_call", "tool_search_call"}
_OUTPUT_KEPT = 4000
_ABORTED = re.compile("aborted by user|tool call was cancelled")


def message(role: str, text: str) -> Json:
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


# Codex blames every interrupt on the user, which a model may well take as an order to stop.
CARRY_ON = message(
    "developer",
    "Your turn was cut off by a fault or a limit, not by the user. Carry on with the task. A tool "
    "call that shows as aborted may not have finished: check its effect, and repeat it if need be.",
)
# This item marks a history whose provider reports no usage, and is never sent to codex. Such a
# history is rebuilt instead of forked, since cowo sees a fork's requests only through their usage.
UNMETERED: Json = {"type": "cowo_unmetered"}


def usage_of(tokens: Json) -> Usage:
    return Usage(
        tokens["inputTokens"],
        tokens["cachedInputTokens"],
        tokens["outputTokens"],
        tokens["reasoningOutputTokens"],
        tokens.get("cacheWriteInputTokens", 0),
    )


def is_call(raw: Json) -> bool:
    """Return True for a tool call that codex runs, as opposed to one that the provider runs."""
    return raw["type"] in _LOCAL_CALLS and raw.get("execution") != "server"


def has_aborted_call(history: Sequence[Json]) -> bool:
    return any(_ABORTED.search(str(item.get("output", ""))) for item in history)


def text_of(raw: Json) -> str:
    return "".join(part.get("text", "") for part in raw["content"])


def action_of(item: Json, *, finished: bool) -> Action | None:
    """Describe a command, edit or other tool call as an `Action`. Return None for other items."""
    kind: Literal["command", "edit", "tool", "search", "subagent"]
    output = ""
    match item["type"]:
        case "commandExecution":
            kind = "command"
            summary = item["command"]
            output = item.get("aggregatedOutput") or ""
        case "fileChange":
            kind = "edit"
            summary = ", ".join(change["path"] for change in item["changes"])
        case "dynamicToolCall" | "mcpToolCall":
            name = ".".join(filter(None, [item.get("server"), item["tool"]]))
            kind = "tool"
            summary = f"{name}({json.dumps(item['arguments'], ensure_ascii=False)})"
            parts = item.get("contentItems") or (item.get("result") or {}).get("content") or []
            texts = (part.get("text", "[not text]") for part in parts)
            output = "\n".join(texts) or (item.get("error") or {}).get("message", "")
        case "webSearch":
            kind = "search"
            summary = item["query"]
        case "collabAgentToolCall" | "subAgentActivity":
            kind = "subagent"
            summary = item.get("tool") or item["agentPath"]
        case _:
            return None
    if not finished:
        return Action(item["id"], kind, summary, "started")
    failed = item.get("status") in ("failed", "declined") or item.get("exitCode")
    status: Literal["failed", "succeeded"] = "failed" if failed else "succeeded"
    return Action(
        item["id"], kind, summary, status, shortened(output, _OUTPUT_KEPT), item.get("exitCode")
    )
