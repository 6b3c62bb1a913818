"""A request to the scripted model, as a reply function sees it."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from cowo._backend import Json
from cowo._codex import project_docs

Transport = Literal["http", "websocket"]

# Codex adds messages that start like this, with the role "user".
_CONTEXT = ("<environment_context>", "<turn_aborted>", "# AGENTS.md instructions", "<subagent_")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    body: Json
    """All that codex sent. Its "input" includes what `previous_response_id` stands for."""
    headers: dict[str, str]
    """With names in lower case."""
    size: int
    transport: Transport = "http"

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def prompts(self) -> list[str]:
        """Every user message of the conversation."""
        return [
            _text(project_docs.left_out_of(item["content"]))
            for item in self.body["input"]
            if _is_prompt(item)
        ]

    @property
    def prompt(self) -> str:
        """The latest user message."""
        return (self.prompts or [""])[-1]

    @property
    def instructions(self) -> str:
        said = [item for item in self.body["input"] if item.get("role") == "developer"]
        texts = [self.body.get("instructions"), *(_text(item.get("content", "")) for item in said)]
        return "\n".join(filter(None, texts))

    @property
    def tool_outputs(self) -> list[str]:
        """What tools have returned since the latest user message."""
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
        """Whether tools are called from JavaScript, as catalogue models do."""
        return any(tool.get("name") == "exec" for tool in self.tools)

    @property
    def tools(self) -> list[Json]:
        """The tools on offer. One in a namespace has that under "namespace"."""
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
    """Without the timings that codex puts in front, and the same in code mode as outside."""
    if not text.startswith(("Chunk ID:", "Script ", "Wall time")):
        return text
    output = text.partition("Output:")[2].removeprefix("\n")
    if output.startswith('{"chunk_id"'):
        return str(json.loads(output)["output"])
    return output
