"""This module prepares a fresh worktree to behave like the user's checkout.

It copies or links ignored files, provides Python and npm packages, and runs set-up commands. The
*recipe* is the user's `Worktree` settings, and `top` is always the worktree's root folder.
"""

import glob
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cowo._concurrency.shortages import patiently
from cowo._errors import GitError
from cowo._folders import is_real_folder, remove
from cowo._git import _node as node, _python as python
from cowo._git._command import inherited_environment
from cowo._git._files import is_inside, signatures
from cowo._git._recipe import Worktree
from cowo._git._repository import Repository
from cowo._text import printable

_INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")
_SETUP_ENV = {
    # Hard links would let one agent's edit reach a package cache, and so every other worktree.
    "UV_LINK_MODE": "copy",
    "npm_config_package_import_method": "clone-or-copy",
    # Otherwise `pip install -e .` would point a shared Python at one worktree.
    "PIP_REQUIRE_VIRTUALENV": "1",
}
_OUTPUT_SHOWN = 4000
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Preparation:
    """A recipe applied to one folder of one repository.

    Worktrees with equal preparations are interchangeable.
    """

    repo: Repository
    subfolder: str
    recipe: Worktree
    commit: str | None
    """The commit that the set-up runs on, if there is a set-up."""

    def apply(self, top: Path, state: Path, stop: threading.Event) -> dict[str, int]:
        """Prepare `top`, and return the ctime of each file that was copied from the checkout."""
        root = self.repo.root
        recipe = self.recipe
        options = "--others", "--ignored", "--exclude-standard", "--directory"
        ignored = [
            entry.removesuffix("/") for entry in self.repo.git.entries("ls-files", "-z", *options)
        ]
        ignored = [name for name in ignored if is_real_folder((top / name).parent)]
        copied = self._required("copy", recipe.copy)
        linked = self._required("link", recipe.link)
        ignored = [
            name for name in ignored if not any(map(Path(name).is_relative_to, copied + linked))
        ]

        copied += [name for name in ignored if Path(name).name in _INSTRUCTIONS]
        copied += self._adopt_virtualenvs(top, state, ignored)
        candidates = linked if recipe.setup else linked + ignored
        packages = [name for name in candidates if _is_node_modules(root / name)]
        if not recipe.setup and any(Path(name).name == ".pnp.cjs" for name in ignored):
            raise GitError(
                "Yarn's Plug'n'Play install works only in the checkout, so no test could run in a "
                'worktree. Give each its own: worktree=cowo.Worktree(setup="yarn install").'
            )
        node.mirror_packages(root, top, packages)
        for name in linked:
            if name not in packages:
                _link(root / name, _destination(top, name))
        for name in copied:
            _copy(root / name, _destination(top, name))

        (top / self.subfolder).mkdir(parents=True, exist_ok=True)  # Git has no empty folders.
        for line in recipe.setup:
            env = inherited_environment() | _SETUP_ENV | self.environment(top, state)
            env.pop("UV_PROJECT_ENVIRONMENT", None)
            _run_setup(line, top / self.subfolder, env, recipe.timeout, stop)
        return {path: ctime for name in copied for path, ctime in signatures(root, name) if ctime}

    def brought(self) -> Callable[[str, bool], bool]:
        """Return a function that tells whether `copy` or `link` brings a path into a worktree.

        The function takes a path in the checkout, and whether git tracks that path.
        """
        copied = {name for pattern in self.recipe.copy for name in self._matches(pattern)}
        either = copied | {name for pattern in self.recipe.link for name in self._matches(pattern)}

        def is_brought(path: str, is_tracked: bool) -> bool:
            around = map(str, (Path(path), *Path(path).parents))
            return not (copied if is_tracked else either).isdisjoint(around)

        return is_brought

    def copied_content(self) -> dict[str, str]:
        """Return a hash of each file that the recipe's `copy` names."""
        root = self.repo.root
        hashes = {}
        for name in (name for pattern in self.recipe.copy for name in self._matches(pattern)):
            for file in (root / name, *(root / name).rglob("*")):
                if file.is_file():
                    with file.open("rb") as content:
                        hashed = hashlib.file_digest(content, "sha256").hexdigest()
                    hashes[str(file.relative_to(root))] = hashed
        return hashes

    def environment(self, top: Path, state: Path) -> dict[str, str]:
        """Return the variables that make a command use the worktree's code and programs."""
        paths = {name: list(self._moved_entries(name, top)) for name in _SEARCH_PATHS}
        paths["PYTHONPATH"].insert(0, str(python.STARTUP))
        env = {"COWO_WORKTREE": str(top)}
        own = python.virtualenv_in(top / self.subfolder, top) if self.recipe.setup else None
        if not own and (state / "venv").exists():
            own = state / "venv"
        if own:
            paths["PATH"].insert(0, str(own / "bin"))
            env["VIRTUAL_ENV"] = str(own)
        values = {name: os.pathsep.join(dict.fromkeys(entries)) for name, entries in paths.items()}
        return env | {
            name: value for name, value in values.items() if value != os.environ.get(name, "")
        }

    def _moved_entries(self, variable: str, top: Path) -> Iterator[str]:
        for entry in os.environ[variable].split(os.pathsep) if os.environ.get(variable) else ():
            if Path(entry).is_relative_to(self.repo.root):
                moved = top / Path(entry).relative_to(self.repo.root)
                entry = str(moved) if moved.exists() else entry
            yield entry

    def _matches(self, pattern: str) -> list[str]:
        """Return the paths that match a glob pattern, relative to the top of the repository."""
        cwd = self.repo.root / self.subfolder
        found = [pattern]
        if not (cwd / pattern).exists():
            found = glob.glob(pattern, root_dir=cwd, recursive=True, include_hidden=True)  # noqa: PTH207
        names = (os.path.normpath(Path(self.subfolder, name)) for name in sorted(found))
        return [name for name in names if ".git" not in name.split("/")]

    def _required(self, option: str, patterns: tuple[str, ...]) -> list[str]:
        names = []
        for pattern in patterns:
            if not (found := self._matches(pattern)):
                cwd = self.repo.root / self.subfolder
                raise GitError(f"Worktree({option}=...): there is no {pattern!r} in {cwd}.")
            if any(name.split("/")[0] in (".", "..") for name in found):
                raise GitError(f"Worktree({option}=...): {pattern!r} is not inside the checkout.")
            names += found
        return names

    def _adopt_virtualenvs(self, top: Path, state: Path, ignored: list[str]) -> list[str]:
        """Make stand-ins for the user's virtualenvs that import the project from the worktree.

        Return the git-ignored Python modules that must be copied for the project to be importable.
        """
        root = self.repo.root
        installs: list[Path] = []
        if active := python.active_virtualenv():
            installs += python.editable_installs(active, root)
            if installs or self.recipe.setup:
                python.make_stand_in(active, state / "venv")
        if self.recipe.setup:
            return []
        # The project's virtualenv may not be the active one. Commands then call it by its path.
        own = python.virtualenv_in(root / self.subfolder, root)
        name = str(own.relative_to(root)) if own else None
        if own and name in ignored and (found := python.editable_installs(own, root)):
            installs += found
            python.make_stand_in(own, state / "project-venv")
            (top / own.relative_to(root)).symlink_to(state / "project-venv")
        if not installs:
            return []
        modules = [name for name in ignored if (top / name).with_name("__init__.py").exists()]
        compiled = [name for name in modules if name.endswith(".so")]
        compiled += [file.name for file in installs if file.name.endswith("_editable_loader.py")]
        if compiled:
            line = "uv sync" if (root / "uv.lock").exists() else "python -m pip install -e ."
            raise GitError(
                f"Your editable install has code compiled in the checkout ({compiled[0]}), "
                "so tests in a worktree would not see an agent's changes to it. Build it in each "
                f'worktree: worktree=cowo.Worktree(setup="{line}").'
            )
        return [name for name in modules if name.endswith(".py")]


