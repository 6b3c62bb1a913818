"""Run a command on a commit in a throw-away worktree, and compare the outcome with the base's.

The *base* is the commit that the work under test started from.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from cowo._agents.shell.commands import CommandLine, Outcome
from cowo._agents.shell.junit import SuiteReport
from cowo._agents.worktrees.run_worktrees import Site, spec_in, worktrees_of
from cowo._concurrency.sync_calls import in_thread
from cowo._runtime.scope import Scope
from cowo._text import digest


class Base(NamedTuple):
    """A base commit, with the folder, variables and set-up in which to test it."""

    site: Site
    commit: str


checked_base: ContextVar[Base | None] = ContextVar("cowo_checked_base", default=None)
"""The base of the work that is being checked. It is set while a check runs in a worktree."""


@contextlib.contextmanager
def checked_against(base: Base) -> Iterator[None]:
    token = checked_base.set(base)
    try:
        yield
    finally:
        checked_base.reset(token)


async def run_on(command: CommandLine, commit: str, base: Base, scope: Scope) -> Outcome:
    """Run the command on `commit`, in a worktree prepared as `base.site` says."""
    before = None if commit == base.commit else await report_on_base(command, base, scope)
    shared = worktrees_of(scope.run)
    options, recipe = base.site
    async with shared.running_commands, shared.borrowed(options.cwd, recipe, commit) as prepared:
        spec = spec_in(prepared, options.thread_spec())
        outcome = await command.run(spec, scope.run.runtime, before)
    if outcome.complaint is None:  # Later work may start from this commit.
        key = await in_thread(_key, command, Base(base.site, commit), scope, join=True)
        shared.base_outcomes[key] = dataclasses.replace(outcome, output="")
    return outcome


async def outcome_on_base(command: CommandLine, base: Base, scope: Scope) -> Outcome:
    """Return the command's outcome on the base. It is run only once, however many callers ask."""
    shared = worktrees_of(scope.run)
    key = await in_thread(_key, command, base, scope, join=True)
    async with shared.checking_a_base:
        if key not in shared.base_outcomes:
            shared.base_outcomes[key] = await run_on(command, base.commit, base, scope)
    return shared.base_outcomes[key]


async def report_on_base(command: CommandLine, base: Base | None, scope: Scope) -> SuiteReport:
    """Return the base's test report, or if it has none an empty one, so every failure counts."""
    if base is None or not command.reports_tests:
        return SuiteReport()
    return (await outcome_on_base(command, base, scope)).report or SuiteReport()


def _key(command: CommandLine, base: Base, scope: Scope) -> str:
    shared = worktrees_of(scope.run)
    repo, _ = shared.pool.locate(base.site.options.cwd)
    return digest(command, repo.git.tree(base.commit), shared.key_of(base.site))
