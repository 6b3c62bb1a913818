import asyncio
import inspect
import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import pytest
from blockbuster import blockbuster_ctx

import cowo
from cowo._concurrency.cores import CORES
from cowo._runtime.runtime import Runtime, using

pytest_plugins = ["tests.paths", "tests.savings"]

ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
LIBRARIES = (*cowo.__path__, sys.prefix, sys.base_prefix, "<frozen", "<string>")
EXTENDED_FOLDERS = {"benchmarks", "real_models", "soak", "temporal"}


def pytest_configure():
    sys.dont_write_bytecode = False  # Each pytest process would otherwise compile all anew.
    # A shell's background jobs ignore Ctrl-C, and so would the programs that the tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_auto_num_workers(config):
    """Tests that start codex spend much of their time waiting."""
    return CORES if config.option.markexpr == "quick" else 2 * CORES


def pytest_itemcollected(item):
    if item.path.parent.name in EXTENDED_FOLDERS:
        item.add_marker("extended")
    marks = {mark.name for mark in item.iter_markers()}
    if (
        marks.isdisjoint({"codex", "extended", "slow"})
        and "scripted_model" not in item.fixturenames
    ):
        item.add_marker("quick")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def dead_url():
    """An address of ours at which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch, dead_url, homes):
    """Throw-away homes, an empty working folder, no credentials, and no way out."""
    for name in list(os.environ):
        if name.startswith(("COWO_", "CODEX_", "OPENAI_", "GIT_")) or "PROXY" in name.upper():
            monkeypatch.delenv(name)
    # With it, every Python that a test starts would compile cowo and its libraries anew.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for name in ("HOME", "CODEX_HOME", "COWO_HOME"):
        (homes / name).mkdir(parents=True)
        monkeypatch.setenv(name, str(homes / name))
    monkeypatch.setenv("HTTPS_PROXY", dead_url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    if request.node.get_closest_marker("quick"):
        monkeypatch.setenv("COWO_CODEX_BIN", "this test needs @pytest.mark.codex")
    monkeypatch.chdir(tmp_path)
    # A command that runs in this process exports variables for its script's children.
    with mock.patch.dict(os.environ), using(Runtime()):
        yield


@pytest.fixture(autouse=True, scope="session")
def no_loop_blocks():
    """A blocking call that cowo makes on an event loop fails the test."""
    with blockbuster_ctx("cowo") as blockbuster:
        for function in blockbuster.functions.values():
            function.can_block_predicate = or_callers_choice(function.can_block_predicate)
            function.can_block_in(
                "cowo/_agents/arguments/rules.py", "folder"
            )  # One look at a `cwd=`.
            function.can_block_in("cowo/_runtime/runtime.py", "_on_loop_end")
            function.can_block_in("<frozen importlib._bootstrap>", "_find_and_load")
            function.can_block_in("cowo/_concurrency/bridges.py", "_run_on_a_thread")
            function.can_block_in(
                "pydantic/plugin/_loader.py", "get_plugins"
            )  # Once, like an import.
            function.deactivate().activate()
        blockbuster.functions["os.getcwd"].deactivate()  # It asks the kernel, not the disk.
        yield


def or_callers_choice(can_block):
    """A test's own code may block, and so may a plain function of cowo's that it calls."""

    def predicate(*args, **kwargs):
        frame = sys._getframe(1)
        while frame and frame.f_code is not asyncio.Handle._run.__code__:
            if not frame.f_code.co_filename.startswith(LIBRARIES):
                return True
            if frame.f_code.co_flags & ASYNC:
                break
            frame = frame.f_back
        return can_block(*args, **kwargs)

    return predicate


@pytest.fixture
def model(scripted_model):
    """A scripted model that echoes its prompt."""
    scripted_model.reply = lambda request: f"re: {request.prompt}"
    return scripted_model


@pytest.fixture
def checkout(tmp_path):
    """The working folder as a git repository with one commit. Returns a way to run git in it."""

    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    git("init", "--quiet", "--initial-branch=main")
    (tmp_path / "shared.txt").write_text("original\n")
    git("add", "--all")
    git("commit", "--quiet", "--message=Start")
    return git
