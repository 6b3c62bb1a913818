"""This module checks that the installed git is new enough for cowo."""

import re
import shutil
from pathlib import Path

from cowo._errors import GitError
from cowo._git._command import Git

# Before 2.31 git ignores GIT_CONFIG_COUNT, by which cowo turns hooks off, so a hook that an agent
# wrote would run outside the sandbox. 2.33 brought `rev-list --no-commit-header`.
FOR_WORKTREES = (2, 33)
# 2.38 brought `merge-tree --write-tree`.
FOR_MERGES = (2, 38)


def require_git(purpose: str, oldest: tuple[int, int]) -> str:
    """Return the installed git's version, or raise `GitError` if it is older than `oldest`."""
    version = Git(Path("/"))("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        raise GitError(
            f"{purpose} needs git {_dotted(oldest)} or newer, and found {version}. Upgrade git."
        )
    return version


def describe_git() -> str:
    """Name the installed git and the minimum. Raises `GitError` if it is too old for worktrees."""
    version = require_git("A worktree", FOR_WORKTREES) if shutil.which("git") else "not installed"
    return f"{version}; worktrees need {_dotted(FOR_WORKTREES)}, and merges {_dotted(FOR_MERGES)}"


def _dotted(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))
