"""The temporary folders of agents that have `scratch=True`.

They lie in the system's temporary folder, and not in the hidden COWO_HOME, because pytest lists
every folder on the way to a test. The server's folder has a link to each, so that none is left
behind by a crash.
"""

import contextlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from cowo._backend import ThreadSpec
from cowo._codex.config.server_folder import SCRATCH_PREFIX
from cowo._concurrency.sync_calls import in_thread, tidy_up
from cowo._errors import CodexUnavailable
from cowo._folders import remove


class ScratchFolders:
    """The scratch folders of one server, each owned by a conversation or by a single command."""

    def __init__(self, server_folder: Path | None) -> None:
        self._server_folder = server_folder
        self._by_owner: dict[object, Path] = {}

    async def folder_for(self, owner: object, spec: ThreadSpec) -> Path | None:
        """Return the owner's folder, made on first use, or None if `spec` does not ask for one."""
        if not spec.scratch:
            return None
        if owner not in self._by_owner:
            with anyio.CancelScope(shield=True):  # A cancellation here would leak the folder.
                self._by_owner[owner] = await in_thread(self._make)
        return self._by_owner[owner]

    async def discard(self, owner: object) -> None:
        if folder := self._by_owner.pop(owner, None):
            await tidy_up(self._remove, folder)

    @contextlib.asynccontextmanager
    async def for_one_command(self, spec: ThreadSpec) -> AsyncIterator[Path | None]:
        owner = object()
        try:
            yield await self.folder_for(owner, spec)
        finally:
            await self.discard(owner)

    def _make(self) -> Path:
        try:
            folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX)).resolve()
            if self._server_folder:
                (self._server_folder / folder.name).symlink_to(folder)
        except OSError as error:
            raise CodexUnavailable(f"cannot make a folder for scratch=True: {error}") from None
        return folder

    def _remove(self, folder: Path) -> None:
        remove(folder)
        if self._server_folder:
            (self._server_folder / folder.name).unlink()
