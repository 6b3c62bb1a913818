"""Finding where the branch under review began, and the commits that it has made since."""

from dataclasses import dataclass

from cowo._errors import InvalidArgument
from cowo._git._command import Git
from cowo._git._version import FOR_MERGES, require_git

_HINT = "Fetch the whole history: `git fetch --unshallow`, or in CI, fetch-depth: 0"


@dataclass(frozen=True)
class Commit:
    message: str
    files: set[str]


@dataclass(frozen=True)
class ReviewedBranch:
    """The commits that HEAD has and the branch that it will be merged into lacks."""

    base: str
    """The id of the commit, or the tree, that the change is measured from."""
    head: str
    commits: list[Commit]
    """The branch's commits, oldest first, without merges."""


def branch_since(git: Git, since: str) -> ReviewedBranch:
    if not (target := git.find(since)):
        raise InvalidArgument(f"--since: git knows no commit {since!r} here. {_HINT}")
    if not (head := git.find("HEAD")):
        raise InvalidArgument("--since: the current branch has no commit yet")
    bases = git.run("merge-base", "--all", target, head, ok=(0, 1)).stdout.decode().split()
    if not bases:
        raise InvalidArgument(f"--since: {since!r} and HEAD have no commit in common. {_HINT}")
    if _is_cut_short(git, f"{target}...{head}"):
        raise InvalidArgument(f"--since: this shallow clone lacks part of the branch. {_HINT}")
    return ReviewedBranch(_single_base(git, bases), head, _commits(git, f"{target}..{head}"))


def _is_cut_short(git: Git, commits: str) -> bool:
    """Return True if a shallow clone hides the parents of any of `commits`.

    The true merge base could then be among the hidden commits.
    """
    boundary = git.cwd / git("rev-parse", "--git-path", "shallow")
    if not boundary.exists():
        return False
    return not set(boundary.read_text().split()).isdisjoint(git("rev-list", commits).split())


def _single_base(git: Git, bases: list[str]) -> str:
    """Return one commit or tree to compare against.

    Branches that have merged each other have two merge bases. Those are merged, as git does.
    """
    if len(bases) == 1:
        return bases[0]
    if len(bases) > 2:
        raise InvalidArgument("--since: that branch and HEAD have several bases. Merge it in first")
    require_git("Merging", FOR_MERGES)
    merged = git.run("merge-tree", "--write-tree", "--no-messages", *sorted(bases), ok=(0, 1))
    return merged.stdout.decode().split()[0]


def _commits(git: Git, commits: str) -> list[Commit]:
    ids = git.run("rev-list", "--no-merges", "--topo-order", "--reverse", commits).stdout
    # A slash marks each message, since no path starts with one.
    shape = "--format=%x00/%B", "--encoding=UTF-8", "--name-only", "--no-renames"
    listing = git.run("diff-tree", "--stdin", "--always", "--root", "-r", "-z", *shape, stdin=ids)
    found: list[Commit] = []
    for field in filter(None, listing.stdout.decode(errors="replace").split("\0")):
        if field.startswith("/"):
            found.append(Commit(field[1:].strip(), set()))
        else:
            found[-1].files.add(field.removeprefix("\n"))
    return found
