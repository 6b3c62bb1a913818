"""A `codex exec` process for each agent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from subprocess import DEVNULL, PIPE

from benchmarks.trials import Ask, Setup


@contextlib.asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Ask]:
    command = [setup["binary"], "exec", "--ephemeral", "--skip-git-repo-check"]
    command += ["--sandbox=workspace-write", *(f"--config={each}" for each in setup["settings"])]

    async def ask(prompt: str) -> str:
        process = await asyncio.create_subprocess_exec(
            *command, prompt, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        answer, log = await process.communicate()
        return (log if process.returncode else answer).decode().strip()

    yield ask
