"""Detect a check function that tested the wrong code because it imported it into this process.

An agent's changes are in its git worktree. A process holds only one copy of each module, so a check
that imports the project sees the user's checkout, or another agent's worktree.
"""

import inspect
import sys
import types
from collections.abc import Set
from pathlib import Path
from typing import Any

from cowo._agents.worktrees.mentions import mentioned_by
from cowo._errors import InvalidArgument
from cowo._git._command import Git

_ADVICE = (
    'Test it in a process of its own, such as with check=cowo.command("pytest"), '
    "or with subprocess.run(..., cwd=folder) in the function."
)


def require_worktrees_code(check: Any, imported: Set[str], checkout: Path, worktree: Path) -> None:
    """Raise `InvalidArgument` if the check's imports could hide the worktree's code.

    `imported` names the modules that were loaded while checks ran. This function reads the disk.
    """
    # The main script and the check's own module are meant to come from the user's checkout.
    judges = {"__main__", _module_of(getattr(check, "func", check))}
    used = _files({*imported, *map(_module_of, mentioned_by(check))} - judges)
    if shared := _below(worktree.parent, used):
        raise InvalidArgument(
            f"the check imports {min(shared)} from a worktree into this process, where later "
            f"checks would get that version again. {_ADVICE}"
        )
    if not (own := _below(checkout, used)):
        return
    tracked = set(map(Path, Git(checkout).entries("ls-files", "-z")))
    if not (names := [name for name, path in own.items() if path in tracked]):
        return
    # The check's modules may have imported any other module of the project, so compare them all.
    for path in _below(checkout, _files(set(sys.modules) - judges)).values():
        if path in tracked and not _is_same(checkout / path, worktree / path):
            raise InvalidArgument(
                f"the check uses {min(names)} as this process imported it, from your checkout, "
                f"so it cannot see the worktree's {path}. {_ADVICE}"
            )


def _module_of(value: Any) -> str:
    if issubclass(type(value), types.ModuleType):
        return str(inspect.getattr_static(value, "__name__", ""))
    if type(value) is types.MethodType:
        value = value.__func__
    is_defined = type(value) is types.FunctionType or issubclass(type(value), type)
    return str((value if is_defined else type(value)).__module__)


def _files(modules: Set[str]) -> dict[str, Path]:
    """Return the file of each of these modules that is loaded and is not an installed package."""
    files = {
        name: inspect.getattr_static(sys.modules.get(name), "__file__", None) for name in modules
    }
    return {
        name: Path(file).resolve()
        for name, file in files.items()
        if type(file) is str and "site-packages" not in file
    }


def _below(top: Path, files: dict[str, Path]) -> dict[str, Path]:
    return {name: file.relative_to(top) for name, file in files.items() if file.is_relative_to(top)}


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and first.read_bytes() == second.read_bytes()
