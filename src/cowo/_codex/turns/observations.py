"""Reporting all that a turn looked at and did, so a resume can tell if its answer still holds."""

import json
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from cowo._backend import Json, Observed

_RESULT = re.compile(r"Process exited with code (-?\d+)\n(?:.*\n)*?Output:\n")


class Observations:
    """A reader that turns one turn's notifications into `Observed` signals.

    Codex reports no item for a command that failed as if the sandbox had stopped it. Such a command
    is recovered from the model's raw tool call, or else reported as unknown.
    """

    def __init__(self, cwd: str, *, forked: bool, notice: Callable[[Observed], None]) -> None:
        self._cwd = cwd
        self._forked = forked
        self._notice = notice
        self._calls: dict[str, Json] = {}
        """The model's tool calls for which codex has reported neither an item nor a result yet."""
        self._commands = 0
        self._has_items = False
        self._totals: Json | None = None

    def read(self, method: str, params: Json) -> None:
        match method:
            case "item/started" | "item/completed":
                sent_ms = params.get("startedAtMs") or params.get("completedAtMs")
                reported_at = sent_ms / 1000 if sent_ms else None
                self._item(params["item"], reported_at, finished=method == "item/completed")
            case "rawResponseItem/completed":
                self._raw_item(params["item"])
            # A forked thread reports no raw tool calls. If one of its requests is billed without
            # any item, the model may have made a call that cannot be seen.
            case "thread/tokenUsage/updated" if self._forked:
                totals = params["tokenUsage"]["total"]
                if totals != self._totals and not self._has_items:
                    self._notice(Observed("unknown"))
                self._totals = totals
                self._has_items = False

    def _item(self, item: Json, reported_at: float | None, *, finished: bool) -> None:
        self._calls.pop(item["id"], None)
        self._has_items |= item["type"] not in ("userMessage", "reasoning")
        match item["type"]:
            case "commandExecution":
                self._commands += not finished
                result = item.get("exitCode") if finished else None
                output = item.get("aggregatedOutput") or ""
                seconds = (item.get("durationMs") or 0) / 1000
                about = item["command"], item["cwd"], result, output, seconds, reported_at
                self._notice(Observed("command", *about))
            case "fileChange" if not finished:
                for change in item["changes"]:
                    for path in filter(None, [change["path"], change["kind"].get("move_path")]):
                        self._notice(Observed("edit", path, reported_at=reported_at))
            case "imageView" if finished:
                self._notice(Observed("image", item["path"]))
            case "dynamicToolCall" | "mcpToolCall":
                self._notice(Observed("tool"))
            case "webSearch":
                self._notice(Observed("search"))
            case "collabAgentToolCall" | "subAgentActivity":
                self._notice(Observed("subagent"))

    def _raw_item(self, raw: Json) -> None:
        if raw["type"] in ("function_call", "custom_tool_call"):
            self._calls[raw["call_id"]] = {**raw, "commands_before": self._commands}
            text = str(raw.get("arguments") or raw.get("input")).replace("\\n", " ")
            self._notice(Observed("call", text.replace("\\", " "), self._cwd))
        elif (call := self._calls.pop(raw.get("call_id", ""), None)) is None:
            return
        elif call["name"] == "exec":  # The `exec` tool runs JavaScript that calls other tools.
            if call["input"].count("exec_command") > self._commands - call["commands_before"]:
                self._notice(Observed("unknown"))
        elif call["name"] == "exec_command" and (result := _RESULT.search(str(raw["output"]))):
            arguments = json.loads(call["arguments"])
            output = raw["output"][result.end() :]
            cwd = Path(self._cwd, arguments.get("workdir") or "")
            command = shlex.join(["sh", "-c", arguments["cmd"]])
            self._notice(
                Observed("command", command, os.path.normpath(cwd), int(result[1]), output)
            )