def _is_node_modules(path: Path) -> bool:
    return path.name == "node_modules" and path.is_dir()


def _destination(top: Path, name: str) -> Path:
    if not is_inside(path := top / name, top):
        raise GitError(f"Cannot put {name} in the worktree: a link leads out of it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _link(source: Path, link: Path) -> None:
    """Link to `source`. In a partly tracked folder, link only the entries that are missing."""
    if is_real_folder(link) and source.is_dir():
        for entry in source.iterdir():
            _link(entry, link / entry.name)
    elif not os.path.lexists(link):
        link.symlink_to(source)


def _copy(source: Path, copy: Path, *, follow: bool = True) -> None:
    if not source.is_dir() or (source.is_symlink() and not follow):
        remove(copy)
        shutil.copy2(source, copy, follow_symlinks=follow)
        return
    if not is_real_folder(copy):
        remove(copy)
        copy.mkdir()
    for entry in source.iterdir():
        _copy(entry, copy / entry.name, follow=False)


def _run_setup(
    line: str, cwd: Path, env: dict[str, str], timeout: float, stop: threading.Event
) -> None:
    deadline = time.monotonic() + timeout
    with (
        tempfile.TemporaryFile() as log,
        patiently(
            lambda: subprocess.Popen(
                line,
                shell=True,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        ) as process,
    ):
        while process.poll() is None and not stop.is_set() and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        if process.returncode == 0:
            return
        outcome = f"exited with {process.returncode}"
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            outcome = "was stopped" if stop.is_set() else f"took over {timeout:g} s"
        log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_SHOWN))
        output = printable(log.read().decode(errors="replace").strip())
    raise GitError(f"The worktree's set-up, `{line}`, {outcome}.\n{output}".strip())
