"""Detecting that an agent's commands cannot start. Codex reports such a turn as completed."""

from typing import Any

import anyio

from cowo._backend import Action, Answered, Observer, Signal, ThreadSpec
from cowo._codex import commands
from cowo._codex.app_server.server import Server
from cowo._codex.thread_setup import params
from cowo._errors import AgentError, CowoError, TransientError
from cowo._text import digest

_PROBE_SECONDS = 30


class CommandWatch:
    """An observer that passes signals on, but holds back an answer that follows a failed command.

    The caller releases the answer once it has checked that commands can start at all.
    """

    def __init__(self, observer: Observer) -> None:
        self.held: Answered | None = None
        self._observer = observer
        self._last_command_failed = False

    def notice(self, signal: Signal) -> None:
        if isinstance(signal, Action) and signal.kind == "command" and signal.status != "started":
            self._last_command_failed = signal.status == "failed"
        if isinstance(signal, Answered) and self._last_command_failed:
            self.held = signal
        else:
            self._observer.notice(signal)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._observer, name)


async def require_sandbox(server: Server, spec: ThreadSpec) -> None:
    """Raise if the agent's sandbox cannot start, before any tokens are spent.

    A successful check is shared by all agents with the same rights and folder.
    """
    if not params.uses_profile(spec):
        return
    key = digest(spec.cwd, spec.sandbox, spec.readable, spec.config)
    async with server.sandbox_trials.setdefault(key, anyio.Lock(fast_acquire=True)):
        if key not in server.working_sandboxes:
            await commands.run(server, spec, ["/bin/sh", "-c", ":"], _PROBE_SECONDS, None)
            server.working_sandboxes.add(key)


async def require_commands_to_start(server: Server, spec: ThreadSpec) -> None:
    """Raise if commands cannot start, either in the agent's sandbox or from the server.

    The server is tried separately, because its own files may have been deleted since it started.
    """
    policy = "dangerFullAccess" if spec.sandbox == "full-access" else "readOnly"
    from_server = {
        "command": [commands.shell(), "-c", ":"],
        "cwd": spec.cwd,
        "sandboxPolicy": {"type": policy},
        "timeoutMs": _PROBE_SECONDS * 1000,
    }
    try:
        ran = await commands.run(server, spec, ":", _PROBE_SECONDS, None)
        reason = ran.exit_code and (ran.stderr or f"exit code {ran.exit_code}")
        if not reason:
            reply = await server.request("command/exec", from_server)
            reason = reply["exitCode"] and reply["stderr"]
    # A temporary failure of this check is no reason to discard an answer that is paid for.
    except TransientError:
        return
    except CowoError as error:
        reason = error.message
    if reason:
        raise AgentError(f"the agent answered, but its commands cannot start: {reason.strip()}")
