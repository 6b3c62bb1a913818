"""Rows that run agents on the real codex binary."""

import math
import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import coder
from benchmarks.harness import SETUP, Bench, Samples, megabytes, table
from benchmarks.trials import Figures, require

COWO = "cowo"
SDK = "The official SDK, tuned"
SDK_DEFAULTS = "The official SDK, as it comes"
EXEC = "`codex exec` for each"
RAW_OPEN = "Raw JSON-RPC client"
RAW = "Raw client with cowo's sandbox"
RAW_HOOKS = "The same, with two hooks that do nothing"
CLIENTS = {
    COWO: "cowo_agents.connect",
    RAW: "raw_client.connect",
    RAW_OPEN: "raw_client.connect",
    SDK: "sdk_client.connect",
    SDK_DEFAULTS: "sdk_client.connect_with_defaults",
    EXEC: "exec_client.connect",
}
EMPTY_HOOKS = [
    f'hooks.{event}ModelRequest=[{{hooks=[{{type="command",command=":"}}]}}]'
    for event in ("Pre", "Post")
]
CA_BUNDLE = ssl.get_default_verify_paths().cafile


def headline(bench: Bench) -> None:
    """32 coding agents at once, each with 8 commands and 3 patches, at a real pace and at none."""
    agents = bench.scaled(32)
    bench.use_model("gpt-6.2-sol")
    for pace, repeats in ((0, 3),) if bench.quick else ((1, 1), (0, 3)):
        print(f"The model takes {coder.SECONDS * pace} s of each agent's time\n")
        trials = _batches(bench, agents, agents, {"pace": pace})
        clients = (COWO, SDK, RAW_OPEN, EXEC)
        _compare(bench.interleave({name: trials[name] for name in clients}, repeats), agents)


def throughput(bench: Bench) -> None:
    """128 agents, 64 at once, on a model that takes 2 s."""
    trials = _batches(bench, bench.scaled(128), 64, {"delay": 0 if bench.quick else 2})
    samples = bench.interleave({name: trials[name] for name in (COWO, SDK, RAW_OPEN, RAW)}, 5)
    samples |= bench.interleave({name: trials[name] for name in (EXEC, SDK_DEFAULTS)}, 1)
    _compare(samples, bench.scaled(128))


def memory(bench: Bench) -> None:
    """The same, for the peak memory of Python and all that it starts."""
    trials = _batches(bench, bench.scaled(128), 64, {"delay": 2}, memory=True)
    peaks = {name: trials[name]()["memory"] for name in (COWO, RAW_OPEN, SDK, EXEC)}
    table(
        ["Client", "Memory", "Of `codex exec`'s"],
        ([name, megabytes(peak), f"{peak / peaks[EXEC]:.2f}"] for name, peak in peaks.items()),
    )


def shell(bench: Bench) -> None:
    """48 agents, 16 at once, on an instant model: with no command, and with 5 each."""
    agents = bench.scaled(48)
    for commands in (0, 5):
        print(f"{commands} commands each\n")
        trials = _batches(bench, agents, 16, {"commands": commands})
        clients = (COWO, SDK, RAW_OPEN, RAW, RAW_HOOKS)
        _compare(bench.interleave({name: trials[name] for name in clients}, 3), agents)


def burst(bench: Bench) -> None:
    """The service guide's handler: 1,000 requests at once, and then up to 10,000 that wait."""
    requests = bench.scaled(1000)
    slots = 64
    delay = 0.1 if bench.quick else 2
    figures = bench.trial("service.burst", requests=requests, slots=slots, delay=delay)
    seconds = figures["seconds"]
    least = math.ceil(requests / slots) * delay
    table(
        ["Requests", "Seconds", "Of what the slots allow", "Most threads"],
        [[f"{requests:,}", f"{seconds:.1f}", f"{seconds / least:.2f}", figures["threads"]]],
    )
    rows = []
    for count in map(bench.scaled, (100, 1000, 10_000)):
        held = bench.trial("service.waiting", requests=count, seconds=0.5 if bench.quick else 5)
        rows.append(
            [
                *(f"{count:,}", held["threads"], f"{held['cpu_share']:.1%}"),
                *(f"{held['descriptors']:,}", megabytes(held["resident"])),
            ]
        )
    table(["Waiting runs", "Threads", "Of a core", "Descriptors", "Resident memory"], rows)


def latency(bench: Bench) -> None:
    """An instant agent, alone and beside slow ones."""
    coder.make_project(bench.folder)
    rows = []
    for name, others in ((COWO, 16), (COWO, 256), (SDK, 16), (SDK_DEFAULTS, 16)):
        slow = bench.scaled(others)
        settle = 1 + slow * 0.03
        hold = 2 if bench.quick else settle + 7
        figures = bench.trial(
            "agents.latency", client=CLIENTS[name], setup=SETUP, slow=slow, settle=settle, hold=hold
        )
        if name == COWO:
            require(figures["in_flight"], slow + 1)
        alone, beside = figures["alone"] * 1000, figures["beside"] * 1000
        rows.append([name, slow, f"{alone:.0f} ms", f"{beside:,.0f} ms", f"{beside / alone:.2f}"])
    table(["Client", "Slow agents", "Alone", "Beside them", "Ratio"], rows)


