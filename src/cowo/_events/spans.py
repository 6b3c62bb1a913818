"""Events as OpenTelemetry spans: run, task, then each turn and each tool call."""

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
# The conventions' names, by the pattern of a provider's host or of its name in codex's config.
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
class _Task:
    added: events.TaskAdded
    span: Span | None = None
    turn: Span | None = None
    turn_usage: Usage = Usage()  # noqa: RUF009 (frozen)
    tools: dict[str, Span] = field(default_factory=dict)


class Spans:
    def __init__(self, provider: TracerProvider | None, *, names: bool, text: bool) -> None:
        self._tracer = trace.get_tracer("cowo", version("cowo"), provider)
        self._caller = context.get_current()
        self._names = names
        self._text = text
        self._runs: dict[str, Span] = {}
        self._tasks: dict[tuple[str, int], _Task] = {}
        self._lock = threading.Lock()

    def notice(self, event: events.Event) -> None:
        with self._lock:
            match event:
                case events.TaskAdded():
                    self._tasks[event.run_id, event.task_id] = _Task(event)
                case events.TaskEvent() if task := self._tasks.get((event.run_id, event.task_id)):
                    self._notice_of(task, event)
                case events.RunStarted():
                    self._run_span(event).set_attribute("cowo.run.resumed", event.resumed)
                case events.LimitChanged(_, limit, value):
                    changed = {"cowo.limit": limit, **({} if value is None else {"value": value})}
                    self._run_span(event).add_event("cowo.limit_changed", changed, _ns(event))
                case events.RunEnded(status=status):
                    span = self._run_span(event)
                    span.set_attribute("cowo.run.status", status)
                    if status != "succeeded":
                        span.set_status(StatusCode.ERROR, status)
                    self._runs.pop(event.run_id).end(_ns(event))

    def close(self) -> None:
        """End what outlives the block, as the run of a bare `await agent(...)` does."""
        with self._lock:
            for task in self._tasks.values():
                for span in filter(None, [*task.tools.values(), task.turn, task.span]):
                    span.end()
            for span in self._runs.values():
                span.end()
            self._tasks.clear()
            self._runs.clear()

    def _notice_of(self, task: _Task, event: events.TaskEvent) -> None:
        span = self._task_span(task, event)
        match event:
            case events.TaskChanged(state=state) if state not in ("running", "waiting"):
                self._end_turn(task, event, None)
                span.set_attributes({"cowo.task.state": state, "cowo.task.reused": event.reused})
                self._end(span, event, None if state == "skipped" else event.error)
                del self._tasks[event.run_id, event.task_id]
            case events.TurnStarted(model=model, prompt=prompt):
                about = {"gen_ai.request.model": model, **_provider(event.provider)}
                span.set_attributes(about)
                about |= {_OPERATION: "chat", "gen_ai.request.stream": True}
                if prompt and self._text:
                    about["gen_ai.input.messages"] = _message("user", prompt)
                task.turn = self._start(f"chat {model}", span, event, about, SpanKind.CLIENT)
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
                span.add_event("cowo.retry", {"reason": reason} if self._text else {}, _ns(event))

    def _run_span(self, event: events.Event) -> Span:
        if event.run_id not in self._runs:
            about = {_OPERATION: "invoke_workflow", "cowo.run.id": event.run_id}
            self._runs[event.run_id] = self._start("invoke_workflow", None, event, about)
        return self._runs[event.run_id]

    def _task_span(self, task: _Task, event: events.Event) -> Span:
        """It starts when the task does, so that time in the queue is not counted."""
        if task.span is None:
            added = task.added
            parent = self._tasks.get((added.run_id, added.parent or 0))
            about: dict[str, Any] = {"cowo.task.id": added.task_id, "cowo.task.kind": added.kind}
            name: str = added.kind
            if added.kind == "agent":
                name = "invoke_agent"
                about[_OPERATION] = name
            if self._names:
                name += f" {added.name}"
                about["gen_ai.agent.name" if added.kind == "agent" else "cowo.task.name"] = (
                    added.name
                )
            above = self._task_span(parent, event) if parent else self._run_span(added)
            task.span = self._start(name, above, event, about)
        return task.span

    def _tool(self, task: _Task, parent: Span, event: events.Event, action: Action) -> None:
        if action.id not in task.tools:
            name = action.summary.partition("(")[0] if action.kind == "tool" else action.kind
            about = {
                _OPERATION: "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": action.id,
                "gen_ai.tool.type": "extension" if action.kind == "search" else "function",
            }
            if self._text:
                about["gen_ai.tool.call.arguments"] = action.summary
            task.tools[action.id] = self._start(f"execute_tool {name}", parent, event, about)
        if action.status != "started":
            span = task.tools.pop(action.id)
            if self._text:
                span.set_attribute("gen_ai.tool.call.result", action.output)
            failure = RecordedError("ToolFailed", "") if action.status == "failed" else None
            self._end(span, event, failure)

    def _end_turn(self, task: _Task, event: events.Event, error: Exception | None) -> None:
        while task.tools:
            self._end(task.tools.popitem()[1], event, error)
        if turn := task.turn:
            usage, task.turn = task.turn_usage, None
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
        about: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        within = trace.set_span_in_context(parent, self._caller) if parent else self._caller
        return self._tracer.start_span(name, within, kind, about, start_time=_ns(event))

    def _end(self, span: Span, event: events.Event, error: Exception | None) -> None:
        if error:
            recorded = RecordedError.of(error, brief=True)
            span.set_attribute("error.type", recorded.kind)
            # A message may quote the prompt or the answer.
            span.set_status(StatusCode.ERROR, str(recorded) if self._text else recorded.kind)
        span.end(_ns(event))


def _provider(name_or_url: str) -> dict[str, Any]:
    url = urlsplit(name_or_url)
    name = url.hostname or name_or_url
    known = (known for pattern, known in _WELL_KNOWN.items() if re.fullmatch(pattern, name))
    about: dict[str, Any] = {_PROVIDER: next(known, name or "unknown")}
    if url.hostname:
        port = url.port or (443 if url.scheme == "https" else 80)
        about |= {"server.address": url.hostname, "server.port": port}
    return about


def _message(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}])


def _ns(event: events.Event) -> int:
    return int(event.at * 1e9)
