"""This module defines the commit message trailers by which cowo recognises its own commits."""

from cowo._git._command import Git

WORK_TRAILER = "Cowo-Run"
MERGE_TRAILER = "Cowo-Merge"


def last_own_commit(git: Git, commit: str) -> str:
    """Return the user's latest commit, following first parents back from `commit`.

    A commit counts as the user's if it has no cowo trailer, or if their HEAD contains it.
    """
    trailers = f"%(trailers:key={WORK_TRAILER},key={MERGE_TRAILER},separator=%x20)"
    options = "--first-parent", "--no-commit-header", f"--format=%H,%P,{trailers}"
    for line in git("rev-list", *options, commit, "^HEAD", "--").splitlines():
        commit, parents, is_ours = line.split(",", 2)
        if not is_ours or not parents:
            break
        commit = parents.split()[0]
    return commit
