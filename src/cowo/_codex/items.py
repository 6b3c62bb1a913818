"""Reading the items that a turn reports."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from cowo._backend import Action, Json
from cowo._usage import Usage

_METADATA = "internal_chat_message_metadata_passthrough"
_LOCAL_CALLS = {"function_call", "custom_tool_call", "local_shell_call", "tool_search_call"}
_OUTPUT_KEPT = 4000
_ABORTED = re.compile("aborted by user|tool call was cancelled")

# Codex blames every interrupt on the user, which a model may well take as an order to stop.
CARRY_ON: Json = {
    "type": "message",
    "role": "developer",
    "content": [
        {
            "type": "input_text",
            "text": "Your turn was cut off by a fault or a limit, not by the user. Carry on with "
            "the task. A tool call that shows as aborted may not have finished: check its "
            "effect, and repeat it if need be.",
        }
    ],
}
# Marks a history whose provider reports no usage. Never sent to codex. Such a history is rebuilt
# instead of forked, since a fork's requests show only through their usage.
UNMETERED: Json = {"type": "cowo_unmetered"}


def usage_of(tokens: Json) -> Usage:
    return Usage(
        tokens["inputTokens"],
        tokens["cachedInputTokens"],
        tokens["outputTokens"],
        tokens["reasoningOutputTokens"],
    )


def is_call(raw: Json) -> bool:
    return raw["type"] in _LOCAL_CALLS


def has_aborted_call(history: Sequence[Json]) -> bool:
    return any(_ABORTED.search(str(item.get("output", ""))) for item in history)


def answer_among(messages: Iterable[Json]) -> str:
    """Of one response's messages, the last that is marked as final, or else the last."""
    candidates = [message for message in messages if _may_be_answer(message)]
    final = [message for message in candidates if message.get("phase") == "final_answer"]
    return str((final or candidates)[-1]["text"]) if candidates else ""


def text_of(raw: Json) -> str:
    return "".join(part.get("text", "") for part in raw["content"])


def for_history(raw: Json) -> Json | None:
    """A raw item as it can be put on another thread; None for context that codex adds anew."""
    if raw.get("role") in ("developer", "system") or raw["type"] == "configuration_update":
        return None
    if raw.get("role") == "user":
        kinds = (raw.get(_METADATA) or {}).get("content_item_kinds") or ["user"]
        if not any(kind.startswith("user") for kind in kinds):
            return None
    return {key: value for key, value in raw.items() if key != _METADATA}


def compacted(history: list[Json], summary: list[Json]) -> list[Json]:
    """What codex keeps of a history that it has summarised."""
    return [item for item in history if item.get("role") == "user"] + summary


def reconstructed(item: Json) -> list[Json]:
    """History for a fork, which sends no raw items: its messages, and its actions in outline."""
    if item["type"] == "userMessage":
        text = "\n".join(part["text"] for part in item["content"] if part["type"] == "text")
        return [_message("user", "input_text", text)]
    if item["type"] == "agentMessage":
        return [_message("assistant", "output_text", item["text"])]
    if (action := action_of(item, finished=True)) is None:
        return []
    name, field = ("exec_command", "cmd") if action.kind == "command" else (action.kind, "input")
    call = {"name": name, "arguments": json.dumps({field: action.summary})}
    return [
        {"type": "function_call", "call_id": action.id, **call},
        {"type": "function_call_output", "call_id": action.id, "output": action.output},
    ]


def action_of(item: Json, *, finished: bool) -> Action | None:
    kind: Literal["command", "edit", "tool", "search", "subagent"]
    output = ""
    match item["type"]:
        case "commandExecution":
            kind, summary, output = "command", item["command"], item.get("aggregatedOutput") or ""
        case "fileChange":
            kind, summary = "edit", ", ".join(change["path"] for change in item["changes"])
        case "dynamicToolCall" | "mcpToolCall":
            name = ".".join(filter(None, [item.get("server"), item["tool"]]))
            kind, summary = "tool", f"{name}({json.dumps(item['arguments'], ensure_ascii=False)})"
            parts = item.get("contentItems") or (item.get("result") or {}).get("content") or []
            output = "\n".join(part.get("text", "") for part in parts)
        case "webSearch":
            kind, summary = "search", item["query"]
        case "collabAgentToolCall" | "subAgentActivity":
            kind, summary = "subagent", item.get("tool") or item["agentPath"]
        case _:
            return None
    if not finished:
        return Action(item["id"], kind, summary, "started")
    failed = item.get("status") in ("failed", "declined") or item.get("exitCode")
    status: Literal["failed", "succeeded"] = "failed" if failed else "succeeded"
    return Action(item["id"], kind, summary, status, output[-_OUTPUT_KEPT:])


def _may_be_answer(message: Json) -> bool:
    aside = message.get("delivery") == "async" or message.get("phase") == "commentary"
    return not aside and bool(message["text"].strip())


def _message(role: str, kind: str, text: str) -> Json:
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}
