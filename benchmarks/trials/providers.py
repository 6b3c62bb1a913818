"""Lean agents on a provider, once its processes have started."""

import psutil

import cowo
from benchmarks.trials import Figures, timed


def lean_agents(agents: int, options: Figures) -> Figures:
    def children_cpu() -> float:
        return sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children())

    async def measure() -> Figures:
        await cowo.agent("Warm up.")
        before = children_cpu()
        with timed() as figures:
            await cowo.dag([cowo.task(f"Go {number}.") for number in range(agents)]).arun()
        return figures | {"children_cpu": children_cpu() - before}

    with cowo.defaults(lean=True, **options):
        return cowo.run(measure())
