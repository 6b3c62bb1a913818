"""Exporting events as OpenTelemetry spans.

A run's span contains a span for each task. A task's span contains one for each tool call and each
turn (a prompt and all the work up to its answer).
"""

import json
import re
import threading
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from cowo import _events as events
from cowo._backend import Action
from cowo._events.encoding import RecordedError
from cowo._usage import Usage

_OPERATION = "gen_ai.operation.name"
_PROVIDER = "gen_ai.provider.name"
# These are OpenTelemetry's standard provider names. Each key is a pattern that matches a provider's
# host, or its name in codex's config.
_WELL_KNOWN = {
    r"api\.openai\.com|.+\.api\.openai\.com": "openai",
    r"azure|.+\.(openai|cognitiveservices)\.azure\.com": "azure.ai.openai",
    r".+\.services\.ai\.azure\.com": "azure.ai.inference",
    r"amazon-bedrock.*|bedrock.*\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r".*aiplatform\.googleapis\.com": "gcp.vertex_ai",
    r"api\.deepseek\.com": "deepseek",
    r"api\.groq\.com": "groq",
    r"mistral|api\.mistral\.ai": "mistral_ai",
    r"api\.perplexity\.ai": "perplexity",
    r"xai|api\.x\.ai": "x_ai",
}


@dataclass(slots=True)
class _TaskSpans:
    added: events.TaskAdded
    span: Span | None = None
    turn: Span | None = None
    turn_usage: Usage = Usage()  # noqa: RUF009 (frozen)
    tools: dict[str, Span] = field(default_factory=dict)


