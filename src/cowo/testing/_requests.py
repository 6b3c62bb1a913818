"""A request from codex to the scripted model, as a test's reply function receives it."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from cowo._backend import Json
from cowo._codex.config import project_docs

Transport = Literal["http", "websocket"]

# Codex adds its own messages with the role "user". These prefixes tell them from prompts.
_CONTEXT = ("<environment_context>", "<turn_aborted>", "# AGENTS.md instructions", "<subagent_")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    body: Json
    """The request's JSON. Its "input" includes the items that `previous_response_id` refers to."""
    headers: dict[str, str]
    """The HTTP headers, with their names in lower case."""
    size: int
    transport: Transport = "http"

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def prompts(self) -> list[str]:
        """Return every user message in the conversation."""
        return [
            _text(project_docs.left_out_of(item["content"]))
            for item in self.body["input"]
            if _is_prompt(item)
        ]

    @property
    def prompt(self) -> str:
        """Return the latest user message."""
        return (self.prompts or [""])[-1]

    @property
    def instructions(self) -> str:
        said = [item for item in self.body["input"] if item.get("role") == "developer"]
        texts = [self.body.get("instructions"), *(_text(item.get("content", "")) for item in said)]
        return "\n".join(filter(None, texts))

    @property
    def tool_outputs(self) -> list[str]:
        """Return the outputs of the tools that were called since the latest user message."""
        outputs: list[str] = []
        for item in self.body["input"]:
            if _is_prompt(item):
                outputs.clear()
            elif item.get("type") in _OUTPUTS:
                outputs.append(_output_text(_text(item["output"])))
        return outputs

    @property
    def schema(self) -> Json | None:
        schema: Json | None = ((self.body.get("text") or {}).get("format") or {}).get("schema")
        return schema

    @property
    def code_mode(self) -> bool:
        """Return True if the model calls its tools from JavaScript, as codex's own models do."""
        return any(tool.get("name") == "exec" for tool in self.tools)

    @property
    def tools(self) -> list[Json]:
        """Return the available tools. A tool in a namespace names it under the key "namespace"."""
        groups = [
            self.body,
            *(i for i in self.body["input"] if i.get("type") == "additional_tools"),
        ]
        return [
            {**tool, "namespace": entry["name"]} if tool is not entry else tool
            for group in groups
            for entry in group.get("tools") or ()
            for tool in entry.get("tools", [entry])
        ]

    def __repr__(self) -> str:
        return f"<request {self.prompt!r:.80}>"


def _is_prompt(item: Json) -> bool:
    return item.get("role") == "user" and not _text(item["content"]).startswith(_CONTEXT)


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _output_text(text: str) -> str:
    """Return a tool's own output, without the timings and wrapping that codex adds to it."""
    if not text.startswith(("Chunk ID:", "Script ", "Wall time")):
        return text
    output = text.partition("Output:")[2].removeprefix("\n")
    if output.startswith('{"chunk_id"'):
        return str(json.loads(output)["output"])
    return output
