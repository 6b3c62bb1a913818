"""Running git, outside the sandbox, on a folder that an agent wrote."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from cowo._git._command import Git

# Without these, large files would be committed whole and secrets in the clear.
_TRUSTED_FILTER = re.compile(r'("?/[^"\s]*/|"?)git-(lfs|crypt)"?( [\w%-]+)*')
_CONFIG = {"core.sparseCheckout": "false", "core.ignoreStat": "false"}

_CACHE_FOLDERS = {
    "__pycache__",
    "node_modules",
    ".hypothesis",
    ".mypy_cache",
    ".nox",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
}
_CACHE_FILES = (".pyc", ".pyo", ".DS_Store", ".eslintcache")


def guarded_git(folder: Path, git_dir: Path) -> Git:
    """Git that ignores the folder's `.git`, and any filter that might run a script in it."""
    git = Git(folder, env={"GIT_DIR": str(git_dir), "GIT_WORK_TREE": str(folder)})
    config = dict(_CONFIG)
    for entry in git.entries("config", "--list", "-z"):
        key, _, command = entry.partition("\n")
        driver = re.fullmatch(r"(filter\..*)\.(clean|smudge|process)", key)
        if driver and not _TRUSTED_FILTER.fullmatch(command):
            config |= {key: "", f"{driver[1]}.required": "false"}
    return replace(git, config=config)


def relink(folder: Path, git_dir: Path) -> None:
    """Put back the `.git` file, so that git is safe for whoever visits the folder next."""
    link = folder / ".git"
    if not is_real_folder(link):
        link.unlink(missing_ok=True)
        with link.open("xb") as file:
            file.write(b"gitdir: " + bytes(git_dir) + b"\n")


def has_untracked_work(git: Git) -> bool:
    """Whether there is anything that git does not track, other than caches."""
    # "H" leaves out files marked assume-unchanged, whose edits git would miss.
    tracked = {entry[2:] for entry in git.entries("ls-files", "-z", "-v") if entry[0] == "H"}
    tracked.add(".git")
    pending = [git.cwd]
    while pending:
        for path in pending.pop().iterdir():
            if not is_real_folder(path):
                if str(path.relative_to(git.cwd)) not in tracked and not _is_cache_file(path):
                    return True
            elif os.path.lexists(path / ".git") or path.name == ".git":
                return True
            elif path.name not in _CACHE_FOLDERS and not (path / "CACHEDIR.TAG").is_file():
                pending.append(path)
    return False


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def remove_folder(folder: Path) -> None:
    """Remove a folder if it is there, read-only parts too."""
    if not is_real_folder(folder):
        return
    try:
        shutil.rmtree(folder)
    except PermissionError:
        for parent, children, _ in os.walk(folder):
            for child in filter(is_real_folder, (Path(parent, name) for name in children)):
                child.chmod(0o700)
        shutil.rmtree(folder)


def _is_cache_file(path: Path) -> bool:
    return path.name.endswith(_CACHE_FILES)
