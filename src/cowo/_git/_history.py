"""The lines by which cowo knows its own commits again."""

from cowo._git._command import Git

WORK_TRAILER = "Cowo-Run"
MERGE_TRAILER = "Cowo-Merge"


def last_own_commit(git: Git, commit: str) -> str:
    """Going back from `commit`, the first that the user made, or has taken into their HEAD."""
    trailers = f"%(trailers:key={WORK_TRAILER},key={MERGE_TRAILER},separator=%x20)"
    options = "--first-parent", "--no-commit-header", f"--format=%H,%P,{trailers}"
    for line in git("rev-list", *options, commit, "^HEAD", "--").splitlines():
        commit, parents, is_ours = line.split(",", 2)
        if not is_ours or not parents:
            break
        commit = parents.split()[0]
    return commit
