"""Starting and stopping the codex app-server's operating-system process."""

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from typing import Self

import anyio
import anyio.abc
from anyio.abc import SocketAttribute

from cowo._codex.config import advice
from cowo._codex.protocol import server_log
from cowo._codex.sandbox import orphans
from cowo._concurrency.descriptors import kept_from_forks, raise_descriptor_limit
from cowo._concurrency.processes import start_process
from cowo._concurrency.sync_calls import tidy_up
from cowo._errors import CodexUnavailable, CowoError

_GRACE_SECONDS = 3
_SWEEP_PAUSES = 0.1, 0.4, 2.0


class ServerProcess:
    def __init__(
        self,
        process: anyio.abc.Process,
        stdin: anyio.abc.SocketStream,
        log: server_log.ServerLog,
        mark: str,
    ) -> None:
        assert process.stdout
        self.stdin = stdin
        self.stdout = process.stdout
        self.log = log
        self._guard = contextlib.ExitStack()
        self._guard.enter_context(kept_from_forks(stdin.extra(SocketAttribute.raw_socket).fileno()))
        self.pid = process.pid
        self.after_stop = contextlib.AsyncExitStack()
        self._process = process
        self.mark = mark
        self._has_interrupted_turns = False
        self._sweep_due = anyio.Event()

    @classmethod
    async def spawn(cls, command: Sequence[str], env: Mapping[str, str]) -> Self:
        raise_descriptor_limit()
        mark = uuid.uuid4().hex
        env = {**env, orphans.MARK: mark}
        log = server_log.ServerLog()
        try:
            # `start_process` keeps Ctrl-C from the server, which on SIGINT would abandon its
            # commands. The server still ends with Python, even after kill -9, because its stdin
            # closes. It runs in "/" because the caller's folder may be removed during a run.
            with log.writer:
                process, stdin = await start_process(command, stderr=log.writer, env=env, cwd="/")
        except BaseException as error:
            log.close()
            if isinstance(error, OSError | CowoError):
                raise CodexUnavailable(f"cannot run {command[0]}: {error}") from error
            raise
        return cls(process, stdin, log, mark)

    def sweep_soon(self) -> None:
        """Schedule a search for sandboxes that survived an interrupt because they were starting."""
        self._has_interrupted_turns = True
        self._sweep_due.set()

    async def sweep(self) -> None:
        while True:
            await self._sweep_due.wait()
            self._sweep_due = anyio.Event()
            for pause in _SWEEP_PAUSES:
                await anyio.sleep(pause)
                await tidy_up(orphans.kill_stray_sandboxes, self.mark)

    def describe_exit(self) -> str:
        said = self.log.tail()
        if advice.FULL_DISK.search(said):
            return f"a full disk; {advice.MAKE_ROOM}"
        return f"exit code {self._process.returncode}" + (f"; it said: {said}" if said else "")

    async def stop(self) -> None:
        self._guard.close()
        with anyio.move_on_after(_GRACE_SECONDS):
            with contextlib.suppress(OSError, anyio.BrokenResourceError):
                await self.stdin.aclose()
            await self._process.wait()
        if self._process.returncode != 0:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            await tidy_up(orphans.kill_all, self.mark)
        elif self._has_interrupted_turns:
            await tidy_up(orphans.kill_stray_sandboxes, self.mark)
        with contextlib.suppress(OSError, anyio.BrokenResourceError):
            await self._process.aclose()
        await self.after_stop.aclose()
