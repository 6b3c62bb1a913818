"""This module makes Python in a worktree import from there, and not from the user's checkout.

An editable install names the checkout by its full path. Python runs this file as it starts, since
cowo puts its folder on PYTHONPATH. It does nothing outside a worktree. It runs in the project's own
Python, so it uses only the standard library, and the syntax of Python 3.6.
"""

# pathlib is slow to import.
# ruff: noqa: PTH100, PTH109, PTH110, PTH119, PTH120, PTH123

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


class WorktreeFinder:
    """An import finder that redirects modules found in the user's checkout to the worktree."""

    def __init__(self, checkout: str, worktree: str) -> None:
        self._checkout = checkout + os.sep
        self._worktree = worktree + os.sep

    def moved(self, path: str) -> str:
        for full in (os.path.abspath(path), os.path.realpath(path)):
            if full.startswith(self._worktree) or "site-packages" in full:
                break
            if (full + os.sep).startswith(self._checkout) and not self._is_installed(full):
                return os.path.normpath(self._worktree + full[len(self._checkout) :])
        return path

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (
            finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None:
            return None
        if not spec.has_location or not spec.origin:
            folders = list(spec.submodule_search_locations or ())
            if folders != list(map(self.moved, folders)):  # This is a namespace package.
                spec.submodule_search_locations = list(map(self.moved, folders))
            return spec
        origin = self.moved(spec.origin)
        if origin == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(
                f"No module named {name!r} in this worktree. If git ignores {spec.origin}, make it "
                "with cowo.Worktree(setup=...) or bring it with cowo.Worktree(copy=[...]).",
                name=name,
            )
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, origin)

    def _is_installed(self, path: str) -> bool:
        """Return True if `path` is in a Python or virtualenv that lies inside the checkout."""
        while path.startswith(self._checkout):
            if path in (sys.base_prefix, _HERE) or os.path.exists(path + "/pyvenv.cfg"):
                return True
            path = os.path.dirname(path)
        return False


def _worktree_around(path: str) -> "tuple[str, str] | None":
    """Return the checkout and the worktree if `path` is in a cowo worktree, or else None."""
    while path != os.path.dirname(path):
        try:
            with open(path + "/.git", "rb") as link:
                git_dir = os.fsdecode(link.read())[len("gitdir: ") : -1]
            with open(f"{git_dir}/../../cowo/{os.path.basename(path)}/checkout", "rb") as note:
                return os.fsdecode(note.read()), path
        except OSError:
            path = os.path.dirname(path)
    return None


def redirect_imports() -> None:
    if any(type(finder).__name__ == WorktreeFinder.__name__ for finder in sys.meta_path):
        return
    arguments = [arg for arg in getattr(sys, "argv", ()) if arg.startswith("/")]
    places = [os.environ.get("COWO_WORKTREE", "/"), os.getcwd(), *arguments]
    found = next(filter(None, map(_worktree_around, places)), None)
    if found:
        os.environ["COWO_WORKTREE"] = found[1]  # Child processes may start elsewhere.
        finder = WorktreeFinder(*found)
        sys.path[:] = [path for old in sys.path for path in dict.fromkeys([finder.moved(old), old])]
        sys.meta_path.insert(0, finder)


def _run_hidden_sitecustomize() -> None:
    """Run the environment's own `sitecustomize`, which this file shadows."""
    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != _HERE])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    redirect_imports()
    _run_hidden_sitecustomize()
