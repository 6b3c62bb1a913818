"""`cowo.command`."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cowo import _checks as checks, _git as git
from cowo._agents.checking import CommandBase, checked_spec
from cowo._agents.commands import CommandLine
from cowo._agents.defaults import current_defaults
from cowo._agents.options import Options, validated
from cowo._agents.run_worktrees import off_loop, spec_in, worktrees_of
from cowo._backend import Sandbox, ThreadSpec
from cowo._errors import CommandFailed, InvalidArgument
from cowo._flows.landing import Landing, flattened
from cowo._flows.node import Input, Node
from cowo._flows.operations import Operation
from cowo._flows.tasks import Join, Ups
from cowo._journal.journal import Journal, Record
from cowo._public import public
from cowo._runtime.scope import Scope, current_scope
from cowo._text import digest, headline, require_text


@public
class Command(Operation[str], CommandBase):
    """Made by `cowo.command()`."""

    kind = "step"

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        command: CommandLine,
        worktree: git.Worktree | None,
    ) -> None:
        super().__init__(label, when, join)
        self.line = command.line
        self.identity = digest(command)
        self._command = command
        self._worktree = worktree
        self._defaults = current_defaults()

    async def __call__(self, answer: Any, cwd: str | os.PathLike[str]) -> str | None:
        """As a check: its complaint, if any."""
        scope = await current_scope()
        like = checked_spec.get() or self._options(scope).thread_spec()
        return await self.complaint(dataclasses.replace(like, cwd=str(Path(cwd).absolute())), scope)

    async def complaint(self, like: ThreadSpec, scope: Scope) -> str | None:
        try:
            await self._command.run(like, scope.run.runtime)
        except CommandFailed as failure:
            return failure.message
        return None

    async def perform(self, node: Node, inputs: list[Input], scope: Scope) -> str:
        ups = [value for _, value in inputs]
        run, options = scope.run, self._options(scope)
        if run.runtime.rehearsal:
            return ""
        shared = worktrees_of(run)
        work = [it for it in flattened(ups) if isinstance(it, git.Changes | git.Merge | Landing)]
        if len(work) > 1:
            raise InvalidArgument(
                f"a command runs in one folder, and it was given {len(work)} changes; "
                "put it inside the each(), or make it the check of cowo.land()"
            )
        if not work and not self._worktree:
            return await self._command.run(options.thread_spec(), run.runtime)

        commit = work[0].commit if work else None
        changes = work[0].landed if work and isinstance(work[0], Landing) else work
        recipe = self._worktree or git.combined(map(git.recipe_of, changes))
        if changes and isinstance(changes[0], git.Changes):
            options = shared.options_for(changes[0], options)

        if not commit:
            start = self._worktree and self._worktree.start
            commit = await off_loop(
                shared.start_of, options.cwd, start, recipe, options.uncommitted
            )

        # Output that differs each time, as a test's timing does, would outdate all that follows.
        place = recipe, str(options.cwd), sorted(options.env)
        key = run.reuse.facts.digest("command", self.identity, commit, place)
        if record := await run.journal.call(Journal.record, key):
            assert scope.task
            scope.task.reused = True
            return str(record.answer)
        async with shared.borrowed(options.cwd, recipe, commit) as prepared:
            output = await self._command.run(spec_in(prepared, options.thread_spec()), run.runtime)
        await run.journal.call(Journal.save, key, Record("accepted", output))
        return output

    def _options(self, scope: Scope) -> Options:
        return Options.resolve({**current_defaults(), **self._defaults}, scope.run.runtime.env)


def command(
    line: str,
    *,
    network: bool = False,
    sandbox: Sandbox | None = None,
    timeout: float = 1800,
    worktree: git.Worktree | bool | None = None,
    label: str | None = None,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Command:
    """A shell command in a sandbox. Pass it as a `check`, or make it a step of a graph.

    As a check, it runs in the agent's folder, and a failure goes back to the agent. As a step, it
    runs on the upstream task's changes if it has any, and yields its output or raises
    `CommandFailed`.

    Args:
        line: What a shell is to run. Its children end with it.
        network: Allow the network. Tests that listen on loopback need it too.
        sandbox: "workspace-write" by default.
        timeout: Seconds after which it is stopped, and counts as failed.
        worktree: For a step: run in a worktree prepared like this, and not in your checkout.
    """
    if "\0" in require_text("line", line):
        raise InvalidArgument("line has a NUL character")
    validated({"sandbox": sandbox})
    if not isinstance(worktree, git.Worktree | bool | None):
        raise InvalidArgument(f"worktree must be True or a Worktree, not {worktree!r}")
    network, timeout = checks.flag("network", network), checks.seconds("timeout", timeout)
    recipe = git.recipe_of(worktree) if worktree else None
    return Command(
        label or headline(line), when, join, CommandLine(line, sandbox, network, timeout), recipe
    )
