"""Keeping a thread's history, so that another thread can be built from it.

A history is a list of *raw items*: messages, reasoning, tool calls and tool outputs in the format
of the Responses API.
"""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cowo._backend import Json, TurnRequest
from cowo._codex.config import project_docs
from cowo._codex.protocol import items
from cowo._text import shortened

_METADATA = "internal_chat_message_metadata_passthrough"
_ENCRYPTED_FIELDS = "encrypted_content", "encrypted_function_args"
# Codex keeps 64,000 tokens of prompts when it compacts a history, at four bytes a token.
_PROMPT_CHARS_KEPT = 256_000
_SUMMARY_LOST = items.message(
    "developer",
    "The summary of your earlier work on the messages above is no longer available. Do not "
    "guess at what it said: look again at whatever you need.",
)


def from_raw(raw: Json) -> list[Json]:
    """Return a list of the raw item, in a form that can be put on another thread.

    The list is empty for context that codex adds to every thread by itself.
    """
    if raw.get("role") in ("developer", "system") or raw["type"] == "configuration_update":
        return []
    if raw.get("role") == "user":
        kinds = (raw.get(_METADATA) or {}).get("content_item_kinds") or ["user"]
        if not any(kind.startswith("user") for kind in kinds):
            return []
        raw = raw | {"content": project_docs.left_out_of(raw["content"])}
    return [_without(raw, _METADATA)]


def with_project_docs(request: TurnRequest, docs: str) -> list[Json] | None:
    """Return the history with AGENTS.md in the prompts that had it on the original thread.

    Return None if no prompt, old or new, can carry the text, so that codex must read the file.
    """
    history = list(request.history)
    for place, item in enumerate(request.history):
        if docs and item.get("role") == "user":
            turn = replace(request, history=request.history[:place], prompt=items.text_of(item))
            if project_docs.is_due(docs, turn):
                part = {"type": "input_text", "text": docs}
                history[place] = item | {"content": [part, *item["content"]]}
    is_carried = history != list(request.history) or project_docs.is_due(docs, request)
    return history if is_carried else None


def read_images(paths: Iterable[str]) -> dict[str, Json]:
    """Read image files, and return each one as a part of a message, by its path."""
    parts = {}
    for path in paths:
        data = base64.b64encode(Path(path).read_bytes()).decode()
        # Codex finds the format from the content.
        parts[path] = {"type": "input_image", "image_url": f"data:image/png;base64,{data}"}
    return parts


def from_fork(item: Json, images: Mapping[str, Json]) -> list[Json]:
    """Return raw items that stand in for one of a forked thread's items.

    Codex reports no raw items for a fork. Its messages are rebuilt whole, and its tool calls only
    in outline.
    """
    if item["type"] == "userMessage":
        parts = project_docs.left_out_of(item["content"])
        text = "\n".join(part["text"] for part in parts if part["type"] == "text")
        prompt = items.message("user", text)
        prompt["content"] += [images[part["path"]] for part in item["content"] if "path" in part]
        return [prompt]
    if item["type"] == "agentMessage":
        phase = {"phase": item["phase"]} if item.get("phase") else {}
        return [items.message("assistant", item["text"]) | phase]
    if (action := items.action_of(item, finished=True)) is None:
        return []
    name, field = ("exec_command", "cmd") if action.kind == "command" else (action.kind, "input")
    urls = [part["imageUrl"] for part in item.get("contentItems") or () if "imageUrl" in part]
    output = [{"type": "input_image", "image_url": url} for url in urls] or action.output
    return _finished_call(action.id, name, {field: action.summary}, output)


def outlined(
    call_id: str, prompt: str, commands: Sequence[tuple[str, str]], answer: str
) -> list[Json]:
    """Build a history for a turn that ran elsewhere, from its commands and their outputs."""
    history = [items.message("user", prompt)]
    for number, (script, output) in enumerate(commands):
        history += _finished_call(
            f"call_{call_id}_{number}", "exec_command", {"cmd": script}, output
        )
    return [*history, items.message("assistant", answer)]


def compacted(history: list[Json], summary: list[Json]) -> list[Json]:
    """Return the history as compaction leaves it: the latest prompts, and then the summary."""
    kept = []
    room = _PROMPT_CHARS_KEPT
    for prompt in reversed([item for item in history if item.get("role") == "user"]):
        if room > 0:
            content = [
                part | {"text": shortened(part["text"], room)} if "text" in part else part
                for part in prompt["content"]
            ]
            kept.append(prompt | {"content": content})
        room -= len(items.text_of(prompt))
    return [*reversed(kept), *summary]


def without_last_response(history: list[Json]) -> list[Json]:
    """Return the history without its last response, which must not have called a tool."""
    kept = list(history)
    while kept and (kept[-1].get("role") == "assistant" or kept[-1]["type"] == "reasoning"):
        kept.pop()
    return kept


def without_encrypted(history: list[Json]) -> list[Json]:
    """Remove some encrypted content, as a step towards a history that any account can use.

    The first call removes reasoning. If there is none left, a call replaces the summaries. Ids are
    removed too, since OpenAI refuses a known message that comes without its reasoning.
    """
    plain = [
        item if item["type"] == "compaction" else _without(item, "id", *_ENCRYPTED_FIELDS)
        for item in history
        if item["type"] != "reasoning"
    ]
    if plain != history:
        return plain
    return [_SUMMARY_LOST if item["type"] == "compaction" else item for item in history]


def _finished_call(call_id: str, name: str, arguments: Json, output: object) -> list[Json]:
    return [
        {
            "type": "function_call",
            "call_id": call_id,
            "name": name,
            "arguments": json.dumps(arguments),
        },
        {"type": "function_call_output", "call_id": call_id, "output": output},
    ]


def _without(item: Json, *keys: str) -> Json:
    return {key: value for key, value in item.items() if key not in keys}
