"""Guiding codex's search for AGENTS.md, which under a profile with a denial runs in sandboxes."""

import contextlib
import os
from pathlib import Path

from cowo._backend import Json


def file_names(config: Json) -> tuple[str, ...]:
    return "AGENTS.md", "AGENTS.override.md", *config.get("project_doc_fallback_filenames", ())


def settings(cwd: Path, config: Json) -> Json:
    """Looks at the disk."""
    markers = config.get("project_root_markers", [".git"])
    folders = [cwd, *cwd.parents]
    root = next((each for each in folders if any(_marks(each / name) for name in markers)), cwd)
    names = file_names(config)
    searched = folders[: folders.index(root) + 1]
    if not any(os.path.lexists(folder / name) for folder in searched for name in names):
        return {"project_doc_max_bytes": 0}  # No search, and so no sandbox to start.
    if root == cwd:
        return {}
    # The sandbox shows an empty .git in a writable cwd, at which the search would stop. This
    # marker climbs to "/" and back down, so it exists from no folder deeper than the root.
    climb = [".."] * len(root.parents)
    return {"project_root_markers": [str(Path(*climb, *root.parts[1:]))]}


def _marks(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return (path / "HEAD").exists() if path.name == ".git" and path.is_dir() else path.exists()
    return False
