"""Labelling a CSV file with `cowo map`, a plain `openai` client and fenic, on one scripted model.

The model serves a fixed number of requests at once, and takes longer for a longer answer. Codex
reaches it through the Responses API, and the others through Chat Completions.
"""

import contextlib
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from benchmarks.billing import tokens_in
from benchmarks.harness import Bench, megabytes, table
from benchmarks.trials.tables import INPUT, LABELS, OUTPUT, PROMPT, label_of
from cowo import Usage
from cowo.testing import Reply, Request

SLOTS = 64
_FIRST_TOKEN_SECONDS = 0.3
_SECONDS_PER_TOKEN = 0.01
_FENIC = "fenic==0.13.0", "openai<3"  # Fenic imports packages that only the older client brings.
_WORDS = "the order came late, and my card was charged twice so please send a new one or refund it"
_BATCHED, _ALONE, _PLAIN, _PEER = (
    "`cowo map --batch 20`",
    "`cowo map`",
    "Plain `AsyncOpenAI`",
    "fenic 0.13",
)
_serving = threading.Semaphore(SLOTS)


def labels(bench: Bench) -> None:
    """10,000 rows of a CSV file get a label, at 64 requests at once."""
    compare(bench, 10_000, [_BATCHED, _ALONE, _PLAIN, _PEER])


def many_labels(bench: Bench) -> None:
    """The same for 100,000 rows, but for cowo at batch 1."""
    compare(bench, 100_000, [_BATCHED, _PLAIN, _PEER])


def many_alone(bench: Bench) -> None:
    """The same 100,000 rows through cowo at batch 1."""
    compare(bench, 100_000, [_ALONE])


def compare(bench: Bench, rows: int, clients: Sequence[str]) -> None:
    rows = bench.scaled(rows)
    bench.model.reply = _reply_to_codex
    one_label = _seconds_for(json.dumps({"topic": LABELS[0]}))
    cowo = [sys.executable, "-m", "cowo", "map", INPUT, PROMPT, "--output", OUTPUT, "--quiet"]
    cowo += ["--field", f"topic:{'|'.join(LABELS)}", "--columns", "text"]
    cowo += ["--concurrency", str(SLOTS), "--model", "gpt-6.2-sol"]
    # These keep fenic on this machine. It would download the tokenizer that `tokens_in` has found.
    env = {
        "TIKTOKEN_CACHE_DIR": os.environ["TIKTOKEN_CACHE_DIR"],
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    env["TQDM_DISABLE"] = "1"  # No client draws its progress.
    lines = []
    with _chat_service() as url, tempfile.TemporaryDirectory() as folder:
        commands = {
            _BATCHED: [*cowo, "--batch", "20"],
            _ALONE: cowo,
            _PLAIN: [sys.executable, *_client("plain_client", url=url, slots=SLOTS)],
            _PEER: [
                _python_with_fenic(folder) if _PEER in clients else "",
                *_client("fenic_client", url=url, per_minute=round(60 * SLOTS / one_label)),
            ],
        }
        for name in clients:
            for count in 2, rows:  # The first time compiles what it needs.
                _write_tickets(bench.folder / INPUT, count)
                before = _bytes_kept(bench)
                figures = bench.trial(
                    "tables.command", env=env, memory=True, words=commands[name], rows=count
                )
            seconds = figures["seconds"]
            cpu = figures["codex_cpu"]
            sizes = figures["memory"], _bytes_kept(bench) - before, figures["written"]
            pace = f"{seconds:,.1f}", f"{rows / seconds:,.0f}", f"{cpu:,.1f}"
            lines.append([name, *pace, *map(megabytes, sizes)])
    header = ["Seconds", "Rows a second", "CPU seconds", "Memory", "Disk kept", "Disk written"]
    table([f"{rows:,} rows", *header], lines)


def _python_with_fenic(folder: str) -> str:
    """Install fenic apart, as its pins would hold back pyarrow and polars for all the tests."""
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", folder, *_FENIC], check=True)
    return f"{folder}/bin/python"


def _client(name: str, **arguments: Any) -> list[str]:
    return ["-m", "benchmarks.trials", f"tables.{name}", json.dumps(arguments)]


def _write_tickets(path: Path, count: int) -> None:
    words = random.Random(0).choices
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text"])
        for number in range(count):
            writer.writerow([number, " ".join([f"#{number}", *words(_WORDS.split(), k=45)])])


def _bytes_kept(bench: Bench) -> int:
    """The size of cowo's home, codex's home and the working folder, less the two tables."""
    folders = bench.folder, bench.model.codex_home, Path(bench.env["COWO_HOME"])
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files if path.name not in (INPUT, OUTPUT))


def _seconds_for(answer: str) -> float:
    return _FIRST_TOKEN_SECONDS + _SECONDS_PER_TOKEN * tokens_in(answer)


def _generated(answer: object) -> str:
    text = json.dumps(answer, separators=(",", ":"))
    with _serving:
        time.sleep(_seconds_for(text))
    return text


def _reply_to_codex(request: Request) -> Reply:
    items = json.loads(request.prompt)
    answers = {number: {"topic": label_of(item["text"])} for number, item in items.items()}
    text = _generated(answers.get("item", answers))
    return Reply(text, usage=Usage(input=request.size // 4, output=tokens_in(text)))


class _ChatExchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send({"object": "list", "data": []})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(size := int(self.headers["Content-Length"])))
        (field,) = body["response_format"]["json_schema"]["schema"]["properties"]
        text = _generated({field: label_of(str(body["messages"][-1]["content"]))})
        message = {"role": "assistant", "content": text}
        usage = {"prompt_tokens": size // 4, "completion_tokens": tokens_in(text)}
        self._send(
            {
                "id": "chat",
                "object": "chat.completion",
                "created": 0,
                "model": body["model"],
                "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
                "usage": {**usage, "total_tokens": sum(usage.values())},
            }
        )

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send(self, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class _ChatServer(ThreadingHTTPServer):
    request_queue_size = 4096


@contextlib.contextmanager
def _chat_service() -> Iterator[str]:
    with _ChatServer(("127.0.0.1", 0), _ChatExchange) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
