"""What the worktrees of one run share, and borrowing one for a command or a check."""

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
from cowo._agents.commands import Outcome
from cowo._agents.context import Snapshot
from cowo._agents.options import Options, Uncommitted
from cowo._agents.own_imports import require_worktrees_code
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
"""Or `uv run` would fail in a sandbox, which cannot write to uv's cache."""

_of_runs: "dict[Run, RunWorktrees]" = {}
_lock = threading.Lock()


class Site(NamedTuple):
    """Where a command tests changes: the folder, variables and preparation that an agent had."""

    options: Options
    recipe: git.Worktree


class RunWorktrees:
    def __init__(self, run: Run) -> None:
        # Apart from the journals, so that a sandbox can hide those as one folder.
        folders = run.runtime.home / "worktrees" / run.folder.name
        self.pool = git.Pool(folders, links=run.folder / "worktrees")
        self.authors: dict[str, Snapshot] = {}
        """By commit: the conversation that made it."""
        self.callers: set[git.Caller] = set()
        """Those that have merged since the run last started."""
        self.base_outcomes: dict[str, Outcome] = {}
        """How commands did on the commits that work starts from."""
        self.checking_a_base = Limiter(1)
        self.running_commands = Limiter(CORES)
        """Held with a borrowed worktree, so that a command which has to wait takes no folder."""
        self._calls: Counter[str] = Counter()
        self._given: dict[str, set[str]] = {}
        self._checks_imported: set[str] = set()
        self._run = run

    def signature(self) -> str:
        """What stands for the run in the commits that it lands. Waits for the journal."""
        return digest(self._run.journal.wait_for(Journal.notes)["identity"])[:8]

    def number_of(self, call: str) -> int:
        """Count a call among those like it, so that a resumed run can tell them apart."""
        with _lock:
            self._calls[call] += 1
            return self._calls[call]

    def new_caller(self, scope: Scope, into: str) -> git.Caller:
        """Names a merge so that a resumed run knows it again. Waits for the journal."""
        signature = self.signature()
        place = digest([task.name for task in scope.tasks], into)
        call = digest(place, self.number_of(place))[:8]
        with _lock:
            caller = git.Caller(signature, call, self._given.setdefault(into, set()))
            self.callers.add(caller)
        return caller

    def recipe(self, recipe: git.Worktree) -> git.Worktree:
        """A rehearsal runs no set-up, which may be slow and reach other services."""
        rehearsing = self._run.runtime.rehearsal
        return git.Worktree(copy=recipe.copy, link=recipe.link) if rehearsing else recipe

    def start_of(
        self, cwd: Path, revision: str | None, recipe: git.Worktree, uncommitted: Uncommitted
    ) -> str:
        """The commit that a new worktree starts from. Waits for git."""
        if revision:
            rehearsed = self._run.runtime.rehearsed_branches
            return git.resolve(cwd, git.as_rehearsed(cwd, revision, rehearsed))
        repo, subfolder = self.pool.locate(cwd)
        brought = git.Preparation(repo, subfolder, recipe, None).brought()
        return git.starting_point(repo, uncommitted, brought)

    def sites_of(
        self, changes: Sequence[git.Changes[Any]], own: Options, cwd: Path | None = None
    ) -> list[Site]:
        """One for each folder that their authors worked in, or with `cwd` one for them all."""
        groups: dict[Path, tuple[Options, list[git.Worktree]]] = {}
        for it in changes:
            if author := self.authors.get(it.commit):
                options = Options.resolve(author.options, self._run.runtime.env)
                options = dataclasses.replace(options, env=options.env | own.env)
            elif not (options := own).cwd.is_relative_to(it.repo):
                options = dataclasses.replace(own, cwd=it.repo)
            folder = cwd or options.cwd
            _, recipes = groups.setdefault(folder, (dataclasses.replace(options, cwd=folder), []))
            way = os.path.relpath(options.cwd, folder)
            recipes.append(git.seen_from_elsewhere(git.recipe_of(it), way))
        return [Site(options, git.combined(recipes)) for options, recipes in groups.values()]

    def key_of(self, site: Site) -> str:
        """Of all but the commit that a command's outcome rests on there. Reads the disk."""
        options, recipe = site
        env = {name: without_credentials(name, it) for name, it in options.env.items()}
        with git.file_errors("read the files to copy"):
            preparation = git.Preparation(*self.pool.locate(options.cwd), recipe, None)
            return digest(preparation.subfolder, recipe, preparation.copied_content(), env)

    def require_own_code(self, check: object, imported: set[str], worktree: Path) -> None:
        """After a function has checked `worktree`, and loaded the modules `imported`."""
        self._checks_imported |= imported
        if checkout := self.pool.checkouts.get(worktree):
            require_worktrees_code(check, self._checks_imported, checkout, worktree)

    @contextlib.asynccontextmanager
    async def borrowed(
        self, cwd: Path, recipe: git.Worktree, commit: str
    ) -> AsyncIterator[git.PreparedFolder]:
        """A worktree on no branch. What is written in it is thrown away."""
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
        del _of_runs[self._run]
        self.pool.close()


def worktrees_of(run: Run) -> RunWorktrees:
    with _lock:
        if run not in _of_runs:
            _of_runs[run] = RunWorktrees(run)
            run.at_end.append(_of_runs[run].close)
        return _of_runs[run]


def spec_in(prepared: git.PreparedFolder, spec: ThreadSpec) -> ThreadSpec:
    """`spec`, moved to a worktree."""
    env = prepared.environment | spec.env
    if prepared.has_virtualenv and spec.sandbox != "full-access":
        env = _UV_RUN_AS_IS | env
    if "PYTHONPATH" in spec.env:
        env["PYTHONPATH"] = f"{git.STARTUP}:{spec.env['PYTHONPATH']}"
    around = [str(prepared.path)] if prepared.cwd != prepared.path else []
    readable = (*spec.readable, *around)
    return dataclasses.replace(spec, cwd=str(prepared.cwd), env=env, readable=readable)


async def stoppable(function: Callable[[threading.Event], T]) -> T:
    """Run a function that may run a set-up on a thread. A cancellation sets its event."""
    stop = threading.Event()
    return await wait_shielded(start_thread(function, stop), stop.set)
