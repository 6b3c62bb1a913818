"""This module cuts an agent's work into one commit for each place, and screens those commits.

A *place* is a file, or several that must change together. To *land* a change is to put it on the
migration's branch. A *repair* is an agent's later version of a change that was rejected. *Scratch*
files are backups, and new files that the agent did not declare. The *quick check* is the user's
command for testing one place.
"""

import dataclasses
import os
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from cowo import _git as git
from cowo._agents.checking import announce, sendable
from cowo._agents.shell.commands import CommandLine, Outcome
from cowo._agents.worktrees.run_worktrees import Site, worktrees_of
from cowo._agents.worktrees.worktree_commands import Base, run_on
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import CommandFailed, InvalidArgument
from cowo._flows.landing_repairs import Change
from cowo._journal.journal import Journal, Record
from cowo._runtime.scope import current_scope
from cowo._text import digest, first_few, headline, printable, shortened
from cowo.jobs._migration.branch import MigrationBranch
from cowo.jobs._migration.finding import NOT_RUN
from cowo.jobs._migration.guards import is_scratch, loses_a_test
from cowo.jobs._migration.places import Place, PlaceReport

_SUBJECT_WIDTH = 72
_BODY_KEPT = 2000
_PYTEST_FOUND_NO_TESTS = 5


@dataclass
class Piece:
    """The part of an agent's work that lands as one commit."""

    places: list[Place]
    declared: set[str]
    """The files outside the piece's places that its agent reported as part of it."""
    lost_tests: list[str] | None = None
    """The files of the piece's places that lose a test in its first version.

    That loss is allowed, since the migration may ask for it.
    """

    @property
    def files(self) -> list[str]:
        return [file for place in self.places for file in place.files]


