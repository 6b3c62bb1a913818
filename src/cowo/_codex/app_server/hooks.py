"""The two hooks through which codex asks before each model request, and reports after it.

Codex waits for the first hook, and sends the request when that hook ends in any way at all. So the
hook never ends by itself. It announces its process on one named pipe, and then waits for a line on
another, the *gate* of its thread. If cowo dies, no line comes. If the hook is killed, codex still
waits for the end of its stderr, which cowo holds open too, where /proc allows that.

The second hook copies its input, which has the request's token usage, to stderr. Codex hands that
back in a notification. Both hooks use only the shell's built-ins, as a further process would double
their cost.
"""

import asyncio
import contextlib
import os
import shlex
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import anyio

from cowo._backend import Json
from cowo._codex.config.server_folder import ServerFolder
from cowo._concurrency.descriptors import kept_from_forks
from cowo._concurrency.sync_calls import in_thread, tidy_up
from cowo._errors import ServerDied
from cowo._text import digest

_NAME = "cowo's meter"
_LONGEST_WAIT_SECONDS = 366 * 24 * 3600
_FIELDS = "".join(
    f"""{name}=${{input#*'"{name}":"'}}; {name}=${{{name}%%'"'*}}; """
    for name in ("thread_id", "turn_id", "model")
)
_BEFORE = (
    f"read -r input; {_FIELDS}"
    'echo "$turn_id $$ $model" 1<>"$folder/announcements"; '
    # Opening a pipe that has no writer would block for ever, so the hook is briefly its own writer.
    'gate="$folder/$thread_id"; '
    'until [ -p "$gate" ] && exec 3<>"$gate" 4<"$gate" 3>&- && read -r _ <&4; '
    "do [ $PPID != 1 ] && kill -0 $PPID || exit; sleep 0.05; done"
)
_AFTER = 'read -r input; printf %s "$input" >&2'

Rpc = Callable[[str, Json], Awaitable[Json]]


class Waiting(NamedTuple):
    """A running hook process that is holding a model request back."""

    pid: int
    model: str


class Hooks:
    """The hooks of one app-server."""

    def __init__(self, folder: ServerFolder) -> None:
        """Make the pipe for announcements in the server's folder. This blocks."""
        self.trust: Json = {}
        """The entries that a thread needs in `hooks.state` for codex to trust and run the hooks."""
        self._folder = folder.path
        self._broken = folder.problem
        self._checked: dict[str, str | None] = {}
        self._waiting: dict[str, asyncio.Queue[Waiting]] = defaultdict(asyncio.Queue)
        self._unread = b""
        if self._folder:
            try:
                self._announcements = _make_pipe(self._folder / "announcements")
            except OSError as error:
                self._broken = f"no named pipe can be made in {self._folder} ({error.strerror})"

    def settings(self) -> Json:
        """Return the settings that install the hooks. The user's own hooks run beside them."""
        if self._broken:
            return {}
        before = f"folder={shlex.quote(str(self._folder))}; {_BEFORE}"
        handler = {"type": "command", "statusMessage": _NAME, "timeout": _LONGEST_WAIT_SECONDS}
        return {
            "hooks.PreModelRequest": [{"hooks": [{**handler, "command": before}]}],
            "hooks.PostModelRequest": [{"hooks": [{**handler, "command": _AFTER}]}],
        }

    async def start(self, rpc: Rpc) -> None:
        if not self._broken:
            asyncio.get_running_loop().add_reader(self._announcements, self._read_announcements)
            listed = (await rpc("hooks/list", {"cwds": [str(self._folder)]}))["data"][0]["hooks"]
            self.trust = {
                h["key"]: {"trusted_hash": h["currentHash"]} for h in listed if is_ours(h)
            }

    def close(self) -> None:
        if self._folder and not self._broken:
            asyncio.get_running_loop().remove_reader(self._announcements)
            os.close(self._announcements)
        self._folder = None

    async def why_not_run(self, rpc: Rpc, thread_id: str, config: object) -> str | None:
        """Return the reason why the hooks will not run on a thread, or None if they will.

        `config` holds the settings that decide this, and is the key under which the result is
        cached.
        """
        if self._broken:
            return self._broken
        if (key := digest(config)) not in self._checked:
            listed = (await rpc("hooks/list", {"threadId": thread_id}))["data"][0]
            running = [
                hook
                for hook in listed["hooks"]
                if is_ours(hook) and hook["enabled"] and hook["trustStatus"] == "trusted"
            ]
            cause = "; ".join(listed["warnings"]) or (
                "features.hooks is off, only managed hooks are allowed, or config= replaces them"
            )
            reason = f"codex does not run the hooks that ask before each request ({cause})"
            self._checked[key] = None if len(running) == 2 else reason
        return self._checked[key]

    async def open_gate(self, thread_id: str) -> "HookGate":
        try:
            path = (self._folder or Path(os.devnull)) / thread_id
            with anyio.CancelScope(shield=True):  # A cancellation here would leak the descriptor.
                descriptor = await in_thread(_make_pipe, path)
            return HookGate(path, descriptor)
        except OSError as error:
            raise ServerDied(f"the folder of cowo's hooks cannot be used: {error}") from None

    async def next_waiting(self, turn_id: str) -> Waiting:
        return await self._waiting[turn_id].get()

    def forget(self, turn_id: str) -> None:
        self._waiting.pop(turn_id, None)

    def _read_announcements(self) -> None:
        *lines, self._unread = (self._unread + os.read(self._announcements, 65536)).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError):
                turn_id, pid, model = line.decode().split(" ", 2)
                self._waiting[turn_id].put_nowait(Waiting(int(pid), model))


class HookGate:
    """The pipe on which one thread's hooks wait."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._outputs = contextlib.ExitStack()

    def hold(self, hook: Waiting) -> None:
        """Keep the hook's stderr open, so that its request waits even if the hook is killed."""
        with contextlib.suppress(OSError):
            self._outputs.enter_context(_opened(f"/proc/{hook.pid}/fd/2"))

    def let_through(self) -> None:
        os.write(self._descriptor, b"\n")
        self._outputs.close()

    def reset(self) -> None:
        """Drain a line that a killed hook did not read, which would release the next request."""
        with contextlib.suppress(BlockingIOError):
            os.read(self._descriptor, 64)

    async def aclose(self) -> None:
        """Close and remove the pipe. Call this only after the thread's turn has ended."""
        self._outputs.close()
        os.close(self._descriptor)
        await tidy_up(self._path.unlink)


def is_ours(hook: Json) -> bool:
    return hook.get("statusMessage") == _NAME


def _make_pipe(path: Path) -> int:
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[None]:
    descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    try:
        with kept_from_forks(descriptor):
            yield
    finally:
        os.close(descriptor)
