"""The same rows labelled through each client, and the same fixes made by each choice of models."""

import asyncio
import json
import os
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from benchmarks.trials import Figures, Setup, require, timed

LABEL = "billing"
SLOTS = 16


def _rows() -> tuple[str, list[str]]:
    work = json.loads(Path("rows.json").read_text())
    return work["instruction"], work["rows"]


def rows_by_map(model: str, batch: int) -> Figures:
    import cowo

    instruction, rows = _rows()
    schema = Literal["billing", "delivery", "fault", "other"]
    with timed() as figures:
        labels = cowo.map(instruction, rows, schema=schema, batch=batch, model=model)
        require(cowo.run(labels, concurrency=SLOTS), [LABEL] * len(rows))
    return figures


def rows_by_api(model: str, url: str) -> Figures:
    instruction, rows = _rows()

    def ask(row: str) -> bool:
        message = {"role": "user", "content": [{"type": "input_text", "text": row}]}
        body = {"model": model, "instructions": instruction, "input": [message], "stream": True}
        with urllib.request.urlopen(f"{url}/responses", json.dumps(body).encode()) as response:
            return LABEL in response.read().decode()

    with timed() as figures, ThreadPoolExecutor(SLOTS) as pool:
        require(set(pool.map(ask, rows)), {True})
    return figures


def rows_by_sdk(model: str, setup: Setup) -> Figures:
    from benchmarks.trials.sdk_client import connect

    instruction, rows = _rows()
    settings = [*setup["settings"], f'model="{model}"']
    settings.append(f"developer_instructions={json.dumps(instruction)}")
    slots = asyncio.Semaphore(SLOTS)

    async def everything() -> list[str]:
        async with connect({**setup, "settings": settings}) as ask:

            async def one(row: str) -> str:
                async with slots:
                    return await ask(row)

            return await asyncio.gather(*map(one, rows))

    with timed() as figures:
        require(set(asyncio.run(everything())), {LABEL})
    return figures


def stream(count: int, batch: int, parts: int) -> Figures:
    import psutil

    import cowo

    memory_at = {}

    async def consume() -> None:
        done = 0
        async for label in cowo.map("Label it.", map("Row {}".format, range(count)), batch=batch):
            require(label, LABEL)
            if (done := done + 1) % (count // parts) == 0:
                memory_at[f"{done:,}"] = psutil.Process().memory_info().rss

    with timed() as figures:
        cowo.run(consume(), concurrency=SLOTS)
    return {**figures, "memory_at": memory_at}


def fixes(model: str | list[str], count: int) -> Figures:
    import cowo

    os.chdir(_repository())

    def is_fixed(answer: str, folder: Path) -> bool | str:
        return (folder / "code.txt").read_text() == "fixed\n" or "FAILED test_code: still broken"

    options = {"model": model, "worktree": True, "check": is_fixed}
    with timed() as figures:
        changes = cowo.dag([cowo.task(f"Fix bug {n}", **options) for n in range(count)]).run()
    require(sum(bool(change.branch) for change in changes), count)
    return figures


def _repository() -> Path:
    (folder := Path(f"repository-{os.getpid()}")).mkdir()
    (folder / "code.txt").write_text("broken\n")
    git = ["git", "-C", folder, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *command], check=True)
    return folder
