"""This module defines `Worktree`, the user's settings (or *recipe*) for preparing a worktree."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cowo._checks import seconds
from cowo._errors import InvalidArgument
from cowo._public import public
from cowo._text import require_text

StrPath = str | os.PathLike[str]


@public
@dataclass(frozen=True, init=False)
class Worktree:
    """A worktree that is ready to work in. Pass it as `worktree=`, in place of `True`.

    Nothing that it adds becomes part of the agent's change. Paths are relative to the agent's
    `cwd` in your checkout, and may be glob patterns.

    Args:
        setup: Shell commands to run in it first, such as "uv sync". They are not sandboxed, and
            so run on your own commit, before any agent's changes are put in place.
        copy: Files or folders to copy from your checkout, such as ".env".
        link: Folders to link to, such as a large data set. A sandbox can only read them.
        timeout: Seconds that each `setup` command may take.
        start: A branch, tag or commit to start from, in place of your HEAD.
    """

    setup: tuple[str, ...]
    copy: tuple[str, ...]
    link: tuple[str, ...]
    timeout: float
    # `start` is not compared, because it does not change how a worktree is prepared.
    start: str | None = field(compare=False, repr=False)

    def __init__(
        self,
        *,
        setup: str | Iterable[str] | None = None,
        copy: StrPath | Iterable[StrPath] | None = None,
        link: StrPath | Iterable[StrPath] | None = None,
        timeout: float = 1800,
        start: str | None = None,
    ) -> None:
        vars(self).update(
            setup=_texts("setup", setup),
            copy=_relative_paths("copy", copy),
            link=_relative_paths("link", link),
            timeout=seconds("timeout", timeout),
            start=None if start is None else require_text("start", start),
        )


def combined(recipes: Iterable[Worktree]) -> Worktree:
    """Return a recipe with the commands and paths of all `recipes`, and the longest timeout."""
    distinct = list(dict.fromkeys(recipes))
    if len(distinct) < 2:
        return distinct[0] if distinct else Worktree()
    return Worktree(
        setup=list(dict.fromkeys(line for recipe in distinct for line in recipe.setup)),
        copy=list(dict.fromkeys(path for recipe in distinct for path in recipe.copy)),
        link=list(dict.fromkeys(path for recipe in distinct for path in recipe.link)),
        timeout=max(recipe.timeout for recipe in distinct),
    )


def seen_from_elsewhere(recipe: Worktree, way: str) -> Worktree:
    """Rewrite a recipe for another folder. `way` is the path from there to the recipe's folder."""
    if way == ".":
        return recipe
    return Worktree(
        setup=[f"cd ./{shlex.quote(way)} || exit; {line}" for line in recipe.setup],
        copy=[f"{way}/{path}" for path in recipe.copy],
        link=[f"{way}/{path}" for path in recipe.link],
        timeout=recipe.timeout,
    )


def _texts(name: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items = (
        os.fspath(item) if isinstance(item, os.PathLike) else item
        for item in (value if is_list else [value])
    )
    texts = tuple(require_text(name, item) for item in items)
    if any("\0" in text for text in texts):
        raise InvalidArgument(f"{name} has a NUL character")
    return texts


def _relative_paths(name: str, value: Any) -> tuple[str, ...]:
    paths = tuple(map(os.path.normpath, _texts(name, value)))
    for path in paths:
        if path.startswith(("/", "~/")) or path == "." or ".git" in path.split("/"):
            raise InvalidArgument(
                f"{name} takes paths inside your checkout, relative to the agent's cwd; "
                f"not {path!r}"
            )
    return paths
