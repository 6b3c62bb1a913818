"""Manage an agent's git worktree over the life of its conversation.

The worktree is opened when a turn needs it, and committed after each answer. The commit is noted in
the run's *journal*, the database from which a resumed run continues. The *base* is the commit that
the work started from.
"""

import contextlib
import dataclasses
import functools
import textwrap
import threading
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, TypeVar

from cowo import _git as git
from cowo._agents.arguments.context import Snapshot
from cowo._agents.arguments.options import Options
from cowo._agents.checking import CommandBase
from cowo._agents.worktrees.run_worktrees import Site, spec_in, stoppable, worktrees_of
from cowo._agents.worktrees.worktree_commands import Base, checked_against, outcome_on_base
from cowo._backend import Json, ThreadSpec
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._events import WorkSaved
from cowo._journal.database import make_private
from cowo._journal.journal import Journal
from cowo._masking import masked
from cowo._runtime.run import Run
from cowo._runtime.scope import Scope, enclosing_scope
from cowo._text import digest, headline, printable, shortened

T = TypeVar("T")

_SUBJECT_WIDTH = 72
_BODY_KEPT = 2000


class Workspace:
    def __init__(self, options: Options) -> None:
        source = options.worktree
        if not isinstance(source, bool | str | git.Changes | git.Worktree):
            raise InvalidArgument(
                "worktree: outside a graph, pass a task's result, not the task; inside one, "
                f"that task must have a worktree itself (got {type(source).__name__})"
            )
        self.latest: git.Changes[Any] | None = source if isinstance(source, git.Changes) else None
        revision = source.start if isinstance(source, git.Worktree) else source
        self._revision = revision if isinstance(revision, str) else None
        self._recipe = git.recipe_of(source)
        self._conflicted = source if isinstance(source, git.Conflicted) else None
        self._uncommitted = options.uncommitted
        self._has_full_access = options.sandbox == "full-access"
        self._cwd = options.cwd
        if self.latest and not self._cwd.is_relative_to(self.latest.repo):
            self._cwd = self.latest.repo
        self._site = Site(dataclasses.replace(options, cwd=self._cwd), self._recipe)
        self._worktree: git.AgentWorktree | None = None
        # The identity goes into the journal's keys. It names HEAD rather than HEAD's commit,
        # because a run that merges its results moves HEAD, and would then never match its own
        # journal.
        self.identity = self.latest.commit if self.latest else self._revision or "HEAD"
        if (recipe := self._recipe).setup or recipe.copy or recipe.link:
            self.identity = digest(self.identity, recipe.setup, recipe.copy, recipe.link)

    @property
    def is_open(self) -> bool:
        return self._worktree is not None

    @property
    def prepared(self) -> git.PreparedFolder:
        assert self._worktree
        return self._worktree.prepared

    def thread_spec(self, options: Options) -> ThreadSpec:
        return spec_in(self.prepared, options.thread_spec())

    async def open(self, run: Run, label: str, key: str) -> tuple[Path, bool]:
        """Return the folder to work in, and whether it holds the work of an earlier try."""
        if self._worktree:
            # Record the branch under this call's key too, so that a resumed run finds it.
            await run.journal.call(Journal.branch_for, key, self._worktree.branch)
            return self._worktree.cwd, False
        worktree = await stoppable(functools.partial(self._open, run, label, key))
        return worktree.cwd, worktree.existed

    @contextlib.asynccontextmanager
    async def leaving_no_trace(self) -> AsyncIterator[None]:
        """Undo what a check in the block does to the folder. If it raises, the next commit does."""
        prepared = self.prepared
        was_reusable = prepared.reusable
        with git.file_errors(f"run a check in {prepared.path}"):
            await in_thread(prepared.remember_before_check, join=True)
        prepared.reusable = False  # A cancelled check may go on writing.
        with checked_against(self._base()):
            yield
        prepared.reusable = was_reusable
        with git.file_errors(f"clean up after a check in {prepared.path}"):
            await in_thread(prepared.undo_check, join=True)

    async def failing_base(self, check: CommandBase, scope: Scope) -> str | None:
        """Return the base commit if the check fails there too, or else None."""
        base = self._base()
        outcome = await outcome_on_base(check.command_line, base, scope)
        return base.commit if outcome.complaint else None

    async def save(self, scope: Scope, prompt: str, answer: str | None, *, close: bool) -> Json:
        """Commit the work, and describe it for the journal. `answer` is None if there is none."""
        run = scope.run
        task = scope.task
        assert self._worktree and task
        message = masked(_commit_message(prompt, answer))
        changes = await in_thread(
            self._worktree.commit, message, run.id, self._conflicted, join=True
        )
        self.latest = dataclasses.replace(changes, worktree=self._recipe)
        saved = {
            "repo": str(changes.repo),
            "base": changes.base,
            "commit": changes.commit,
            "branch": changes.branch,
        }
        run.emit(WorkSaved(run.id, task.id, task.name, **saved))  # type: ignore[arg-type]
        if close and (kept := await self.close(changes)):
            saved["kept"] = str(kept)
        return saved

    async def replay(self, saved: Json) -> bool:
        """Continue from the commit that `save` described. Return False if git no longer has it."""
        repo = Path(saved["repo"])
        if not await in_thread(git.has_commit, repo, saved["commit"], join=True):
            return False
        await self.close()
        kept = Path(saved["kept"]) if saved.get("kept") else None
        work = saved["base"], saved["commit"], saved["branch"]
        self.latest = git.Changes(None, repo, *work, kept, self._recipe)
        return True

    async def close(self, just_saved: git.Changes[None] | None = None) -> Path | None:
        """Release the worktree, or keep it and return its path if it has files not saved in git."""
        worktree = self._worktree
        self._worktree = None
        kept = await in_thread(worktree.close, just_saved, join=True) if worktree else None
        if kept and self.latest:
            self.latest = dataclasses.replace(self.latest, kept=kept)
        return kept

    def result(self, value: T) -> git.Changes[T]:
        assert self.latest
        scope = enclosing_scope()
        label = scope.task.name if scope and scope.task else None
        return dataclasses.replace(self.latest, value=value, label=label)

    def note_author(self, run: Run, conversation: Snapshot) -> None:
        """Remember who made the latest commit, so that `cowo.land` can send it back for a fix.

        An agent that added nothing to an earlier agent's commit does not replace that author.
        """
        assert self.latest
        options = {**conversation.options, "cwd": self._cwd}
        author = dataclasses.replace(conversation, options=options)
        worktrees_of(run).authors.setdefault(self.latest.commit, author)

    def _base(self) -> Base:
        assert self._worktree
        return Base(self._site, self._worktree.base)

    def _open(self, run: Run, label: str, key: str, stop: threading.Event) -> git.AgentWorktree:
        shared = worktrees_of(run)
        repo, _ = shared.pool.locate(self._cwd)
        # A dry run may have the same id as a real run, so its own folder sets its branches apart.
        owner = (
            f"rehearsal-{digest([str(run.folder), run.id])[:12]}"
            if run.runtime.rehearsal
            else run.id
        )
        proposal = git.branch_name(owner, label, key)
        # Git cannot create `cowo/x` if a branch named `cowo` exists.
        if repo.has_branch_named_cowo:
            proposal = proposal.replace("/", "-", 1)
        # A label can change without changing the key, so the journal keeps the first branch name.
        branch = run.journal.wait_for(Journal.branch_for, key, proposal)
        worktree = git.AgentWorktree(shared.pool, self._cwd, branch, shared.recipe(self._recipe))
        base = None
        if self.latest:
            # Keep the original base, so that the result's diff includes the earlier work too.
            start = git.resolve(repo.root, self.latest.commit)
            base = self.latest.base
        else:
            uncommitted = "ignore" if worktree.existed else self._uncommitted
            start = shared.start_of(self._cwd, self._revision, self._recipe, uncommitted)
        make_private(run.folder)
        self._worktree = worktree.open(start, base, stop)
        # An unsandboxed agent can leave a process behind, or write to git's own files.
        if self._has_full_access:
            worktree.prepared.reusable = False
        return worktree


def _commit_message(prompt: str, answer: str | None) -> str:
    """Return a commit message with the prompt as its subject and the answer as its body."""
    prompt = masked(prompt)
    subject = headline(prompt if answer is not None else f"Unfinished: {prompt}", _SUBJECT_WIDTH)
    lines = shortened(masked(answer or ""), _BODY_KEPT).splitlines()
    body = "\n".join(textwrap.fill(line, _SUBJECT_WIDTH, break_long_words=False) for line in lines)
    return printable(f"{subject}\n\n{body.strip()}".strip())
