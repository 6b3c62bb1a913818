"""`cowo login`, which hands over to the bundled codex's own login command."""

import os

from cowo._cli.flags import ScriptArgument
from cowo._codex.config.binary import find_binary


def login(*arguments: ScriptArgument, mcp: str | None = None) -> None:
    """Sign in with the bundled codex.

    Args:
        arguments: Passed on to `codex login`, such as `--device-auth` or `status`.
        mcp: Sign in to this MCP server of codex's config instead.
    """
    binary = find_binary(os.environ)
    os.execv(binary, [binary, *(["mcp", "login", mcp] if mcp else ["login"]), *arguments])
