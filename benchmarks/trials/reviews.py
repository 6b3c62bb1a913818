"""One reviewing agent for each file of a repository."""

import os

from benchmarks.trials import Figures, timed
from cowo import dag, task


def review(folder: str, prompts: list[str], **options: str) -> Figures:
    os.chdir(folder)
    with timed() as figures:
        graph = dag([task(prompt) for prompt in prompts])
        graph.run(**options)
    return {**figures, "agents": len(prompts) - graph.reused, "tokens": graph.usage.total}
