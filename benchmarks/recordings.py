"""Real services' streams, as pydantic-ai's test suite recorded them, replayed to an agent."""

import collections
import contextlib
import json
import os
import re
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import yaml

import cowo
from benchmarks.harness import Bench, table
from cowo.testing import scripted_model

# By a pattern for the recorded address: the providers that replay it. None stands for a URL.
_PROVIDERS = {
    r"api\.anthropic\.com": ["anthropic"],
    r"generativelanguage\.googleapis\.com": ["gemini"],
    r"groq\.com.*completions": ["groq", None],
    r"deepseek\.com.*completions": ["deepseek", None],
    r"mistral\.ai": ["mistral", None],
    r"/chat/completions": [None],
}


class Said(NamedTuple):
    """What a stream holds, read here without any of cowo's code."""

    text: str
    calls: list[str]
    output_tokens: int | None
    is_good: bool


def recordings(bench: Bench) -> None:
    """Recorded streams of hosted services. Needs CASSETTES, the `tests` folder of pydantic-ai."""
    if "CASSETTES" not in os.environ:
        print("Skipped: set CASSETTES to the `tests` folder of a clone of pydantic-ai.\n")
        return
    counts: dict[str, list[bool]] = collections.defaultdict(list)

    async def replay_all() -> None:
        for file, uri, model, stream in _streams(Path(os.environ["CASSETTES"])):
            for name in next((names for at, names in _PROVIDERS.items() if re.search(at, uri)), ()):
                server.stream = stream
                server.bodies = []
                fault = await _replay(server, name or f"chat+{url}", model, _read(stream))
                counts[name or "A URL with Chat Completions"].append(not fault)
                if fault:
                    print(f"{file.name}, on {name}: {fault:.300}")

    with _replaying() as server:
        url = f"http://127.0.0.1:{server.server_port}"
        env = {"MISTRAL_AZURE_API_BASE": url}
        for name in "ANTHROPIC", "GEMINI", "GROQ", "DEEPSEEK", "MISTRAL":
            env |= {f"{name}_API_BASE": url, f"{name}_API_KEY": "made-up"}
        with scripted_model(env=env), cowo.defaults(cwd=bench.folder, lean=True, retries=0):
            cowo.run(replay_all())
    table(["Provider", "Streams", "Read rightly"], ([n, len(c), sum(c)] for n, c in counts.items()))


async def _replay(server: Any, provider: str, model: str, said: Said) -> str | None:
    """Return what is wrong with the outcome. A tool call must come back in a second request."""
    with cowo.Limits() as limits:
        try:
            outcome: object = await cowo.agent("Go.", provider=provider, model=model)
        except cowo.AgentError as error:
            outcome = error
    if not said.is_good:
        return f"a bad ending gave {outcome!r}" if isinstance(outcome, str) else None
    if said.calls:
        if len(server.bodies) != 2 or not all(name in server.bodies[1] for name in said.calls):
            return f"its calls were lost: {outcome!r}"
    elif str(outcome).strip() != said.text.rpartition("</think>")[2].strip():
        return f"it gave {outcome!r:.100} for {said.text!r:.100}"
    billed = limits.spent.usage.output
    return (
        None if said.output_tokens in (None, billed) else f"{billed} of {said.output_tokens} tokens"
    )


def _read(stream: str) -> Said:
    text = ""
    calls = []
    tokens = None
    endings = set()
    for event in map(json.loads, re.findall(r"^data: ?(\{.*\})\s*$", stream, re.MULTILINE)):
        delta = event.get("delta", {})
        block = event.get("content_block", {})
        text += delta.get("text", "")
        calls += [block["name"]] if block.get("type") == "tool_use" else []
        endings |= {delta.get("stop_reason"), "error" if event.get("error") else None}
        for candidate in event.get("candidates", ()):
            parts = candidate.get("content", {}).get("parts", ())
            text += "".join(part.get("text", "") for part in parts if not part.get("thought"))
            calls += [part["functionCall"]["name"] for part in parts if "functionCall" in part]
            endings.add(candidate.get("finishReason"))
        for choice in event.get("choices", ()):
            content = choice["delta"].get("content") or ""
            text += (
                content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
            )
            calls += [
                call["function"].get("name") for call in choice["delta"].get("tool_calls") or ()
            ]
            endings.add(choice.get("finish_reason"))
        usage = event.get("usage") or event.get("x_groq", {}).get("usage") or {}
        tokens = usage.get("output_tokens") or usage.get("completion_tokens") or tokens
        # An advisor is another model, with a bill of its own.
        steps = [step for step in usage.get("iterations") or () if "advisor" not in step["type"]]
        tokens = sum(step["output_tokens"] for step in steps) or tokens
        if counted := event.get("usageMetadata"):
            tokens = counted.get("candidatesTokenCount", 0) + counted.get("thoughtsTokenCount", 0)
    endings.discard(None)
    is_good = bool(endings) and endings <= {"stop", "STOP", "end_turn", "tool_use", "tool_calls"}
    return Said(text, list(filter(None, calls)), tokens, is_good)


def _streams(folder: Path) -> Iterator[tuple[Path, str, str, str]]:
    for file in sorted(folder.rglob("*.yaml")):
        if "text/event-stream" in (source := file.read_text()):
            for each in yaml.load(source, yaml.CBaseLoader)["interactions"]:
                request = each["request"]
                stream = each["response"].get("body", {}).get("string", "")
                if re.search(r"^data: ?\{", stream, re.MULTILINE):
                    in_path = request["uri"].rpartition("/")[2].partition(":")[0]
                    yield (
                        file,
                        request["uri"],
                        request.get("parsed_body", {}).get("model", in_path),
                        stream,
                    )


@contextlib.contextmanager
def _replaying() -> Iterator[Any]:
    """Serve `stream` to the first request since `bodies` was emptied, and refuse any other."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_first = len(server.bodies) == 1
            self.send_response(200 if is_first else 400)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(server.stream.encode() if is_first else b"the recording has ended")

        def log_message(self, *_: object) -> None:
            pass

    server: Any = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
