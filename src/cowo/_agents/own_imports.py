"""Refusing the verdict of a function that tested the wrong code, by importing it into this process.

A process has one copy of each module, so it cannot have each worktree's.
"""

import inspect
import sys
import types
from collections.abc import Set
from pathlib import Path
from typing import Any

from cowo._agents.mentions import mentioned_by
from cowo._errors import InvalidArgument
from cowo._git._command import Git

_ADVICE = (
    'Test it in a process of its own, such as with check=cowo.command("pytest"), '
    "or with subprocess.run(..., cwd=folder) in the function."
)


def require_worktrees_code(check: Any, imported: Set[str], checkout: Path, worktree: Path) -> None:
    """`imported` names the modules that were loaded while checks ran. Reads the disk."""
    # The program that judges is rightly the user's own version.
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
    # Any module of the project may have been imported through those.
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
    """Of those that are loaded, and are not installed packages."""
    files = {it: inspect.getattr_static(sys.modules.get(it), "__file__", None) for it in modules}
    return {
        name: Path(file).resolve()
        for name, file in files.items()
        if type(file) is str and "site-packages" not in file
    }


def _below(top: Path, files: dict[str, Path]) -> dict[str, Path]:
    return {name: it.relative_to(top) for name, it in files.items() if it.is_relative_to(top)}


def _is_same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and first.read_bytes() == second.read_bytes()
