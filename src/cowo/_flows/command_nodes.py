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
from cowo._agents.run_worktrees import Site, off_loop, spec_in, worktrees_of
from cowo._backend import Sandbox, ThreadSpec
from cowo._errors import CommandFailed, InvalidArgument
from cowo._flows.landing import Landing, results_before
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
        run, options = scope.run, self._options(scope)
        if run.runtime.rehearsal:
            return ""
        shared, before = worktrees_of(run), list(results_before(node))
        results = (it for _, it in before if isinstance(it, git.Changes | git.Merge | Landing))
        work = list({it.commit: it for it in results}.values())
        if len(work) > 1:
            raise InvalidArgument(
                f"a command runs on one commit, and it was given {len(work)} changes; "
                "put it inside the each(), or make it the check of cowo.land()"
            )
        earlier = (it.task._worktree for it, _ in before if isinstance(it.task, Command))
        recipe = self._worktree or next(filter(None, earlier), None)
        if not work and not recipe:
            return await self._command.run(options.thread_spec(), run.runtime)

        changes = work[0].landed if work and isinstance(work[0], Landing) else work
        by_agents = [it for it in changes if isinstance(it, git.Changes)]
        sites = await off_loop(shared.sites_of, by_agents, options)
        outputs = []
        for site in sites or [Site(options, git.Worktree())]:
            site = site._replace(recipe=recipe or site.recipe)
            if not (commit := work[0].commit if work else None):
                place = site.options.cwd, site.recipe.start, site.recipe
                commit = await off_loop(shared.start_of, *place, options.uncommitted)
            outputs.append(await self._run_once(commit, site, scope))
        return "".join(outputs)

    async def _run_once(self, commit: str, site: Site, scope: Scope) -> str:
        """Output that differs each time, such as timings, would outdate all that follows."""
        run, shared = scope.run, worktrees_of(scope.run)
        key = digest("command", self.identity, commit, await off_loop(shared.key_of, site))
        assert scope.task
        scope.task.reused = bool(record := await run.journal.call(Journal.record, key))
        if record:
            return str(record.answer)
        async with shared.borrowed(site.options.cwd, site.recipe, commit) as prepared:
            spec = spec_in(prepared, site.options.thread_spec())
            output = await self._command.run(spec, run.runtime)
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
