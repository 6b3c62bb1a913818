"""`cowo.command`, a sandboxed shell command that serves as a check or as a step of a graph.

A recipe is a `Worktree`, which says how to prepare a git worktree. A site is a recipe together with
an agent's options, such as its folder. The base is the commit that the work started from.
"""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cowo import _checks as checks, _git as git
from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import Options, validated
from cowo._agents.calls import as_task
from cowo._agents.checking import CommandBase, checked_spec
from cowo._agents.shell.commands import JUNIT, CommandLine, Outcome
from cowo._agents.worktrees.run_worktrees import Site, worktrees_of
from cowo._agents.worktrees.worktree_commands import Base, checked_base, report_on_base, run_on
from cowo._backend import Sandbox, ThreadSpec
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._flows.landing import Landing, results_before
from cowo._flows.node import Input, Node
from cowo._flows.operations import Operation
from cowo._flows.tasks import Join, Ups
from cowo._journal.journal import Journal, Record
from cowo._public import public
from cowo._runtime.scope import Scope, current_scope
from cowo._text import digest, headline, require_text

# These are the results that stand for a commit, on which a command can run.
_Work = git.Changes[Any] | git.Merge | Landing


@public
class Command(Operation[str], CommandBase):
    """A shell command made by `cowo.command()`, for use as a check or as a step."""

    kind = "step"

    def __init__(
        self,
        label: str,
        when: Callable[[Ups], Any] | None,
        join: Join,
        command: CommandLine,
        worktree: git.Worktree | git.Changes[Any] | None,
    ) -> None:
        super().__init__(label, when, join)
        self.line = command.line
        self.identity = digest(command)
        self.command_line = command
        self._changes = worktree if isinstance(worktree, git.Changes) else None
        self._recipe = worktree if isinstance(worktree, git.Worktree) else None
        self._defaults = current_defaults()

    async def __call__(self, answer: Any, cwd: str | os.PathLike[str]) -> str | None:
        """Run the command as a check in `cwd`, and return its complaint, or None if it passes."""
        scope = await current_scope()
        like = checked_spec.get() or self._options(scope).thread_spec()
        spec = dataclasses.replace(like, cwd=str(Path(cwd).absolute()))
        return (await self._run_in_place(spec, scope)).complaint

    async def perform(self, node: Node, inputs: list[Input], scope: Scope) -> str:
        if scope.run.runtime.rehearsal:
            return ""
        work, recipe = self._subject(node)
        if not work and not recipe:
            outcome = await self._run_in_place(self._options(scope).thread_spec(), scope)
            return outcome.require_success()
        outcomes = await self._run_on(work, recipe, scope)
        return "".join(outcome.require_success() for outcome in outcomes)

    def _subject(self, node: Node) -> tuple[_Work | None, git.Worktree | None]:
        """Return the work that the step is to run on, and how to prepare a worktree for it."""
        if self._changes:
            return self._changes, None
        before = list(results_before(node))
        earlier = [source.task for source, _ in before if isinstance(source.task, Command)]
        results = [*(result for _, result in before), *(step._changes for step in earlier)]
        kinds = git.Changes, git.Merge, Landing
        work = {result.commit: result for result in results if isinstance(result, kinds)}
        if len(work) > 1:
            raise InvalidArgument(
                f"a command runs on one commit, and it was given {len(work)} changes; "
                "put it inside the each(), or make it the check of cowo.land()"
            )
        recipes = (step._recipe for step in (self, *earlier))
        return next(iter(work.values()), None), next(filter(None, recipes), None)

    async def _run_in_place(self, spec: ThreadSpec, scope: Scope) -> Outcome:
        """Run in the folder as it is. For work in the user's own checkout, the base is HEAD."""
        base = checked_base.get()
        cwd = Path(spec.cwd)
        has_base = self.command_line.reports_tests and await in_thread(
            git.has_commit, cwd, "HEAD", join=True
        )
        if has_base and base is None:
            options = dataclasses.replace(self._options(scope), cwd=cwd, env=dict(spec.env))
            base = Base(
                Site(options, git.Worktree()), await in_thread(git.resolve, cwd, "HEAD", join=True)
            )
        before = await report_on_base(self.command_line, base, scope)
        return await self.command_line.run(spec, scope.run.runtime, before)

    async def _run_on(
        self, work: _Work | None, recipe: git.Worktree | None, scope: Scope
    ) -> list[Outcome]:
        """Run in a worktree for each folder that the work's authors had, until one run fails."""
        shared = worktrees_of(scope.run)
        options = self._options(scope)
        commit = work.commit if work else None
        # Calls are numbered before any wait, so that a resume gives each its own output.
        call = self.identity, commit, recipe, recipe and recipe.start, str(options.cwd), options.env
        number = shared.number_of(digest(*call))
        changes = work.landed if isinstance(work, Landing) else [work]
        by_agents = [change for change in changes if isinstance(change, git.Changes)]
        sites = await in_thread(shared.sites_of, by_agents, options, join=True)
        outcomes: list[Outcome] = []
        for site in sites or [Site(options, git.Worktree())]:
            site = site._replace(recipe=recipe or site.recipe)
            tested, base = await in_thread(_commit_and_base, work, site, options, scope, join=True)
            outcomes.append(await self._run_once(tested, Base(site, base), number, scope))
            if outcomes[-1].complaint:
                break
        return outcomes

    async def _run_once(self, commit: str, base: Base, number: int, scope: Scope) -> Outcome:
        """Run the command on `commit`, unless the journal has recorded a success.

        Output that differs each time, such as timings, would outdate all that follows. So a resume
        reuses a success, and keeps the output of a failure that happens again.
        """
        journal = scope.run.journal
        site_key = await in_thread(worktrees_of(scope.run).key_of, base.site, join=True)
        key = digest("command", self.identity, commit, site_key)
        key = key if number == 1 else digest(key, number)
        assert scope.task
        scope.task.reused = bool(record := await journal.call(Journal.record, key))
        if record:
            said = record.answer if isinstance(record.answer, list) else [0, record.answer]
            return Outcome(*said)
        outcome = await run_on(self.command_line, commit, base, scope)
        if outcome.complaint is None:
            # A suite with tests that were failing already passes with an error code.
            answer = [outcome.exit_code, outcome.output] if outcome.exit_code else outcome.output
            await journal.call(Journal.save, key, Record("accepted", answer))
            return outcome
        key = digest(key, "failed", outcome.exit_code)
        if record := await journal.call(Journal.record, key):
            return dataclasses.replace(outcome, output=record.answer)
        await journal.call(Journal.save, key, Record("accepted", outcome.output))
        return outcome

    def _options(self, scope: Scope) -> Options:
        return Options.resolve({**current_defaults(), **self._defaults}, scope.run.runtime.env)


