"""What many tests share."""

import contextlib
import math
import os
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from pathlib import Path

import anyio
import psutil

from cowo._runtime.runtime import current_runtime
from cowo.testing import Reply
from tests.preloaded import preloaded

ROOT = Path(__file__).parent.parent
FOR_EVER = 3600
NEVER = Reply("too late", delay=FOR_EVER)
MODELS = ["scripted", "gpt-6.2-sol"]
"""A plain model, and a catalogue one, which calls its tools from JavaScript."""


def in_turn(*replies):
    """A reply function that gives these in order, and then the last again."""
    left, lock = list(replies), threading.Lock()

    def reply(request):
        with lock:
            return left.pop(0) if len(left) > 1 else left[0]

    return reply


def using_tool(call):
    """A reply function that makes one call, and answers with its output."""
    return lambda request: f"got: {request.tool_outputs[-1]}" if request.tool_outputs else call


class Held:
    """A reply function that keeps every request waiting until it is let go."""

    def __init__(self):
        self._permits = 0
        self._changed = threading.Condition()

    def __call__(self, request):
        with self._changed:
            assert self._changed.wait_for(lambda: self._permits, timeout=60)
            self._permits -= 1
        return f"re: {request.prompt}"

    def let_go(self, count=math.inf):
        with self._changed:
            self._permits += count
            self._changed.notify_all()


def eventually(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


async def until(condition):
    return await anyio.to_thread.run_sync(eventually, condition)


def processes(word, model=None):
    """Live processes with `word` in their command line; with `model`, only those that use it."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if word in " ".join(process.cmdline()) and (
                model is None or process.environ().get("CODEX_HOME") == str(model.codex_home)
            ):
                found.append(process)
    return found


def servers(model):
    return processes("codex app-server", model)


def unique_sleep():
    """A command that runs for ever, and can be told from every other test's."""
    return f"sleep {FOR_EVER}.{uuid.uuid4().int % 10**9}"


async def ask_server(method, **params):
    async def job(backend):
        return await (await backend.server()).request(method, params)

    return await current_runtime().engine().call(job)


async def all_threads_unload():
    with anyio.fail_after(60):
        while (await ask_server("thread/loaded/list"))["data"]:
            await anyio.sleep(0.02)
    return True


def add_config(model, text):
    """Top-level settings must come before the first table, and tables after the last."""
    config = model.codex_home / "config.toml"
    old = config.read_text()
    config.write_text(f"{old}\n{text}\n" if text.startswith("[") else f"{text}\n{old}")


@contextlib.contextmanager
def python(source, model=None, **env):
    """A script in a process of its own, which does not outlive the block."""
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(source)]
    with subprocess.Popen(
        command,
        env={**os.environ, **(model.env if model else {}), **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def cowo_command(*arguments, model=None, input="", **variables):
    arguments = list(map(str, arguments))
    env = {**os.environ, **(model.env if model else {}), **variables}
    if not any(name.startswith("PYTHON") for name in variables):  # Those act only at a start.
        return preloaded("resume" in arguments).run(arguments, env, input)
    command = [sys.executable, "-W", "error", "-m", "cowo", *arguments]
    return subprocess.run(
        command, env=env, input=input, capture_output=True, text=True, check=False
    )
