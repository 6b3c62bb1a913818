"""Hold the state that one run's git worktrees share, and lend worktrees to commands and checks.

A *recipe* is the user's `Worktree` object, which says what to copy, link and set up in a new
worktree. The run's *journal* is the database from which it can be resumed.
"""

import asyncio
import contextlib
import dataclasses
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import anyio

from cowo import _git as git
from cowo._admission.limiter import Limiter
from cowo._agents.arguments.context import Snapshot
from cowo._agents.arguments.options import Options, Uncommitted
from cowo._agents.shell.commands import Outcome
from cowo._agents.worktrees.own_imports import require_worktrees_code
from cowo._backend import ThreadSpec
from cowo._concurrency.bridges import start_thread, wait_shielded
from cowo._concurrency.cores import CORES
from cowo._concurrency.sync_calls import in_thread
from cowo._journal.journal import Journal
from cowo._runtime.run import Run
from cowo._runtime.scope import Scope
from cowo._secrets import without_credentials
from cowo._text import digest

T = TypeVar("T")

_UV_RUN_AS_IS = {"UV_NO_CACHE": "1", "UV_NO_SYNC": "1"}
"""The variables that let `uv run` work in a sandbox, which cannot write to uv's cache."""

_by_run: "dict[Run, RunWorktrees]" = {}
_lock = threading.Lock()


class Site(NamedTuple):
    """The setting in which a command tests changes: an agent's folder, variables and recipe."""

    options: Options
    recipe: git.Worktree


