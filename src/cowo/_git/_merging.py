"""This module merges two commits without a checkout, and finds conflict markers in the result."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from cowo._errors import GitError
from cowo._git._command import Git
from cowo._git._folder import SUBMODULE_MODE
from cowo._git._repository import Repository

_OUTER_MARKER = "^(<{7,}|>{7,})( |\r?$)"
_INNER_MARKER = "^(={7}\r?$|[|]{7} )"


def merge_trees(repo: Repository, ours: str, theirs: str) -> tuple[str, list[str]]:
    """Merge two commits, and return the resulting tree and the files in it that conflict."""
    options = "--write-tree", "--no-messages", "-z"
    done = repo.git.run("merge-tree", *options, ours, theirs, ok=(0, 1))
    if not done.stdout:
        raise GitError(f"Cannot merge {theirs:.12}: {done.stderr.decode(errors='replace')}".strip())
    tree, *entries = filter(None, os.fsdecode(done.stdout).split("\0"))
    versions: dict[str, list[list[str]]] = defaultdict(list)
    for entry in entries:
        details, _, name = entry.partition("\t")
        versions[name].append(details.split())
    if done.returncode and not versions:  # Some conflicts, like a split folder, name no file.
        return tree, ["."]
    for name, sides in list(versions.items()):
        is_submodule = [mode for mode, *_ in sides] == [SUBMODULE_MODE] * 3
        if is_submodule and (
            commit := _merged_submodule(repo.root / name, sides[1][1], sides[2][1])
        ):
            tree = repo.tree_with(tree, [f"{SUBMODULE_MODE} {commit}\t{name}"])
            del versions[name]
    return tree, list(versions)


def files_with_markers(
    git: Git, tree: str, tip: str, own: str, conflicted: Collection[str] = ()
) -> list[str]:
    """Return the files to which `tree`, a merge of `own` into `tip`, adds a conflict marker.

    A line of `=` can also underline a heading, so it counts only in a file that had a conflict, and
    only if neither side wrote it.
    """
    found = _gaining(git, _OUTER_MARKER, tip, tree)
    if conflicted:
        sides = (_gaining(git, _INNER_MARKER, side, tree) for side in (tip, own))
        found |= set(conflicted).intersection(*sides)
    return sorted(found)


def _gaining(git: Git, pattern: str, old: str, new: str) -> set[str]:
    """Return the files that gain a line matching `pattern` between `old` and `new`."""
    options = "-r", "--text", "--find-renames", f"-G{pattern}"
    entries = iter(git.entries("diff-tree", "-z", "--name-status", *options, old, new))
    gaining = set()
    for state in entries:
        names = [next(entries) for _ in range(2 if state[0] == "R" else 1)]
        patch = git("--literal-pathspecs", "diff-tree", "-U0", *options, old, new, "--", *names)
        if any(re.search(pattern, line[1:]) for line in patch.split("\n") if line[:1] == "+"):
            gaining.add(names[-1])
    return gaining


def _merged_submodule(folder: Path, ours: str, theirs: str) -> str | None:
    """Merge two commits of a submodule, and return the merge commit, or None if that fails.

    Git does this by itself only if one of the commits contains the other.
    """
    if not (folder / ".git").exists():
        return None
    repo = Repository.containing(folder)
    if None in repo.git.objects(ours, theirs):
        return None
    tree, conflicts = merge_trees(repo, ours, theirs)
    if conflicts:
        return None
    ref = f"refs/cowo/merged/{ours:.16}-{theirs:.16}"  # The ref keeps git from pruning it.
    if not (commit := repo.git.find(ref)):
        commit = repo.commit(tree, [ours, theirs], f"Merge {theirs:.12}")
        repo.git("update-ref", ref, commit)
    return commit
