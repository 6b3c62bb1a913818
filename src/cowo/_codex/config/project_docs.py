"""Getting a project's AGENTS.md files to the model.

Under a permission profile that hides any path, codex starts three or more sandboxes in each new
thread to read these files, which costs more CPU than all else in a short turn. So cowo reads the
files by codex's rules and sends them ahead of the prompt. Wherever the effect could differ from
that of codex's own reading, codex is left to read them.
"""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cowo._backend import Json, TurnRequest
from cowo._backend.sizes import size_of
from cowo._text import MAX_PROMPT_CHARS

NO_SEARCH: Json = {"project_doc_max_bytes": 0}

# This sentence goes before the heading that codex gives AGENTS.md. Codex would take a message that
# began with that heading for its own context, and drop it, prompt and all, when it compacts the
# history.
_OPENING = "First come the project's instructions, and then the task.\n\n"
_DEFAULT_MAX_BYTES = 32 * 1024
# Compaction keeps about the last 80 kB of prompts, so the instructions must recur within those.
_REPEAT_AFTER_BYTES = 32_000
_SKILL_MENTION = re.compile(r"\$[a-z]")


class ProjectDocs(NamedTuple):
    settings: Json
    """The settings under which codex finds the files by itself."""
    text: str = ""
    """The text that cowo can send in place of that search, or "" if codex must read the files."""


def file_names(config: Json) -> tuple[str, ...]:
    return "AGENTS.md", "AGENTS.override.md", *config.get("project_doc_fallback_filenames", ())


def find(cwd: Path, config: Json, can_read: Callable[[Path], bool]) -> ProjectDocs:
    """Find and read the AGENTS.md files that apply in `cwd`. This function blocks.

    `can_read` says whether the agent's sandbox is sure to allow a path.
    """
    markers = config.get("project_root_markers", [".git"])
    folders = [cwd, *cwd.parents]
    root = next((path for path in folders if any(_marks(path / name) for name in markers)), cwd)
    names = "AGENTS.override.md", *file_names(config)
    files = [
        file
        for folder in reversed(folders[: folders.index(root) + 1])
        if (file := next(filter(os.path.lexists, (folder / name for name in names)), None))
    ]
    if not files:
        return ProjectDocs(NO_SEARCH)

    settings: Json = {}
    if root != cwd:
        # The sandbox shows an empty .git in a writable cwd, which codex would take for the
        # project's root. So codex is given another root marker: a relative path that climbs from
        # the real root to "/" and back down, and that therefore exists from no deeper folder.
        climb = [".."] * len(root.parents)
        settings = {"project_root_markers": [str(Path(*climb, *root.parts[1:]))]}
    try:
        body = _read(files, config.get("project_doc_max_bytes", _DEFAULT_MAX_BYTES), can_read)
    except (OSError, RuntimeError):  # A loop of symbolic links raises RuntimeError.
        return ProjectDocs(settings)
    if not body:
        return ProjectDocs(NO_SEARCH)
    if _matters_who_reads(body, config):
        return ProjectDocs(settings)
    heading = f"# AGENTS.md instructions for {cwd}"
    return ProjectDocs(
        settings, f"{_OPENING}{heading}\n\n<INSTRUCTIONS>\n{body}\n</INSTRUCTIONS>\n\n"
    )


def is_due(text: str, request: TurnRequest) -> bool:
    """Return True if `text` must be sent with this turn's prompt.

    It goes with the first prompt, and again before compaction could drop the last copy.
    """
    if not text or request.prompt is None or len(text + request.prompt) > MAX_PROMPT_CHARS:
        return False
    before = size_of([item for item in request.history if item.get("role") == "user"])
    after = before + size_of(request.prompt)
    return not before or before // _REPEAT_AFTER_BYTES < after // _REPEAT_AFTER_BYTES


def left_out_of(parts: list[Json]) -> list[Json]:
    """Return a prompt's parts without AGENTS.md, which a new thread is given afresh."""
    has_them = len(parts) > 1 and parts[0].get("text", "").startswith(_OPENING)
    return parts[1:] if has_them else parts


def _matters_who_reads(body: str, config: Json) -> bool:
    """Return True if sending AGENTS.md in the prompt could differ from codex reading it.

    Codex loads the skills that a prompt mentions, shows prompts to the user's hooks, and treats
    untrusted projects differently.
    """
    has_prompt_hook = any(
        ":user_prompt_submit:" in key for key in config.get("hooks", {}).get("state", ())
    )
    distrusts_a_project = any(
        project.get("trust_level") == "untrusted" for project in config.get("projects", {}).values()
    )
    return has_prompt_hook or distrusts_a_project or bool(_SKILL_MENTION.search(body))


def _read(files: Sequence[Path], room: int, can_read: Callable[[Path], bool]) -> str:
    texts = []
    for file in files:
        real = file.resolve()
        # An administrator's denials are not in the profile, so `can_read` does not know them. To be
        # safe, a link is followed only to a file of the same name or to a Markdown file.
        if not can_read(real) or (real.name != file.name and real.suffix != ".md"):
            raise PermissionError(file)
        with open(real, "rb", opener=_open_without_links) as opened:
            data = opened.read(room) or b""
        if (text := data.decode(errors="replace")).strip():
            texts.append(text)
            room -= len(data)
    return "\n\n".join(texts)


def _open_without_links(path: str, flags: int) -> int:
    """Open `path` one component at a time, without following links.

    Another agent could swap any component for a link to a hidden file.
    """
    descriptor = os.open("/", flags)
    for name in Path(path).parts[1:]:
        parent = descriptor
        try:
            descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor


def _marks(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return (path / "HEAD").exists() if path.name == ".git" and path.is_dir() else path.exists()
    return False
