"""Writing the artifacts of a solved plan to files, for the `--artifacts` option."""

import itertools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from cowo._errors import InvalidArgument
from cowo._masking import masked
from cowo._planner.solution import Artifact
from cowo._text import encodable


def require_writable_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InvalidArgument(f"cannot write files in {str(folder)!r}")


def write_artifacts(artifacts: Mapping[str, Artifact], folder: Path) -> list[Path]:
    """Write each artifact to NAME.md if it is text, or else to NAME.json, and return the paths."""
    folder.mkdir(parents=True, exist_ok=True)
    written: list[Path] = []
    for name, artifact in artifacts.items():
        body = artifact.body
        suffix = ".md"
        if not isinstance(body, str):
            body = json.dumps(body, indent=2, ensure_ascii=False)
            suffix = ".json"
        content = encodable(masked(body).removesuffix("\n") + "\n").encode()
        stem = re.sub(r"[^\w-]+", "_", name.removesuffix(suffix)).strip("_-")[:60] or "artifact"
        written.append(_free_path(folder, stem, suffix, content, written))
        written[-1].write_bytes(content)
    return written


def _free_path(folder: Path, stem: str, suffix: str, content: bytes, taken: list[Path]) -> Path:
    """Return a path that is unused, or that already holds `content`.

    A model chose the name, so it must not overwrite one of the user's files.
    """

    def is_free(path: Path) -> bool:
        is_the_same = path not in taken and path.is_file() and path.read_bytes() == content
        return is_the_same or not os.path.lexists(path)

    numbered = (folder / f"{stem}-{number}{suffix}" for number in itertools.count(2))
    return next(filter(is_free, itertools.chain([folder / f"{stem}{suffix}"], numbered)))
