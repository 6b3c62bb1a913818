"""The AGENTS.md files that apply to a review, as blocks of its prompts."""

import os
import textwrap
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from cowo._git._command import Git
from cowo.jobs._review.selection import on_disk
from cowo.jobs._review.texts import FileText, text_of

_RULE_FILES = "AGENTS.override.md", "AGENTS.md"
"""The names of rule files. Only the first that exists in a folder counts, as in codex."""


def rules_of(git: Git, folders: Iterable[str], base: str | None) -> dict[str, list[str]]:
    """Return the prompt blocks that quote each folder's rules.

    `base` is the commit that a change is compared with. Its rules apply as well as the current
    ones, so that a change cannot lift the rules that it breaks.
    """
    # Git's tag S marks a file that a sparse checkout does not have on the disk.
    not_on_disk = {line[2:] for line in git.entries("ls-files", "-z", "-t") if line[0] == "S"}
    at_base = {*git.entries("ls-tree", "-r", "-z", "--name-only", base)} if base else set()

    def present(path: str) -> FileText | None:
        if path in not_on_disk:
            return _in_git(git, f"HEAD:{path}")
        return on_disk(git.cwd, os.path.realpath(git.cwd / path))

    def former(path: str) -> FileText | None:
        return _in_git(git, f"{base}:{path}") if path in at_base else None

    rules = {}
    for folder in folders:
        now = _name_and_text(folder, present)
        binding = _name_and_text(folder, former) if base else now
        rules[folder] = [f"## The project's rules in {binding}"] if binding else []
        if now and now != binding:
            rules[folder].append(f"## New rules, which cannot lift any others, in {now}")
    return rules


def quoted(text: str) -> str:
    """Quote the text, so that none of its lines can pass for a heading of the prompt."""
    return textwrap.indent(text, "> ", lambda _: True)


def _name_and_text(folder: str, read: Callable[[str], FileText | None]) -> str | None:
    for path in (str(PurePosixPath(folder, name)) for name in _RULE_FILES):
        if text := read(path):
            return f"{path}\n\n" + quoted("\n".join(text.lines))
    return None


def _in_git(git: Git, name: str) -> FileText | None:
    command = "cat-file", "--batch=%(objecttype)", "--follow-symlinks"
    kind, _, content = git.run(*command, stdin=os.fsencode(name)).stdout.partition(b"\n")
    return text_of(name, content[:-1]) if kind == b"blob" else None
