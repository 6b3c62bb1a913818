"""Running one command in an agent's sandbox, without calling a model.

The command goes through `codex sandbox`, because the app-server's `command/exec` does not accept a
custom permission profile.
"""

import contextlib
import os
import pwd
import shlex
import signal
import uuid
from collections.abc import Sequence
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, ByteStream, Process

from cowo._backend import CommandOutput, Json, ThreadSpec
from cowo._codex.app_server.server import Server
from cowo._codex.config import settings
from cowo._codex.config.advice import sandbox_failure
from cowo._codex.config.binary import with_bundled_tools
from cowo._codex.sandbox import orphans
from cowo._codex.sandbox.permissions import PROFILE
from cowo._codex.thread_setup import params
from cowo._concurrency.processes import start_process
from cowo._concurrency.sync_calls import in_thread, tidy_up
from cowo._errors import CodexUnavailable, InvalidArgument

_KEPT_AT_EACH_END = 1_000_000
_DRAIN_SECONDS = 2
# Codex sets these variables for an agent's commands, so they are set here to get the same output.
_PLAIN_OUTPUT = {
    **dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"), "C.UTF-8"),
    **dict.fromkeys(("PAGER", "GH_PAGER", "GIT_PAGER"), "cat"),
    "CODEX_CI": "1",
    "COLORTERM": "",
    "NO_COLOR": "1",
    "TERM": "dumb",
}


class _Output:
    """A command's output, of which only the start and the end are kept if it is very long."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._left_out = 0

    async def collect(self, stream: ByteReceiveStream | None) -> None:
        assert stream
        async for chunk in stream:
            self._bytes += chunk
            if (excess := len(self._bytes) - 2 * _KEPT_AT_EACH_END) > 0:
                del self._bytes[_KEPT_AT_EACH_END : _KEPT_AT_EACH_END + excess]
                self._left_out += excess

    def text(self) -> str:
        gap = f"\n[{self._left_out:,} bytes left out]\n".encode() if self._left_out else b""
        whole = self._bytes[:_KEPT_AT_EACH_END] + gap + self._bytes[_KEPT_AT_EACH_END:]
        return whole.decode(errors="replace")


async def run(
    server: Server,
    spec: ThreadSpec,
    command: str | Sequence[str],
    timeout: float | None,
    cwd: str | None,
) -> CommandOutput:
    async with server.scratch.for_one_command(spec) as scratch:
        sandbox = await params.sandbox_settings(server, spec, scratch)
        return await _run_in(sandbox, server, spec, command, timeout, cwd)


async def _run_in(
    sandbox: Json,
    server: Server,
    spec: ThreadSpec,
    command: str | Sequence[str],
    timeout: float | None,
    cwd: str | None,
) -> CommandOutput:
    temp = server.env.get("TMPDIR")
    if temp and spec.sandbox != "full-access" and not await in_thread(Path("/", temp).is_dir):
        raise CodexUnavailable(f"the sandbox needs TMPDIR, {temp!r}, to be a folder; or unset it")
    policy = sandbox["shell_environment_policy"]
    profile = ":danger-full-access" if spec.sandbox == "full-access" else PROFILE
    mark = uuid.uuid4().hex
    # The script goes by stdin, since other users can read arguments and `env=` may hold secrets.
    script = _script(command, policy.pop("set") | _PLAIN_OUTPUT, cwd or spec.cwd, mark)
    arguments = [
        *(server.binary, "sandbox"),
        *("--permission-profile", profile, "--include-managed-config", "--cd", spec.cwd),
        *settings.as_arguments(settings.UNATTENDED | dict(settings.dotted(sandbox))),
        *("--", "/bin/sh", "-s"),
    ]
    env = {**await in_thread(with_bundled_tools, server.env), orphans.MARK: mark}
    try:
        process, stdin = await start_process(arguments, env=env, cwd="/")
    except OSError as error:
        raise CodexUnavailable(f"cannot run {arguments[0]}: {error}") from None

    stdout = _Output()
    stderr = _Output()
    exit_code = None
    try:
        async with anyio.create_task_group() as pipes:
            pipes.start_soon(stdout.collect, process.stdout)
            pipes.start_soon(stderr.collect, process.stderr)
            try:
                with anyio.move_on_after(timeout):
                    await _send(stdin, script)
                    exit_code = await _exit_code(process)
            finally:
                await _end(process, mark)
            pipes.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS
    finally:
        with anyio.CancelScope(shield=True):
            await stdin.aclose()
            await process.aclose()

    complaints, started, errors = stderr.text().partition(f"{mark}\n")
    if not started and exit_code is not None:
        raise sandbox_failure(complaints)
    return CommandOutput(exit_code, stdout.text(), errors)


def shell() -> str:
    """Return the shell that codex would choose: the user's if codex supports it, or else bash."""
    with contextlib.suppress(KeyError):
        own = pwd.getpwuid(os.getuid()).pw_shell
        if Path(own).name in ("bash", "zsh", "sh"):
            return own
    return "bash"


def _script(command: str | Sequence[str], env: dict[str, str], cwd: str, mark: str) -> bytes:
    """Return a shell script that sets `env` and runs `command`.

    The script first prints `mark` to stderr, which proves that the sandbox has started.
    """
    words = [shell(), "-c", command] if isinstance(command, str) else list(command)
    env = {**env, orphans.MARK: mark}
    exported = [f"{name}={value}" for name, value in env.items() if _is_shell_name(name)]
    if others := [f"{name}={value}" for name, value in env.items() if not _is_shell_name(name)]:
        words = ["/usr/bin/env", *others, *words]
    script = (
        f"export {shlex.join(exported)}; echo {mark} >&2; "
        f"cd {shlex.quote(cwd)} && exec {shlex.join(words)} </dev/null"
    )
    if "\0" in script:
        raise InvalidArgument("a command or its environment cannot hold a NUL character")
    return os.fsencode(script)


def _is_shell_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


async def _send(stdin: ByteStream, script: bytes) -> None:
    with contextlib.suppress(OSError, anyio.BrokenResourceError):  # The sandbox did not start.
        await stdin.send(script)
        await stdin.send_eof()


async def _exit_code(process: Process) -> int:
    """Wait for the process to exit, and return its exit code.

    This polls, because some versions of `wait()` also wait for the pipes, which a stray child may
    hold open.
    """
    while process.returncode is None:
        with anyio.move_on_after(0.1):
            await process.wait()
    return process.returncode


async def _end(process: Process, mark: str) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    await tidy_up(orphans.kill_all, mark)
