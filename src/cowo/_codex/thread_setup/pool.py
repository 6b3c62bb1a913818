"""Starting, sharing and replacing app-servers. Usually just one is running."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

import anyio

from cowo._backend import Streams, ThreadSpec
from cowo._codex.app_server.server import Server
from cowo._codex.config import lean_home, providers
from cowo._codex.sandbox import environment
from cowo._codex.thread_setup.threads import Threads
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import CodexUnavailable
from cowo._secrets import is_secret

_RESTART_PAUSE_SECONDS = 5


class ServerPool:
    """The running servers, each represented by its `Threads`.

    A server reads its API keys as it starts. When a key changes, new turns get a new server, and
    the old server ends with its last turn. Agents with `lean=True` may get a second server, whose
    codex home has no AGENTS.md.
    """

    def __init__(self, env: Mapping[str, str], streams: Callable[[], Streams]) -> None:
        self.env = environment.Live(env)
        self._streams = streams
        self._current: dict[Path | None, Threads] = {}
        """The server that new turns get, by codex home. The key None stands for the user's home."""
        self._lean_home: tuple[Server, Path | None] | None = None
        self._users: Counter[Threads] = Counter()
        self._refused: set[Threads] = set()
        self._starting = anyio.Lock(fast_acquire=True)
        self._closed = False
        self._failed_start: tuple[float, CodexUnavailable] | None = None

    @property
    def running(self) -> list[Threads]:
        return list(dict.fromkeys([*self._current.values(), *self._users]))

    @contextlib.asynccontextmanager
    async def using(self, spec: ThreadSpec | None = None) -> AsyncIterator[Threads]:
        async with self._starting:
            threads = await self._connect(None, spec)
            if spec and spec.lean and (home := await self._home_for_lean(threads.server, spec)):
                threads = await self._connect(home, spec)
            self._users[threads] += 1
        try:
            yield threads
        finally:
            self._users[threads] -= 1
            await self._close_if_unused(threads)

    def note_refused_credential(self, threads: Threads) -> None:
        """Mark a server to be replaced, since the user may sign in before the next try."""
        self._refused.add(threads)

    async def aclose(self) -> None:
        self._closed = True
        async with self._starting:
            for threads in self.running:
                await threads.aclose()

    async def _connect(self, home: Path | None, spec: ThreadSpec | None) -> Threads:
        if self._closed:
            raise CodexUnavailable("cowo is shutting down")
        env = self.env.usable()
        old = self._current.get(home)
        if old and old.server.connection.alive:
            # A server whose credential was refused is replaced only when idle. Otherwise each of
            # many refused agents would start a server.
            refused = old in self._refused and not self._users[old]
            if not refused and not _has_other_keys(old.server, env, spec):
                return old
        new = Threads(await self._start(env, home))
        self._current[home] = new
        if old and not old.server.connection.alive:
            await new.delete_leftovers(old)
        if old:
            await self._close_if_unused(old)
        return new

    async def _start(self, env: Mapping[str, str], home: Path | None) -> Server:
        # A thousand queued agents must not each try a binary that has just failed.
        if self._failed_start and anyio.current_time() < self._failed_start[0]:
            raise self._failed_start[1].for_agent(None)
        try:
            return await Server.start(env, self._streams(), home)
        except CodexUnavailable as error:
            self._failed_start = anyio.current_time() + _RESTART_PAUSE_SECONDS, error
            raise

    async def _close_if_unused(self, threads: Threads) -> None:
        if not self._users[threads] and threads not in self._current.values():
            self._users.pop(threads, None)
            self._refused.discard(threads)
            with anyio.CancelScope(shield=True):
                await threads.aclose()

    async def _home_for_lean(self, usual: Server, spec: ThreadSpec) -> Path | None:
        if self._lean_home is None or self._lean_home[0] is not usual:
            config = await usual.config(spec.cwd)
            home = await in_thread(lean_home.prepare, usual.env, config)
            self._lean_home = usual, home
        return self._lean_home[1]


def _has_other_keys(server: Server, env: Mapping[str, str], spec: ThreadSpec | None) -> bool:
    if env == server.env:
        return False
    changed = {name for name, _ in env.items() ^ server.env.items()}
    given = [spec.config, {"mcp_servers": spec.mcp}] if spec else []
    named = {"OPENAI_BASE_URL", *server.key_variables, *providers.key_variables(*given)}
    return any(name in named or is_secret(name, "") for name in changed)
