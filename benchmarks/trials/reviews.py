"""One reviewing agent for each file of a repository."""

import asyncio
import os

import cowo
from benchmarks.trials import Figures, timed
from cowo import agent, dag, task


def review(folder: str, prompts: list[str], **options: str) -> Figures:
    os.chdir(folder)
    with timed() as figures:
        graph = dag([task(prompt) for prompt in prompts])
        graph.run(**options)
    return {**figures, "agents": len(prompts) - graph.reused, "tokens": graph.usage.total}


def in_plain_code(folder: str, prompts: list[str], run_id: str, *, in_turn: bool) -> Figures:
    async def main() -> list[str]:
        if in_turn:
            return [await agent(prompt) for prompt in prompts]
        return await asyncio.gather(*map(agent, prompts))

    os.chdir(folder)
    run = cowo.run
    with timed() as figures:
        run(main(), run_id=run_id)
    return figures
