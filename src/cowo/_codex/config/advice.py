"""Errors and warnings that are caused by the user's set-up, each worded with how to fix it."""

import functools
import logging
import re

from cowo._errors import CodexUnavailable, CowoError, RequestRejected

log = logging.getLogger("cowo")

TESTED_CODEX = "0.173"
"""The minor version of codex that cowo is tested with, and that pyproject.toml pins."""
FULL_DISK = re.compile("disk is full|No space left on device|Disk quota exceeded")
MAKE_ROOM = "make room in CODEX_HOME, COWO_HOME and the temporary folder"
_SANDBOX_FIX = (
    "install bubblewrap and allow unprivileged user namespaces or, in a container that is itself "
    "the sandbox, set COWO_SANDBOX=full-access"
)
_SANDBOX_FAILED = re.compile("fs sandbox helper failed.*|failed to prepare fs sandbox.*", re.DOTALL)
_MCP_FAILED = re.compile(r"required MCP servers failed to initialize: ([^:\s]+):")
_NEEDS_LOGIN = re.compile("auth(orization|entication)? ?required|not logged in|401", re.IGNORECASE)


def sandbox_failure(said: str) -> CodexUnavailable:
    """Return the error for a sandbox that did not start. `said` is its error output."""
    if FULL_DISK.search(said):
        return CodexUnavailable(f"the sandbox cannot start, as a disk is full; {MAKE_ROOM}")
    about_a_path = re.search("symlink|Can't (mkdir|mount tmpfs|create)", said)
    fix = (
        "check that path, and the permission profile that has it" if about_a_path else _SANDBOX_FIX
    )
    return CodexUnavailable(f"the sandbox cannot start: {said.strip()[-500:]}; {fix}")


def config_failure(said: str) -> CodexUnavailable:
    return CodexUnavailable(f"mend codex's config.toml or its rules: {said.strip()}")


def mcp_login(server: str, said: str) -> str | None:
    """Return advice to log in, or None if the MCP server's error `said` is about something else."""
    if not _NEEDS_LOGIN.search(said):
        return None
    return f"the MCP server {server!r} needs a login: run `cowo login --mcp {server}`"


@functools.cache
def warn_if_untested(user_agent: str) -> None:
    """Warn once if codex is not the tested version. Its user agent starts with "cowo/VERSION"."""
    version = user_agent.partition("/")[2].partition(" ")[0]
    if not version.startswith(f"{TESTED_CODEX}."):
        log.warning(
            "cowo was tested with codex %s, and this is %s, so caps, the sandbox and resuming may "
            "not work as documented. Unset COWO_CODEX_BIN, or reinstall cowo",
            TESTED_CODEX,
            version,
        )


@functools.cache
def warn_of_silent_log() -> None:
    log.warning(
        "Codex's log no longer shows the provider's events. cowo cannot see a refusal, a "
        "compaction's summary, or a cut answer that is called complete. Use codex %s",
        TESTED_CODEX,
    )


@functools.cache
def warn_of_unknown_model(model: str) -> None:
    if model == "scripted":  # This is the made-up model of `cowo.testing`.
        return
    log.warning(
        "This codex does not know the model %r, and gives it generic instructions, tools and "
        "limits. Check its name, or choose another with model= or --model",
        model,
    )


def explained(error: RequestRejected) -> CowoError:
    """Add advice to an error that a broken sandbox or a missing MCP login has caused."""
    if found := _SANDBOX_FAILED.search(error.message):
        return sandbox_failure(found[0])
    if (found := _MCP_FAILED.search(error.message)) and (fix := mcp_login(found[1], error.message)):
        return RequestRejected(fix)
    return error