def crowd(bench: Bench) -> None:
    """1,000 agents, of which the model answers none until all are waiting."""
    agents = bench.scaled(1000)
    trials = _batches(bench, agents, agents, {"crowd": agents}, memory=True)
    results = {
        f"{COWO}, with a cap and a soft limit of 256 descriptors": trials[COWO](
            descriptors=256, capped=True
        ),
        RAW: trials[RAW](),
        RAW_OPEN: trials[RAW_OPEN](),
    }
    table(
        ["Client", "Live at once", "Seconds", "Memory"],
        (
            [name, f"{it['in_flight']:,}", f"{it['seconds']:.1f}", megabytes(it["memory"])]
            for name, it in results.items()
        ),
    )


def endurance(bench: Bench) -> None:
    """10,000 instant agents through 32 slots, with the server's peaks in each fifth."""
    agents, parts = bench.scaled(10_000), 5
    figures = bench.trial("cowo_agents.endurance", agents=agents, at_once=32, parts=parts)
    table(
        ["Up to agent", "Resident memory", "Descriptors", "Loaded threads"],
        (
            [f"{agents * n // parts:,}", megabytes(it["memory"]), it["descriptors"], it["threads"]]
            for n, it in enumerate(figures["peaks"], 1)
        ),
    )
    print(f"{figures['seconds']:.0f} s in all\n")


def scheduling(bench: Bench) -> None:
    """Uneven graphs of agents through 4 slots."""
    unit = 0.01 if bench.quick else 0.4
    singles = [[unit]] * bench.scaled(24)
    chain, slow = [*singles, [unit] * 8], [*singles, [unit * 8]]
    first_come = partial(bench.trial, "cowo_agents.first_come", slots=4)
    scheduled = partial(bench.trial, "cowo_agents.scheduled", slots=4)
    trials = {
        ("a chain of 8", "first come, first served"): partial(first_come, chains=chain),
        ("a chain of 8", "longest path first"): partial(scheduled, chains=chain),
        ("one 8 times as slow", "longest path first"): partial(scheduled, chains=slow),
        ("one 8 times as slow", "`priority=1` on it"): partial(
            scheduled, chains=slow, urgent=len(singles)
        ),
    }
    table(
        [f"{len(singles)} single agents, then", "Order", "Seconds"],
        ([*case, samples.spread()] for case, samples in bench.interleave(trials, 1).items()),
    )


def deltas(bench: Bench) -> None:
    """64 instant agents whose answers are streamed, with nobody listening."""
    agents = bench.scaled(64)
    trials = {count: _batches(bench, agents, 16, {"deltas": count})[COWO] for count in (0, 500)}
    table(
        ["Deltas for each agent", "Python's CPU, ms an agent", "Codex's"],
        (
            [count, *(it.spread(cpu, 1000 / agents, 1) for cpu in ("python_cpu", "codex_cpu"))]
            for count, it in bench.interleave(trials, 5).items()
        ),
    )


def settings(bench: Bench) -> None:
    """What further settings do to the raw client's agents, without and with commands."""
    one_root, end = bench.folder / "root.pem", "-----END CERTIFICATE-----\n"
    one_root.write_text(Path(CA_BUNDLE).read_text().partition(end)[0] + end)
    variants = {
        "cowo's": {},
        "`SSL_CERT_FILE`, the system's bundle": {"SSL_CERT_FILE": CA_BUNDLE},
        "`SSL_CERT_FILE`, one root": {"SSL_CERT_FILE": str(one_root)},
        "`TOKIO_WORKER_THREADS=1`": {"TOKIO_WORKER_THREADS": "1"},
    }
    columns = []
    for agents, orders in ((bench.scaled(64), {}), (bench.scaled(8), {"commands": 5})):
        trials = {
            name: _batches(bench, agents, 16, orders, env=env)[RAW_OPEN]
            for name, env in variants.items()
        }
        results = bench.interleave(trials, 3).values()
        columns.append([it.spread("codex_cpu", 1000 / agents, 0) for it in results])
        columns.append([f"{it.median():.2f}" for it in results])
    table(
        ["Settings", "Codex's CPU, ms an agent", "Seconds", "With 5 commands each", "Seconds"],
        zip(variants, *columns, strict=True),
    )


def _batches(
    bench: Bench, agents: int, at_once: int, orders: Figures, **how: Any
) -> dict[str, Callable[..., Figures]]:
    coder.make_project(bench.folder)
    trial = partial(bench.trial, agents=agents, at_once=at_once, orders=orders, **how)
    trials = {
        name: partial(trial, "agents.batch", client=client, setup=SETUP)
        for name, client in CLIENTS.items()
    }
    guarded = {**SETUP, "profile": bench.permission_profile()}
    hooked = {**guarded, "settings": SETUP["settings"] + EMPTY_HOOKS}
    trials[RAW_HOOKS] = partial(trials[RAW], setup=hooked)
    trials[RAW] = partial(trials[RAW], setup=guarded)
    return {**trials, COWO: partial(trial, "cowo_agents.batch")}  # As a graph.


def _compare(samples: dict[str, Samples], agents: int) -> None:
    def milliseconds(name: str, *parts: str) -> float:
        return sum(map(samples[name].median, parts or ("python_cpu", "codex_cpu"))) * 1000 / agents

    table(
        ["Client", "Seconds", "Of the SDK's", "CPU, ms an agent", "Of the SDK's", "Python's part"],
        (
            [
                *(name, each.spread(), f"{each.median() / samples[SDK].median():.2f}"),
                *(f"{milliseconds(name):,.0f}", f"{milliseconds(name) / milliseconds(SDK):.2f}"),
                f"{milliseconds(name, 'python_cpu'):.1f}",
            ]
            for name, each in samples.items()
        ),
    )
