"""Checking and applying a run's options `cache`, `outdated` and `redo`."""

import contextlib
import dataclasses
import difflib
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict, get_args

from cowo._checks import one_of
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._events import TaskAdded, encoding
from cowo._journal.journal import Journal
from cowo._reuse.decision import OnOutdated
from cowo._reuse.run_reuse import SCRIPT
from cowo._runtime.run import Run


class ReuseOptions(TypedDict, total=False):
    cache: str | os.PathLike[str] | None
    outdated: OnOutdated | None
    redo: str | Iterable[str] | None


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the options, and return those that are set, in their normal form."""
    if unknown := sorted(options.keys() - ReuseOptions.__annotations__.keys()):
        raise TypeError(f"a run has no option {unknown[0]!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if "cache" in given:
        if not isinstance(cache := given["cache"], str | os.PathLike) or not os.fspath(cache):
            raise InvalidArgument(f"cache must be the path of a folder, not {cache!r}")
        given["cache"] = Path(cache).expanduser().absolute()
    if "outdated" in given:
        one_of(*get_args(OnOutdated))("outdated", given["outdated"])
    if "redo" in given:
        redo = given["redo"]
        is_several = isinstance(redo, Iterable) and not isinstance(redo, str)
        given["redo"] = tuple(redo) if is_several else (redo,)
        if not all(isinstance(name, str) for name in given["redo"]):
            raise InvalidArgument(f"redo takes a task's name, or a list of names, not {redo!r}")
    return given


@contextlib.asynccontextmanager
async def reusing(run: Run, given: dict[str, Any]) -> AsyncIterator[None]:
    """Apply the checked options in `given` to the work in the block."""
    choices = dataclasses.replace(run.reuse.choices, **given)
    if given.get("redo"):
        if not run.resumed:
            raise InvalidArgument(f"redo needs the run_id of an earlier run, and {run.id!r} is new")
        await run.journal.call(require_tasks, run.id, given["redo"])
    if choices.cache:
        await in_thread(run.reuse.open_cache, choices.cache)
    with run.reuse.choosing(choices):
        yield
    if run.command and not run.tasks.live:
        # Under `cowo run`, the script's own code goes on in the same run, so track what it writes.
        run.reuse.watcher.begin_code(SCRIPT)


def require_tasks(journal: Journal, run_id: str, names: Iterable[str]) -> None:
    events = (event for _, batch in journal.events() for event in encoding.decode(run_id, batch))
    known = {event.name for event in events if isinstance(event, TaskAdded)}
    for name in names:
        if name not in known:
            close = ", ".join(map(repr, difflib.get_close_matches(name, known, cutoff=0.4)))
            hint = f"did you mean {close}?" if close else f"`cowo show {run_id}` lists them"
            raise InvalidArgument(f"redo: the run {run_id!r} has no task {name!r}; {hint}")
