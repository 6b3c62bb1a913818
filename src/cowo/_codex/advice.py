"""Errors that come of the user's set-up, each with its fix."""

import re

from cowo._errors import CodexUnavailable, CowoError, RequestRejected

_SANDBOX_FIX = (
    "install bubblewrap and allow unprivileged user namespaces or, in a container that is itself "
    "the sandbox, set COWO_SANDBOX=full-access"
)
_SANDBOX_FAILED = re.compile("fs sandbox helper failed.*|failed to prepare fs sandbox.*", re.DOTALL)
_MCP_FAILED = re.compile(r"required MCP servers failed to initialize: ([^:\s]+):")
_NEEDS_LOGIN = re.compile("auth(orization|entication)? ?required|not logged in|401", re.IGNORECASE)


def sandbox_failure(said: str) -> CodexUnavailable:
    about_a_path = re.search("symlink|Can't (mkdir|mount tmpfs|create)", said)
    fix = (
        "check that path, and the permission profile that has it" if about_a_path else _SANDBOX_FIX
    )
    return CodexUnavailable(f"the sandbox cannot start: {said.strip()[-500:]}; {fix}")


def config_failure(said: str) -> CodexUnavailable:
    return CodexUnavailable(f"mend codex's config.toml or its rules: {said.strip()}")


def mcp_login(server: str, said: str) -> str | None:
    if not _NEEDS_LOGIN.search(said):
        return None
    return f"the MCP server {server!r} needs a login: run `cowo login --mcp {server}`"


def explained(error: RequestRejected) -> CowoError:
    if found := _SANDBOX_FAILED.search(error.message):
        return sandbox_failure(found[0])
    if (found := _MCP_FAILED.search(error.message)) and (fix := mcp_login(found[1], error.message)):
        return RequestRejected(fix)
    return error
