"""The runtimes in which commands run the user's code.

A runtime holds a process's shared state, such as its budget and the engine that runs its agents.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from cowo._budget_variable import CAPPED
from cowo._runtime.engine import Engine
from cowo._runtime.runtime import Runtime, current_runtime, install


@dataclass(frozen=True)
class LimitsSnapshot:
    """A runtime's limits, and the environment variables that set them, at one moment."""

    variables: dict[str, str | None]
    tokens: int | None
    usd: float | None
    concurrency: float


class CommandRuntime(Runtime):
    """The runtime of a command whose whole process is one run."""

    def __init__(self, overrides: Mapping[str, str], **options: Any) -> None:
        super().__init__(overrides, **options)
        self.before_first_agent: Callable[[], None] | None = None
        self.first_limits = self.snapshot()

    def snapshot(self) -> LimitsSnapshot:
        variables = {name: self.env.get(name) for name in ("COWO_BUDGET", "COWO_CONCURRENCY")}
        return LimitsSnapshot(variables, self.budget.cap, self.budget.cap_usd, self.limiter.limit)

    def engine(self) -> Engine:
        if self.before_first_agent:
            self.before_first_agent()
            self.before_first_agent = None
        return super().engine()

    def on_budget_command(self, *, capped: bool) -> None:
        export({CAPPED: "1" if capped else None, "COWO_BUDGET": None})


def command_runtime() -> CommandRuntime:
    """Return the process's `CommandRuntime`, installing one if needed.

    It is never uninstalled, since a script's threads and exit handlers may outlive the command.
    """
    if not isinstance(runtime := current_runtime(), CommandRuntime):
        runtime = CommandRuntime(runtime.overrides, parent=runtime.parent)
        install(runtime)
    return runtime


class Stopped(BaseException):
    """The signal that stops a script. It is not an `Exception`, so `except Exception` misses it."""


class OfflineRuntime(Runtime):
    """A runtime that spends nothing: it stops a script at its first graph or agent."""

    def __init__(self) -> None:
        super().__init__({"COWO_JOURNAL": "off", "COWO_LIVE": "off"}, rehearsal=True)
        self.wanted_an_agent = False
        self.graphs: list[object] = []

    def engine(self) -> NoReturn:
        self.wanted_an_agent = True
        raise Stopped("this command runs no real agent")

    def on_graph_start(self, graph: object) -> NoReturn:
        self.graphs.append(graph)
        raise Stopped("this command runs no graph")


def export(variables: Mapping[str, str | None]) -> None:
    """Set environment variables, so that a script's child processes see them. None unsets one."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
