import os
from typing import Annotated

from cyclopts import Parameter

from cowo._codex.binary import find_binary


def login(
    *arguments: Annotated[str, Parameter(allow_leading_hyphen=True)], mcp: str | None = None
) -> None:
    """Sign in with the bundled codex.

    Args:
        arguments: Passed on to `codex login`, such as `--device-auth` or `status`.
        mcp: Sign in to this MCP server of codex's config instead.
    """
    binary = find_binary(os.environ)
    os.execv(binary, [binary, *(["mcp", "login", mcp] if mcp else ["login"]), *arguments])