class Pieces:
    """The pieces of one migration. Paths are relative to the folder that it was started in."""

    def __init__(
        self, branch: MigrationBranch, site: Site, quick_check: CommandLine | None
    ) -> None:
        self.scratch: set[str] = set()
        self.flaky: set[str] = set()
        self._repo = branch.repo
        self._prefix = branch.prefix
        self._local = branch.local
        self._site = site
        self._quick_check = quick_check
        self._by_commit: dict[str, Piece] = {}

    def of(self, change: Change) -> Piece:
        return self._by_commit[change.first.commit]

    def cut(
        self, group: Sequence[Place], work: git.Changes[PlaceReport]
    ) -> tuple[list[git.Changes[PlaceReport]], list[Place]]:
        """Return a change for each edited place, and the untouched places. This blocks on git."""
        pieces = [Piece([place], work.value.other_files(place.files)) for place in group]
        whole = Piece(list(group), {file for piece in pieces for file in piece.declared})
        edits, is_trimmed = self._without_scratch(work, whole)
        shares = [[edit for edit in edits if self._belongs(edit, piece, whole)] for piece in pieces]
        untouched = [place for place, share in zip(group, shares, strict=True) if not share]
        parts = [(piece, share) for piece, share in zip(pieces, shares, strict=True) if share]
        # An edit that belongs to no place, or to several, ties the places together.
        if sorted(map(str, edits)) != sorted(str(edit) for share in shares for edit in share):
            untouched = untouched if parts else []
            whole.places = [place for place in group if place not in untouched]
            parts = [(whole, edits)]

        changes = []
        for piece, share in parts:
            part = work
            if is_trimmed or len(parts) > 1:
                part = git.part_of(self._repo, work, share)
                branch = git.branch_beside(str(work.branch), piece.files[0], part.commit)
                part = dataclasses.replace(part, branch=branch, kept=None)
            self._by_commit[part.commit] = piece
            changes.append(part)
        return changes, untouched

    async def screen(self, change: Change) -> None:
        """Drop scratch files from a change, and set its `objection` if it must not land."""
        change.objection = await in_thread(self._guard, change, join=True)
        if self._quick_check and not change.objection:
            change.objection = await self._quick_complaint(self._quick_check, change)

    async def try_quick_check(self, files: list[str], commit: str) -> None:
        """Refuse a quick check that cannot be run, as it would send every change back."""
        if self._quick_check:
            command = _on_files(self._quick_check, files)
            outcome = await run_on(command, commit, Base(self._site, commit), await current_scope())
            if outcome.exit_code in NOT_RUN:
                raise CommandFailed(f"--quick-check did not work: {outcome.complaint}")

    def message(self, change: Change, goal: str) -> str:
        """Return the commit message. `goal` is the change as the user described it."""
        piece = self.of(change)
        # A repair's author tends to describe only the repair.
        report: PlaceReport = change.first.value
        said = [entry.summary for entry in report.on(piece.files) if entry.outcome == "changed"]
        where = " ".join(first_few(piece.files, 1))
        what = next(filter(str.strip, [*said, goal, piece.places[0].task or ""]), "Migrate")
        subject = f"{where}: {headline(what, _SUBJECT_WIDTH)}"
        lines = shortened(goal or piece.places[0].task or "", _BODY_KEPT).splitlines()
        body = (textwrap.fill(line, _SUBJECT_WIDTH, break_long_words=False) for line in lines)
        return printable("\n".join([subject, "", *body]))

    def _belongs(self, edit: git.Edit, piece: Piece, whole: Piece) -> bool:
        paths = set(self._local(edit.paths))
        return bool(paths.intersection(piece.files) or (paths & piece.declared) - set(whole.files))

    def _without_scratch(
        self, work: git.Changes[PlaceReport], piece: Piece
    ) -> tuple[list[git.Edit], bool]:
        """Return the edits to keep, and whether any scratch files were dropped."""
        wanted = {os.path.normpath(self._prefix + file) for file in [*piece.files, *piece.declared]}
        edits = git.edits_between(self._repo.git, work.base, work.commit)
        scratch = [edit for edit in edits if is_scratch(edit, wanted)]
        self.scratch.update(self._local(edit.paths[0] for edit in scratch))
        return [edit for edit in edits if edit not in scratch], bool(scratch)

    def _guard(self, change: Change) -> str | None:
        """Drop scratch files from the change, and return an objection to it, or None."""
        piece = self.of(change)
        piece.declared |= change.latest.value.other_files(piece.files)
        edits, is_trimmed = self._without_scratch(change.latest, piece)
        if not edits:
            return "It changes nothing but scratch files."
        if is_trimmed:
            change.latest = git.part_of(self._repo, change.latest, edits)
        lost = self._local(edit.paths[0] for edit in edits if loses_a_test(self._repo, edit))
        # A repair is made to get past a check, so it may lose no more than the first version did.
        if piece.lost_tests is None:
            piece.lost_tests = [file for file in lost if file in piece.files]
        if forbidden := [file for file in lost if file not in piece.lost_tests]:
            return (
                f"It removes, empties or skips a test in {', '.join(forbidden)}. "
                "Such a change never lands: every test and assertion has to stay."
            )
        return None

    async def _quick_complaint(self, template: CommandLine, change: Change) -> str | None:
        latest = change.latest
        if not (files := await in_thread(self._files_now, change, join=True)):
            return None
        command = _on_files(template, files)
        scope = await current_scope()
        site_key = await in_thread(worktrees_of(scope.run).key_of, self._site, join=True)
        key = digest("quick check", command, latest.commit, site_key)
        if await scope.run.journal.call(Journal.record, key):
            return None
        base = Base(self._site, latest.base)
        outcome = await run_on(command, latest.commit, base, scope)
        if not _passes(outcome):
            first = outcome
            outcome = await run_on(command, latest.commit, base, scope)
            if _passes(outcome):
                self.flaky.update(first.failed_tests or [command.line])
        complaint = None if _passes(outcome) else sendable(str(outcome.complaint))
        announce(scope, command.line, complaint)
        if complaint is None:
            await scope.run.journal.call(Journal.save, key, Record("accepted"))
        return complaint

    def _files_now(self, change: Change) -> list[str]:
        """Return the files of the change's places that exist after it, under their new names."""
        files = dict.fromkeys(self.of(change).files)
        for edit in git.edits_between(self._repo.git, change.latest.base, change.latest.commit):
            old, *moved_to = self._local(edit.paths)
            if old in files:
                files.update(dict.fromkeys(moved_to))
        names = (f"{change.latest.commit}:{self._prefix}{file}" for file in files)
        return [
            file for file, blob in zip(files, self._repo.git.objects(*names), strict=True) if blob
        ]


def require_unquoted_files(line: str) -> None:
    """Refuse a command that has `{files}` inside quotes or a here-document.

    There, cowo's own quoting would not keep a file's name from being run as code.
    """
    parts = line.split("{files}")
    for end in range(1, len(parts)):
        before = "FILES".join(parts[:end])
        try:
            is_bare = (
                "<<" not in before and before.count("`") % 2 == 0 and shlex.split(f"{before}_")
            )
        except ValueError:
            is_bare = False
        if not is_bare:
            raise InvalidArgument(
                "--quick-check: {files} must stand outside all quotes, as in `pytest {files}`. "
                "Each name is quoted for you."
            )


def _on_files(template: CommandLine, files: list[str]) -> CommandLine:
    words = shlex.join(f"./{file}" if file.startswith("-") else file for file in files)
    return dataclasses.replace(template, line=template.line.replace("{files}", words))


def _passes(outcome: Outcome) -> bool:
    """Return True if the check passed, or if pytest failed only because it found no tests."""
    has_no_tests = outcome.exit_code == _PYTEST_FOUND_NO_TESTS and "no tests ran" in outcome.output
    return outcome.complaint is None or has_no_tests