class Spans:
    """An event listener that opens and ends spans.

    The spans include task names only if `names` is true, and prompts, answers and tool output only
    if `text` is true.
    """

    def __init__(self, provider: TracerProvider | None, *, names: bool, text: bool) -> None:
        self._tracer = trace.get_tracer("cowo", version("cowo"), provider)
        self._caller = context.get_current()
        self._names = names
        self._text = text
        self._runs: dict[str, Span] = {}
        self._tasks: dict[tuple[str, int], _TaskSpans] = {}
        self._lock = threading.Lock()

    def notice(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.TaskAdded():
                    self._tasks[event.run_id, event.task_id] = _TaskSpans(event)
                case events.TaskEvent() if task := self._tasks.get((event.run_id, event.task_id)):
                    self._notice_task_event(task, event)
                case events.RunStarted():
                    self._run_span(event).set_attribute("cowo.run.resumed", event.resumed)
                case events.LimitChanged(_, limit, value):
                    changed = {"cowo.limit": limit, **({} if value is None else {"value": value})}
                    self._run_span(event).add_event(
                        "cowo.limit_changed", changed, _nanoseconds(event)
                    )
                case events.RunEnded(status=status):
                    span = self._run_span(event)
                    span.set_attribute("cowo.run.status", status)
                    if status != "succeeded":
                        span.set_status(StatusCode.ERROR, status)
                    self._runs.pop(event.run_id).end(_nanoseconds(event))

    def close(self) -> None:
        """End the spans that are still open when tracing stops.

        For example, a bare `await agent(...)` belongs to an implicit run that has not ended yet.
        """
        with self._lock:
            for task in self._tasks.values():
                for span in filter(None, [*task.tools.values(), task.turn, task.span]):
                    span.end()
            for span in self._runs.values():
                span.end()
            self._tasks.clear()
            self._runs.clear()

    def _notice_task_event(self, task: _TaskSpans, event: events.TaskEvent) -> None:
        span = self._task_span(task, event)
        match event:
            case events.TaskChanged(state=state) if state not in ("running", "waiting"):
                self._end_turn(task, event, None)
                span.set_attributes({"cowo.task.state": state, "cowo.task.reused": event.reused})
                self._end(span, event, None if state == "skipped" else event.error)
                del self._tasks[event.run_id, event.task_id]
            case events.TurnStarted(model=model, prompt=prompt):
                attributes = {"gen_ai.request.model": model, **_provider_attributes(event.provider)}
                span.set_attributes(attributes)
                attributes |= {_OPERATION: "chat", "gen_ai.request.stream": True}
                if prompt and self._text:
                    attributes["gen_ai.input.messages"] = _message("user", prompt)
                task.turn = self._start(f"chat {model}", span, event, attributes, SpanKind.CLIENT)
                task.turn_usage = Usage()
            case events.UsageReported(usage=usage):
                task.turn_usage += usage
            case events.TurnEnded(answer=answer, error=error):
                if task.turn and answer:
                    task.turn.set_attribute("gen_ai.response.finish_reasons", ["stop"])
                if task.turn and answer and self._text:
                    said = _message("assistant", answer, finish_reason="stop")
                    task.turn.set_attribute("gen_ai.output.messages", said)
                self._end_turn(task, event, error)
            case events.ToolCalled(action=action):
                self._tool(task, span, event, action)
            case events.Retrying(reason=reason):
                span.add_event(
                    "cowo.retry", {"reason": reason} if self._text else {}, _nanoseconds(event)
                )

    def _run_span(self, event: events.Event) -> Span:
        if event.run_id not in self._runs:
            attributes = {_OPERATION: "invoke_workflow", "cowo.run.id": event.run_id}
            self._runs[event.run_id] = self._start("invoke_workflow", None, event, attributes)
        return self._runs[event.run_id]

    def _task_span(self, task: _TaskSpans, event: events.Event) -> Span:
        """Return the task's span, starting it on first use so that queueing time is excluded."""
        if task.span is None:
            added = task.added
            parent = self._tasks.get((added.run_id, added.parent or 0))
            attributes: dict[str, Any] = {
                "cowo.task.id": added.task_id,
                "cowo.task.kind": added.kind,
            }
            name: str = added.kind
            if added.kind == "agent":
                name = "invoke_agent"
                attributes[_OPERATION] = name
            if self._names:
                name += f" {added.name}"
                name_key = "gen_ai.agent.name" if added.kind == "agent" else "cowo.task.name"
                attributes[name_key] = added.name
            above = self._task_span(parent, event) if parent else self._run_span(added)
            task.span = self._start(name, above, event, attributes)
        return task.span

    def _tool(self, task: _TaskSpans, parent: Span, event: events.Event, action: Action) -> None:
        if action.id not in task.tools:
            name = action.summary.partition("(")[0] if action.kind == "tool" else action.kind
            attributes = {
                _OPERATION: "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": action.id,
                "gen_ai.tool.type": "extension" if action.kind == "search" else "function",
            }
            if self._text:
                attributes["gen_ai.tool.call.arguments"] = action.summary
            task.tools[action.id] = self._start(f"execute_tool {name}", parent, event, attributes)
        if action.status != "started":
            span = task.tools.pop(action.id)
            if self._text:
                span.set_attribute("gen_ai.tool.call.result", action.output)
            failure = RecordedError("ToolFailed", "") if action.status == "failed" else None
            self._end(span, event, failure)

    def _end_turn(self, task: _TaskSpans, event: events.Event, error: Exception | None) -> None:
        while task.tools:
            self._end(task.tools.popitem()[1], event, error)
        if turn := task.turn:
            usage = task.turn_usage
            task.turn = None
            turn.set_attribute("gen_ai.usage.input_tokens", usage.input)
            turn.set_attribute("gen_ai.usage.output_tokens", usage.output)
            turn.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached)
            turn.set_attribute("gen_ai.usage.cache_write.input_tokens", usage.cache_write)
            turn.set_attribute("gen_ai.usage.reasoning.output_tokens", usage.reasoning)
            self._end(turn, event, error)

    def _start(
        self,
        name: str,
        parent: Span | None,
        event: events.Event,
        attributes: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        within = trace.set_span_in_context(parent, self._caller) if parent else self._caller
        return self._tracer.start_span(
            name, within, kind, attributes, start_time=_nanoseconds(event)
        )

    def _end(self, span: Span, event: events.Event, error: Exception | None) -> None:
        if error:
            recorded = RecordedError.of(error, brief=True)
            span.set_attribute("error.type", recorded.kind)
            # An error's message may quote the prompt or the answer, so it counts as text.
            span.set_status(StatusCode.ERROR, str(recorded) if self._text else recorded.kind)
        span.end(_nanoseconds(event))


def _provider_attributes(name_or_url: str) -> dict[str, Any]:
    url = urlsplit(name_or_url)
    name = url.hostname or name_or_url
    known = (known for pattern, known in _WELL_KNOWN.items() if re.fullmatch(pattern, name))
    attributes: dict[str, Any] = {_PROVIDER: next(known, name or "unknown")}
    if url.hostname:
        port = url.port or (443 if url.scheme == "https" else 80)
        attributes |= {"server.address": url.hostname, "server.port": port}
    return attributes


def _message(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}])


def _nanoseconds(event: events.Event) -> int:
    return int(event.at * 1e9)
