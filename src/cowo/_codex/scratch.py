"""The temporary folders of agents that have `scratch=True`.

They lie in COWO_HOME, which is hidden from agents, so each agent sees only its own.
"""

import contextlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from cowo._backend import ThreadSpec
from cowo._concurrency.sync_calls import in_thread, tidy_up
from cowo._errors import CodexUnavailable
from cowo._folders import remove


class ScratchFolders:
    """The scratch folders of one server, each named by the conversation that owns it."""

    def __init__(self, parent: Path | None) -> None:
        self._parent = parent
        self._by_owner: dict[object, Path] = {}

    async def folder_for(self, owner: object, spec: ThreadSpec) -> Path | None:
        """Make the owner's folder if it has none yet. None if `spec` does not ask for one."""
        if not spec.scratch:
            return None
        if owner not in self._by_owner:
            self._by_owner[owner] = await in_thread(self._make)
        return self._by_owner[owner]

    async def discard(self, owner: object) -> None:
        if folder := self._by_owner.pop(owner, None):
            await tidy_up(remove, folder)

    @contextlib.asynccontextmanager
    async def for_one_command(self, spec: ThreadSpec) -> AsyncIterator[Path | None]:
        owner = object()
        try:
            yield await self.folder_for(owner, spec)
        finally:
            await self.discard(owner)

    def _make(self) -> Path:
        if self._parent is None:
            raise CodexUnavailable("scratch=True needs a COWO_HOME that can be written to")
        try:
            return Path(tempfile.mkdtemp(dir=self._parent)).resolve()
        except OSError as error:
            raise CodexUnavailable(f"cannot write in {self._parent}: {error.strerror}") from None
