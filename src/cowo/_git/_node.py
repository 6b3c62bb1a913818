"""This module links the npm packages of the user's checkout into a worktree.

Workspace packages, whose source is in the repository, link to the worktree's own code instead.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from cowo._errors import GitError

_OWN_LINKS = (".bin", "@")
"""Folders with these prefixes hold links to packages, so their entries are linked one by one."""
_CACHES = (".cache", ".tmp", ".vite")
"""Tools write to these folders. They are not linked, as a sandbox cannot write through a link."""
_INSTALLS = {"pnpm-lock.yaml": "pnpm install", "yarn.lock": "yarn install"}


def mirror_packages(checkout: Path, worktree: Path, names: list[str]) -> None:
    """Fill each `node_modules` folder in `names` with links to the checkout's packages."""
    workspace: set[str] = set()
    installed: list[Path] = []
    for name in names:
        for entry in _entries(checkout / name):
            link = worktree / entry.relative_to(checkout)
            link.parent.mkdir(parents=True, exist_ok=True)
            target = entry.resolve()
            if entry.is_symlink() and _is_source(target, checkout):
                target = worktree / target.relative_to(checkout)
                workspace.add(str(entry.relative_to(checkout / name)))
            elif entry.parent.name != ".bin":
                installed.append(target)
            if not os.path.lexists(link):
                link.symlink_to(target)
    for package in installed if workspace else ():
        # Node looks for a package's dependencies beside its real folder, which is in the checkout.
        if needed := workspace & _dependencies(package):
            locks = (install for lock, install in _INSTALLS.items() if (checkout / lock).exists())
            raise GitError(
                f"The installed package {package.name} uses {min(needed)} from your checkout, so "
                "tests in a worktree would not see an agent's changes to it. Give each worktree "
                f'its own packages: worktree=cowo.Worktree(setup="{next(locks, "npm ci")}").'
            )


def _entries(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name.startswith(_OWN_LINKS) and entry.is_dir():
            yield from entry.iterdir()
        elif not entry.name.startswith(_CACHES):
            yield entry


def _is_source(path: Path, checkout: Path) -> bool:
    return path.is_relative_to(checkout) and "node_modules" not in path.relative_to(checkout).parts


def _dependencies(package: Path) -> set[str]:
    try:
        manifest = json.loads((package / "package.json").read_bytes())
        names = {*manifest.get("dependencies", ()), *manifest.get("peerDependencies", ())}
    except (OSError, ValueError, TypeError, AttributeError):
        return set()
    return {name for name in names if not (package / "node_modules" / name).exists()}
