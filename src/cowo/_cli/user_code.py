"""Importing a user's Python file, and finding the tools in it."""

import importlib.util
import inspect
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from cowo._cli.output import stdout_to_stderr
from cowo._errors import InvalidArgument


def require_file(file: Path) -> Path:
    if not file.is_file():
        raise InvalidArgument(f"{str(file)!r} is not a file")
    return file.absolute()


def import_file(file: Path, name: str) -> ModuleType:
    """Import a Python file as the module `name`.

    Journals store the file's classes under that name, so it must be the same in every release.
    """
    loader = SourceFileLoader(name, os.fspath(require_file(file)))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    sys.path.insert(0, os.fspath(file.resolve().parent))
    with stdout_to_stderr():
        loader.exec_module(module)
    return module


def tools_in(module: ModuleType, shown_as: str, *, procedures: bool) -> list[Any]:
    """Return the objects that `__all__` names, or else the module's own public functions."""

    def is_tool(value: Any) -> bool:
        if inspect.isfunction(inspect.unwrap(value)):
            return bool(value.__module__ == module.__name__)
        return procedures and not inspect.isclass(value) and hasattr(value, "as_tool")

    public = [name for name, value in vars(module).items() if name[0] != "_" and is_tool(value)]
    if not (names := getattr(module, "__all__", public)):
        raise InvalidArgument(f"--tools: {shown_as!r} defines no public function")
    if not isinstance(names, list | tuple):
        raise InvalidArgument(f"--tools: __all__ in {shown_as!r} must be a list of names")
    for name in names:
        if not (isinstance(name, str) and hasattr(module, name)):
            raise InvalidArgument(
                f"--tools: {name!r} is in __all__, but not defined in {shown_as!r}"
            )
    return list({id(tool): tool for tool in (getattr(module, name) for name in names)}.values())
