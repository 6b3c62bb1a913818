"""A process that has imported cowo's libraries, and forks for each `cowo` command that a test runs.

Those imports are half of a short command's work. A fork takes the test's variables and folder, and
then imports cowo, runs and ends as `python -m cowo` does. The commands in the docs, and the scripts
that tests run, start afresh.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LIBRARIES = [
    "anyio._backends._asyncio",
    "cyclopts",
    "docstring_parser",
    "genai_prices.data",
    "pydantic.main",
    "rich.console",
    "sqlite3",
]


@functools.cache
def preloaded(for_resuming):
    """Resumes have a process of their own, so that they hash strings unlike the first run."""
    process = Preloaded()
    atexit.register(process.close)
    return process


class Preloaded:
    def __init__(self):
        self._socket, theirs = socket.socketpair()
        # A fork's stdout is a pipe. If this one's were a file, Python would try to seek in both.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-W", "error", "-P", __file__],
                stdin=theirs,
                stdout=subprocess.PIPE,
            )

    def run(self, arguments, env, input):
        """Runs a command, and returns what `subprocess.run` would."""
        control, their_control = socket.socketpair()
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        handed_over = [stdin[0], stdout[1], stderr[1], their_control.detach()]
        socket.send_fds(self._socket, [b"!"], handed_over)
        for descriptor in handed_over:
            os.close(descriptor)
        with control, ThreadPoolExecutor() as threads:
            control.sendall(json.dumps([arguments, env, str(Path.cwd())]).encode() + b"\n")
            threads.submit(write_all, stdin[1], input)
            outputs = list(threads.map(read_all, [stdout[0], stderr[0]]))
            return subprocess.CompletedProcess(arguments, int(control.recv(16)), *outputs)

    def close(self):
        self._socket.close()
        self._process.communicate()


def write_all(descriptor, text):
    with os.fdopen(descriptor, "w") as pipe:
        pipe.write(text)


def read_all(descriptor):
    with os.fdopen(descriptor) as pipe:
        return pipe.read()


def fork_for_each_request():
    """Returns only in a fork, with the descriptors that came with its request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # This leaves no zombies.
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    sys.exit()


def become_the_command(descriptors):
    """Forks once more, so that the parent can report how the command ended."""
    *streams, control = descriptors
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with os.fdopen(control, "r+b", buffering=0) as channel:
        arguments, env, folder = json.loads(channel.readline())
        if command := os.fork():
            os.closerange(0, 3)
            channel.write(b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))
            os._exit(0)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, folder)
    sys.argv[1:] = arguments


if __name__ == "__main__":
    for module in LIBRARIES:
        importlib.import_module(module)
    gc.freeze()
    become_the_command(fork_for_each_request())
    runpy.run_module("cowo", run_name="__main__", alter_sys=True)