async def run_on_changes(
    changes: git.Changes[Any], line: str, options: dict[str, Any]
) -> git.CommandResult:
    """Carry out `Changes.run`."""
    step = command(line, **options)

    async def run(scope: Scope) -> git.CommandResult:
        if scope.run.runtime.rehearsal:
            return git.CommandResult(0, "")
        assert scope.task
        scope.task.move_to("running")
        [outcome] = await step._run_on(changes, None, scope)
        return git.CommandResult(outcome.exit_code, outcome.output)

    return await as_task(step.label, run, "step")


def _commit_and_base(
    work: _Work | None, site: Site, options: Options, scope: Scope
) -> tuple[str, str]:
    """Return the commit to run on, and the one that its work started from. This blocks on git."""
    shared = worktrees_of(scope.run)
    cwd = site.options.cwd
    if isinstance(work, git.Changes):
        return work.commit, work.base
    if work and work.commit:
        repo, _ = shared.pool.locate(cwd)
        shared_with_head = repo.git.run("merge-base", "HEAD", work.commit, ok=(0, 1)).stdout
        return work.commit, shared_with_head.decode().strip() or work.commit
    commit = shared.start_of(cwd, site.recipe.start, site.recipe, options.uncommitted)
    return commit, commit


def command(
    line: str,
    *,
    network: bool = False,
    sandbox: Sandbox | None = None,
    timeout: float = 1800,
    worktree: git.Worktree | git.Changes[Any] | bool | None = None,
    label: str | None = None,
    when: Callable[[Ups], Any] | None = None,
    join: Join = "all",
) -> Command:
    """Make a sandboxed shell command, to pass as a `check` or to use as a step of a graph.

    As a check, it runs in the agent's folder, and a failure goes back to the agent. As a step, it
    runs on the upstream task's changes if it has any, and yields its output or raises
    `CommandFailed`.

    Args:
        line: What a shell is to run. Its children end with it. With `{junit}` as the path of its
            JUnit report, it is judged test by test: only those that the work broke count.
        network: Allow the network. Tests that listen on loopback need it too.
        sandbox: "workspace-write" by default.
        timeout: Seconds after which it is stopped, and counts as failed.
        worktree: For a step: run in a worktree prepared like this, or on these `Changes`.
    """
    if "\0" in require_text("line", line):
        raise InvalidArgument("line has a NUL character")
    validated({"sandbox": sandbox})
    if not isinstance(worktree, git.Worktree | git.Changes | bool | None):
        raise InvalidArgument(f"worktree must be True, a Worktree or Changes, not {worktree!r}")
    if JUNIT in line and sandbox == "read-only":
        raise InvalidArgument(f"a command with a read-only sandbox cannot write to {JUNIT}")
    checks.flag("network", network)
    checks.seconds("timeout", timeout)
    source = git.Worktree() if worktree is True else worktree or None
    command_line = CommandLine(line, sandbox, network, timeout)
    return Command(label or headline(line), when, join, command_line, source)
