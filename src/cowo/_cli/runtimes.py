"""The runtimes that commands build to run the user's code in."""

import os
from collections.abc import Callable, Mapping
from typing import NoReturn

from cowo._budget_variable import CAPPED
from cowo._runtime.engine import Engine
from cowo._runtime.runtime import Runtime, current_runtime, install


class CommandRuntime(Runtime):
    """That of a command whose whole process is one run."""

    before_first_agent: Callable[[], None] | None = None

    def engine(self) -> Engine:
        if self.before_first_agent:
            self.before_first_agent()
            self.before_first_agent = None
        return super().engine()

    def on_budget_command(self, *, capped: bool) -> None:
        export({CAPPED: "1" if capped else None, "COWO_BUDGET": None})


def command_runtime() -> CommandRuntime:
    """It stays for the rest of the process, as a script's threads and exit handlers may."""
    if not isinstance(runtime := current_runtime(), CommandRuntime):
        install(runtime := CommandRuntime(runtime.overrides, parent=runtime.parent))
    return runtime


class Stopped(BaseException):
    """Not an Exception, so that the script's own handlers let it pass."""


class OfflineRuntime(Runtime):
    """For the commands that promise to spend nothing. It stops a script at its first graph."""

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
    """For the programs that a script starts, which nothing else can reach. None unsets one."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
