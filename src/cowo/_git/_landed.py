"""Agents' branches that are no longer needed, since another branch has their work."""

from pathlib import Path

from cowo._errors import GitError
from cowo._git._repository import Repository
from cowo._git._worktree import BASE_REFS


def landed_branches(cwd: Path, *, delete: bool = False) -> list[str]:
    """Those that a branch of the user's contains, and that no worktree has checked out."""
    try:
        repo = Repository.containing(cwd)
    except GitError:
        return []
    git = repo.git
    with repo.lock():
        agents = set(git("for-each-ref", "--format=%(refname:lstrip=3)", BASE_REFS).split())
        form = "--format=%(objectname) %(refname:lstrip=2) %(if)%(worktreepath)%(then)busy%(end)"
        rows = [line.split() for line in git("for-each-ref", form, "refs/heads").splitlines()]
        idle = {name: commit for commit, name, *busy in rows if name in agents and not busy}
        wanted = [
            *idle.values(),
            *(f"^{commit}" for commit, name, *_ in rows if name not in agents),
        ]
        unmerged = set(git("rev-list", "--stdin", stdin="\n".join(wanted).encode()).split())
        landed = [name for name, commit in idle.items() if commit not in unmerged]
        if delete:
            orders = (
                f"delete refs/heads/{it} {idle[it]}\ndelete {BASE_REFS}{it}\n" for it in landed
            )
            git("update-ref", "--stdin", stdin="".join(orders).encode())
    return landed
