"""`python -m benchmarks [ROW ...]` prints each row's table, as docs/performance.md has it."""

import argparse
import os
import platform
import time
from importlib.metadata import version

from benchmarks import (
    agents,
    budget,
    cost,
    graphs,
    layers,
    providers,
    recordings,
    reuse,
    review,
    startup,
    tables,
    views,
    worktrees,
)
from benchmarks.harness import bench

ROWS = {
    row.__name__: row
    for row in (
        *(agents.headline, agents.burst),
        *(agents.throughput, agents.memory, agents.shell, agents.latency, agents.crowd),
        *(agents.endurance, agents.deltas, agents.settings, agents.scheduling, budget.caps),
        *(views.listing, views.reading),
        *(graphs.chains, graphs.steps, graphs.growth, startup.startup, layers.actors, layers.fleet),
        *(cost.sizes, cost.rows, cost.stream, cost.ladder),
        *(tables.labels, tables.many_labels, tables.many_alone),
        *(providers.gateway, providers.strict, providers.claude, providers.accuracy),
        recordings.recordings,
        worktrees.worktrees,
        *(review.review, reuse.resume, reuse.large_folders),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="rows:\n" + "\n".join(f"  {name:12}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="all of them, if none is named")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that rows run")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")

    print(
        f"Python {platform.python_version()}, codex {version('openai-codex')}, "
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n"
    )
    began = time.monotonic()
    for name in options.rows or ROWS:
        print(f"## {name}: {ROWS[name].__doc__}\n")
        with bench(quick=options.quick) as fresh:
            ROWS[name](fresh)
    print(f"Took {(time.monotonic() - began) / 60:.1f} minutes")


if __name__ == "__main__":
    main()
