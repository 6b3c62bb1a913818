"""`cowo worker`, which runs agents' turns for other machines, taking them from a Temporal queue."""

import asyncio
import dataclasses
import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from cowo._agents.arguments.options import validated
from cowo._agents.arguments.tools import Tool
from cowo._backend import Sandbox
from cowo._backend.address import Address
from cowo._cli.flags import NO_FLAGS, EnvFlags, Flag
from cowo._cli.user_code import tools_in
from cowo._errors import InvalidArgument
from cowo._runtime import settings
from cowo._text import printable
from cowo.temporal._errors import require_extra
from cowo.temporal._policy import Policy

if TYPE_CHECKING:
    from cowo.temporal._worker import FleetWorker

Repeated = Annotated[Sequence[str], Parameter(negative=(), show_default=False)]


def worker(
    *,
    temporal: str | None = None,
    queue: str | None = None,
    concurrency: int | None = None,
    root: str = ".",
    folder: Repeated = (),
    sandbox: Sandbox = "workspace-write",
    network: Flag = False,
    tools: Repeated = (),
    provider: Repeated = (),
    mcp: Repeated = (),
    config: Repeated = (),
    env: Repeated = (),
    flags: EnvFlags = NO_FLAGS,
) -> None:
    """Run a fleet's turns on this machine. SIGTERM drains it; a second one interrupts its turns.

    Args:
        temporal: Temporal's HOST:PORT. By default COWO_TEMPORAL.
        queue: The queue to serve. By default that of the address, or `cowo`.
        concurrency: How many turns run at once. By default COWO_CONCURRENCY, or 16.
        root: The folder that stands for the caller's project.
        folder: Another folder that agents may work in.
        sandbox: The widest sandbox to accept.
        network: Accept agents that ask for the network.
        tools: A module whose public functions agents may call.
        provider: A provider of this machine's config.toml that agents may name.
        mcp: An MCP server of this machine's config.toml that agents may name.
        config: A codex setting, or a table of them, that agents may set.
        env: A variable that commands may see although it looks like a secret.
    """
    require_extra()
    from cowo.temporal._tool_agents import kept_within
    from cowo.temporal._worker import FleetWorker

    address = _address(temporal, queue)
    slots = settings.concurrency(os.environ) if concurrency is None else concurrency
    if slots < 1:
        raise InvalidArgument(f"--concurrency must be 1 or more, not {slots}")
    policy = Policy(
        root=_folder("--root", root),
        folders=[_folder("--folder", path) for path in folder],
        sandbox=sandbox,
        network=network,
        providers=provider,
        mcp=mcp,
        config=config,
        env=validated({"env": env}, "--env")["env"],
    )
    with kept_within(policy):
        # The policy applies before the tools are imported, since a tool's module may set a budget
        # on import.
        policy = dataclasses.replace(policy, tools=_tools(tools))
        serving = FleetWorker(address, policy, slots, os.environ)
        ready = f"Worker {serving.name} serves {address}: {slots} at once, in {policy.root}"
        asyncio.run(_serve(serving, ready))


async def _serve(serving: "FleetWorker", ready: str) -> None:
    def on_signal(handler: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, handler)

    def drain() -> None:
        serving.drain()
        on_signal(serving.interrupt)
        _say("Draining: running turns finish first. Signal again to interrupt them.")

    def on_ready() -> None:
        on_signal(drain)
        _say(ready)

    await serving.serve(on_ready)


def _tools(modules: Sequence[str]) -> dict[str, Tool]:
    if modules:
        sys.path.insert(0, str(Path.cwd()))
    found = []
    for name in dict.fromkeys(modules):
        try:
            module = importlib.import_module(name)
        except Exception as error:
            raise InvalidArgument(f"--tools: cannot import {name!r}: {error!r}") from error
        found += tools_in(module, name, procedures=False)
    return {tool.spec.name: tool for tool in validated({"tools": found})["tools"]}


def _address(temporal: str | None, queue: str | None) -> Address:
    given = temporal or os.environ.get("COWO_TEMPORAL")
    if not given:
        raise InvalidArgument("say where Temporal is: --temporal HOST:PORT, or COWO_TEMPORAL")
    address = Address.parse("--temporal" if temporal else "COWO_TEMPORAL", given)
    if queue is None:
        return address
    return Address.parse("--temporal with --queue", f"{address.server}/{queue}")


def _folder(option: str, path: str) -> Path:
    folder: Path = validated({"cwd": path}, option)["cwd"]
    return folder


def _say(text: str) -> None:
    print(printable(text), flush=True)
