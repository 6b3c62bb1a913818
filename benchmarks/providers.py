"""Rows about the gateway: its cost, and how other providers and a strict cap fare behind it."""

import csv
import json
import math
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

import cowo
from benchmarks.coder import REQUESTS
from benchmarks.harness import Bench, table
from cowo.testing import Call, Reply, Request, scripted_model
from tests.codex.services import Says, services
from tests.real_models.servers import PROGRAMS, serving

_MODEL = "gpt-6.2-sol"
_SPEED = 10
_QUESTION = "Is the sentiment of this movie review positive or negative?"
_LABELS = ["negative", "positive"]


def gateway(bench: Bench) -> None:
    """CPU for each lean agent, whose answer comes in 20 pieces, on each way to a service."""
    agents = bench.scaled(200)

    def milliseconds(**options: Any) -> list[str]:
        orders = {"agents": agents, "options": options}
        figures = bench.trial("providers.lean_agents", env=service.env, **orders)
        return [f"{figures[name] / agents * 1000:.1f}" for name in ("python_cpu", "children_cpu")]

    bench.model.reply = lambda request: Reply("A short answer. " * 10, deltas=20)
    with services() as service:
        service.reply = lambda heard: Says("A short answer. " * 10, pieces=20)
        ways = {
            "OpenAI, without the gateway": {},
            "OpenAI, with `max_output_tokens`": {"max_output_tokens": 1000},
            "A URL with Chat Completions": {"provider": f"{service.url}/v1", "model": "any"},
            "Anthropic": {"provider": "anthropic", "model": "claude-haiku-4-5"},
        }
        table(
            ["Way", "Python, ms", "Codex and LiteLLM, ms"],
            ([name, *milliseconds(**options)] for name, options in ways.items()),
        )


def strict(bench: Bench) -> None:
    """16 reviews with a real model's bills, at ten times its pace, under twice their cost."""

    def reply(request: Request) -> Reply:
        tokens, cached, output, seconds = REQUESTS[step := len(request.tool_outputs)]
        usage = cowo.Usage(tokens, cached, output)
        delay = 0 if bench.quick else seconds / _SPEED
        if step == len(REQUESTS) - 1:
            return Reply("done", usage=usage, delay=delay)
        return Reply(calls=[Call("look")], usage=usage, delay=delay)

    def look() -> str:
        return "some code"

    def run(cap: float | None) -> tuple[float, float]:
        with scripted_model(reply, model=_MODEL, login="key"):
            cowo.spent.total_usd = cap
            cowo.spent.strict = bool(cap)
            reviews = [cowo.task(f"Review {n}", tools=[look], cwd=bench.folder) for n in range(16)]
            began = time.monotonic()
            cowo.dag(reviews).run(concurrency=16)
            return time.monotonic() - began, cowo.spent.usd() or 0

    seconds, usd = run(None)
    runs = {"None": (seconds, usd), f"${2 * usd:.2f}, strict": run(2 * usd)}
    table(
        ["Cap", "Spent", "Seconds", "Ratio"],
        (
            [cap, f"${paid:.2f}", f"{took:.1f}", f"{took / seconds:.2f}"]
            for cap, (took, paid) in runs.items()
        ),
    )


def claude(bench: Bench) -> None:
    """What the input of Claude's 20-call tool loop costs, by Anthropic's rules for its cache."""

    def lines(start: int) -> str:
        return "\n".join(map(str, range(start, start + 1400)))

    def reply(heard: Any) -> Says:
        step = len(heard.all("result"))
        return Says("done") if step == 20 else Says(call=("lines", {"start": step * 100_000}))

    with services() as service, scripted_model(env=service.env):
        service.reply = reply
        options = {"provider": "anthropic", "model": "claude-haiku-4-5", "cwd": bench.folder}
        cowo.run(cowo.agent("Read.", tools=[lines], **options))
    paid = ideal = 0.0
    cached: list[str] = []
    last: list[str] = []
    for body in (heard.body for heard in service.heard):
        blocks = [*body["tools"], *body["system"]]
        blocks += [block for message in body["messages"] for block in message["content"]]
        marked = max(
            place for place, block in enumerate(blocks, 1) if block.pop("cache_control", 0)
        )
        texts = list(map(json.dumps, blocks))
        paid += _price(texts, cached, marked)
        ideal += _price(texts, last, len(texts))
        cached = texts[:marked]
        last = texts
    table(
        ["Requests", "Input's price, against the ideal"],
        [[len(service.heard), f"{paid / ideal:.2f}"]],
    )


def _price(blocks: list[str], cached: list[str], marked: int) -> float:
    """A cached prefix costs a tenth, the rest up to the last mark a quarter more."""
    read = len(cached) if blocks[: len(cached)] == cached else 0
    rates = [0.1] * read + [1.25] * (marked - read) + [1] * (len(blocks) - marked)
    return sum(rate * len(block) for rate, block in zip(rates, blocks, strict=True))


def accuracy(bench: Bench) -> None:
    """`cowo map` and a plain client on 100 rows of SST-2. Needs TEST_GGUF and SST2_TSV."""
    if not {"TEST_GGUF", "SST2_TSV"} <= os.environ.keys():
        print("Skipped: set TEST_GGUF to a model, and SST2_TSV to SST-2's dev.tsv.\n")
        return
    lines = Path(os.environ["SST2_TSV"]).read_text().splitlines()[1 : 1 + bench.scaled(100)]
    # Copies of the file differ in the order of its two columns. The label is the shorter.
    pairs = [sorted(line.split("\t"), key=len) for line in lines]
    truth = [_LABELS[int(label)] for label, _ in pairs]
    texts = [text.strip() for _, text in pairs]

    def share_right(labels: list[str]) -> str:
        share = sum(map(str.__eq__, labels, truth)) / len(truth)
        return f"{share:.0%} ± {1.96 * math.sqrt(share * (1 - share) / len(truth)):.0%}"

    rows = []
    for name in PROGRAMS:
        (folder := bench.folder / name).mkdir()
        with serving(name, Path(os.environ["TEST_GGUF"]), folder, logs=False) as server:
            plain = [_ask_plainly(server.url, server.model, text) for text in texts]
            mapped = _ask_with_cowo(bench, folder, server.url, server.model, texts)
        rows.append([name, share_right(plain), share_right(mapped)])
    table(["Server", "Plain client", "`cowo map`"], rows)


def _ask_plainly(url: str, model: str, text: str) -> str:
    """Ask over Chat Completions, at temperature 0, with the choices enforced by a schema."""
    schema = {
        "type": "object",
        "properties": {"sentiment": {"enum": _LABELS}},
        "required": ["sentiment"],
    }
    body = {
        "model": model,
        "temperature": 0,
        "messages": [{"role": "system", "content": _QUESTION}, {"role": "user", "content": text}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.loads(json.load(response)["choices"][0]["message"]["content"])["sentiment"]


def _ask_with_cowo(bench: Bench, folder: Path, url: str, model: str, texts: list[str]) -> list[str]:
    (folder / "in.jsonl").write_text("\n".join(json.dumps({"review": text}) for text in texts))
    job = [
        "map",
        "in.jsonl",
        _QUESTION,
        "--field",
        f"sentiment:{'|'.join(_LABELS)}",
        "-o",
        "out.csv",
    ]
    command = [sys.executable, "-m", "cowo", *job, "--provider", url, "--model", model, "--quiet"]
    subprocess.run(command, cwd=folder, env=bench.env, check=True, stdout=subprocess.DEVNULL)
    with (folder / "out.csv").open(encoding="utf-8-sig") as output:
        return [row["sentiment"] for row in csv.DictReader(output)]