class RunWorktrees:
    def __init__(self, run: Run) -> None:
        # Worktrees are kept apart from the journals, so that a sandbox can hide the journals'
        # folder.
        folders = run.runtime.home / "worktrees" / run.folder.name
        self.pool = git.WorktreePool(folders, links=run.folder / "worktrees")
        self.authors: dict[str, Snapshot] = {}
        """The conversation that made each commit."""
        self.callers: set[git.Caller] = set()
        """The merge calls that have been made since the run was started or last resumed."""
        self.base_outcomes: dict[str, Outcome] = {}
        """The outcomes of commands on the commits that work starts from, by
        `worktree_commands._key`.
        """
        self.checking_a_base = Limiter(1)
        self.running_commands = Limiter(CORES)
        """A command acquires this before it borrows a worktree, so that it holds none while it
        waits.
        """
        self._calls: Counter[str] = Counter()
        self._given: dict[str, set[str]] = {}
        self._checks_imported: set[str] = set()
        self._run = run

    def signature(self) -> str:
        """Return the id that marks the commits which this run lands. This blocks on the journal."""
        return digest(self._run.journal.wait_for(Journal.notes)["identity"])[:8]

    def number_of(self, call: str) -> int:
        """Return the next number for identical calls, by which a resumed run tells them apart."""
        with _lock:
            self._calls[call] += 1
            return self._calls[call]

    def new_caller(self, scope: Scope, into: str) -> git.Caller:
        """Name a merge call so that a resumed run recognises it. This blocks on the journal."""
        signature = self.signature()
        place = digest([task.name for task in scope.tasks], into)
        call = digest(place, self.number_of(place))[:8]
        with _lock:
            caller = git.Caller(signature, call, self._given.setdefault(into, set()))
            self.callers.add(caller)
        return caller

    def recipe(self, recipe: git.Worktree) -> git.Worktree:
        """Return the recipe to use. A dry run skips set-up, which may be slow or go online."""
        rehearsing = self._run.runtime.rehearsal
        return git.Worktree(copy=recipe.copy, link=recipe.link) if rehearsing else recipe

    def start_of(
        self, cwd: Path, revision: str | None, recipe: git.Worktree, uncommitted: Uncommitted
    ) -> str:
        """Return the commit that a new worktree starts from. This blocks on git."""
        if revision:
            rehearsed = self._run.runtime.rehearsed_branches
            return git.resolve(cwd, git.as_rehearsed(cwd, revision, rehearsed))
        repo, subfolder = self.pool.locate(cwd)
        brought = git.Preparation(repo, subfolder, recipe, None).brought()
        return git.starting_point(repo, uncommitted, brought)

    def sites_of(
        self, changes: Sequence[git.Changes[Any]], own: Options, cwd: Path | None = None
    ) -> list[Site]:
        """Return a site for each folder that the changes were made in, or with `cwd` just one.

        `own` holds the caller's options, which are used for a change whose author is unknown.
        """
        groups: dict[Path, tuple[Options, list[git.Worktree]]] = {}
        for change in changes:
            if author := self.authors.get(change.commit):
                options = Options.resolve(author.options, self._run.runtime.env)
                options = dataclasses.replace(options, env=options.env | own.env)
            elif own.cwd.is_relative_to(change.repo):
                options = own
            else:
                options = dataclasses.replace(own, cwd=change.repo)
            folder = cwd or options.cwd
            _, recipes = groups.setdefault(folder, (dataclasses.replace(options, cwd=folder), []))
            way = os.path.relpath(options.cwd, folder)
            recipes.append(git.seen_from_elsewhere(git.recipe_of(change), way))
        return [Site(options, git.combined(recipes)) for options, recipes in groups.values()]

    def key_of(self, site: Site) -> str:
        """Digest all that affects a command at this site but the commit. This reads the disk."""
        options, recipe = site
        env = {name: without_credentials(name, value) for name, value in options.env.items()}
        with git.file_errors("read the files to copy"):
            preparation = git.Preparation(*self.pool.locate(options.cwd), recipe, None)
            return digest(preparation.subfolder, recipe, preparation.copied_content(), env)

    def require_own_code(self, check: object, imported: set[str], worktree: Path) -> None:
        """Raise if a check function, which loaded `imported`, missed the code in `worktree`."""
        self._checks_imported |= imported
        if checkout := self.pool.checkouts.get(worktree):
            require_worktrees_code(check, self._checks_imported, checkout, worktree)

    @contextlib.asynccontextmanager
    async def borrowed(
        self, cwd: Path, recipe: git.Worktree, commit: str
    ) -> AsyncIterator[git.PreparedFolder]:
        """Lend a worktree at `commit`, on no branch. Whatever is written in it is thrown away."""
        taken: list[git.PreparedFolder] = []

        def take(stop: threading.Event) -> None:
            with git.file_errors("prepare a worktree"):
                preparation = self.pool.preparation(cwd, self.recipe(recipe), commit)
                taken.append(self.pool.take(preparation, commit, stop))

        try:
            await stoppable(take)
            yield taken[0]
        except asyncio.CancelledError:
            for prepared in taken:
                prepared.reusable = False  # A check on a thread may go on writing.
            raise
        finally:
            with anyio.CancelScope(shield=True), git.file_errors("remove a worktree"):
                for prepared in taken:
                    await in_thread(self.pool.give_back, prepared, join=True)

    def close(self) -> None:
        del _by_run[self._run]
        self.pool.close()


def worktrees_of(run: Run) -> RunWorktrees:
    with _lock:
        if run not in _by_run:
            _by_run[run] = RunWorktrees(run)
            run.at_end.append(_by_run[run].close)
        return _by_run[run]


def spec_in(prepared: git.PreparedFolder, spec: ThreadSpec) -> ThreadSpec:
    """Return `spec` with its folder and environment changed to those of the worktree."""
    env = prepared.environment | spec.env
    if prepared.has_virtualenv and spec.sandbox != "full-access":
        env = _UV_RUN_AS_IS | env
    if "PYTHONPATH" in spec.env:
        env["PYTHONPATH"] = f"{git.STARTUP}:{spec.env['PYTHONPATH']}"
    around = [str(prepared.path)] if prepared.cwd != prepared.path else []
    readable = (*spec.readable, *around)
    return dataclasses.replace(spec, cwd=str(prepared.cwd), env=env, readable=readable)


async def stoppable(function: Callable[[threading.Event], T]) -> T:
    """Run `function` on a thread, and set the event that it is given if the caller is cancelled."""
    stop = threading.Event()
    return await wait_shielded(start_thread(function, stop), stop.set)
