"""Trying a command as an agent, and with no model."""

import os
from pathlib import Path

from cowo import agent
from cowo._backend import ThreadSpec
from cowo._runtime.runtime import current_runtime
from cowo.testing import shell
from tests.support import using_tool


async def output_of(model, command, **options):
    model.reply = using_tool(shell(command))
    return await agent("go", **options)


async def run_command(command, *, timeout=None, cwd=None, **spec):
    spec = ThreadSpec(str(cwd or Path.cwd()), **{"sandbox": "workspace-write", **spec})

    async def job(backend):
        return await backend.run_command(spec, command, timeout=timeout)

    return await current_runtime().engine().call_cancellable(job)


def plant(path, text="CANARY"):
    path = Path(os.path.expanduser(path))  # noqa: PTH111
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
