"""Rows about money. The requests are real, and the dollars are simulated: see `billing`."""

import json
import random
import re
from collections.abc import Callable
from typing import Any

from benchmarks.billing import Bill, cut_to, tokens_in
from benchmarks.harness import SETUP, Bench, megabytes, table
from benchmarks.trials.cost import LABEL
from cowo import agent, run
from cowo.testing import Reply, Request, shell

LARGE, SMALL = "gpt-6.2-sol", "gpt-6-luna"
_WORDS = "the order came late and my card was charged twice so please send a new one or refund it"
_OUTPUT_PER_STEP = 500


def sizes(bench: Bench) -> None:
    """The bytes of the request for a one-letter prompt."""
    bench.model.reply = lambda request: str(request.size)
    kinds = {"lean": True}, {"code_only": True}, {}
    table(
        ["Model", "Lean", "`code_only`", "Full"],
        (
            [f"`{name}`", *(run(agent("x", model=name, **kind)) for kind in kinds)]
            for name in (LARGE, "unlisted")
        ),
    )


def rows(bench: Bench) -> None:
    """1,000 rows of 50 tokens get a one-word label, on a model that takes 1 s, at 16 slots."""
    words = random.Random(0).choices
    texts = [" ".join(words(_WORDS.split(), k=400)) for _ in range(bench.scaled(1000) + 1)]
    work = {"instruction": cut_to(400, texts.pop()), "rows": [cut_to(50, it) for it in texts]}
    (bench.folder / "rows.json").write_text(json.dumps(work))

    def labelling(delay: float) -> Callable[[Request], tuple[Reply, int]]:
        def label(request: Request) -> tuple[Reply, int]:
            keys = (request.schema or {}).get("required")
            answer = (
                json.dumps(dict.fromkeys(keys, LABEL), separators=(",", ":")) if keys else LABEL
            )
            return Reply(answer, delay=0 if bench.quick else delay), tokens_in(answer)

        return label

    results = {
        "`cowo.map`, `batch=20`": _billed(
            bench, labelling(1), "rows_by_map", model=LARGE, batch=20
        ),
        "One plain API call for each": _billed(
            bench, labelling(0), "rows_by_api", model=LARGE, url=bench.model.url
        ),
        "`AsyncCodex`, tuned": _billed(
            bench, labelling(1), "rows_by_sdk", model=LARGE, setup=SETUP
        ),
    }
    _compare("Client", results)
    ours, _, theirs = (figures["seconds"] for figures, _ in results.values())
    print(f"Seconds: cowo {ours:.1f}, `AsyncCodex` {theirs:.1f}, ratio {theirs / ours:.1f}\n")


def stream(bench: Bench) -> None:
    """200,000 rows through `async for`, 500 to a request, on an instant model."""
    bench.model.reply = lambda request: dict.fromkeys(request.schema["required"], LABEL)
    count = bench.scaled(200_000)
    figures = bench.trial("cost.stream", count=count, batch=500, parts=5)
    memory = figures["memory_at"]
    table(["Up to row", *memory], [["Python's resident memory", *map(megabytes, memory.values())]])
    print(f"{figures['python_cpu'] / count * 1e6:.0f} µs of Python's CPU a row\n")


def ladder(bench: Bench) -> None:
    """100 fixes in worktrees, of which the small model passes 70."""

    def fix(request: Request) -> tuple[Reply, int]:
        number = int(re.search(r"Fix bug (\d+)", request.prompts[0])[1])
        is_right = request.model == LARGE or number % 10 >= 3
        steps = ["cat code.txt", f"echo {'fixed' if is_right else 'wrong'} > code.txt"]
        calls = [shell(step) for step in steps[len(request.tool_outputs) :][:1]]
        return Reply(None if calls else "Done.", calls=calls), _OUTPUT_PER_STEP

    count = bench.scaled(100)
    _compare(
        "`model=`",
        {
            f"`{json.dumps(model)}`": _billed(bench, fix, "fixes", model=model, count=count)
            for model in ([SMALL, LARGE], LARGE)
        },
    )


def _billed(
    bench: Bench, answer: Callable[[Request], tuple[Reply, int]], trial: str, **arguments: Any
) -> tuple[dict[str, Any], Bill]:
    bill = Bill()

    def reply(request: Request) -> Reply:
        said, output = answer(request)
        bill.add(request, output)
        return said

    bench.model.reply = reply
    return bench.trial(f"cost.{trial}", **arguments), bill


def _compare(title: str, results: dict[str, tuple[dict[str, Any], Bill]]) -> None:
    _, first = next(iter(results.values()))
    table(
        [title, "Requests", "Tokens", "Simulated dollars", "Ratio"],
        (
            [
                *(name, f"{bill.requests:,}", f"{bill.usage.total:,}"),
                *(f"{bill.usd:.3f}", f"{bill.usd / first.usd:.1f}"),
            ]
            for name, (_, bill) in results.items()
        ),
    )
