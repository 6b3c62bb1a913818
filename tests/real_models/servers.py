"""Ollama and llama.cpp, started by the recipes in docs/providers.md, with a small real model."""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.real_models import templates
from tests.support import ROOT, eventually

PROGRAMS = {"Ollama": "ollama", "llama.cpp": "llama-server"}
CONTEXT = 2048
# With these, each server tells the text that its model has read.
_LOGGING = {"OLLAMA_DEBUG": "2", "LLAMA_SERVER_SLOTS_DEBUG": "1"}
_ALONE = {"OLLAMA_NO_CLOUD": "1", "LLAMA_ARG_THREADS": "1", "OMP_NUM_THREADS": "1"}


@dataclass
class Server:
    name: str
    url: str
    model: str
    log: Path

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url.removesuffix("/v1") + path) as response:
            return json.load(response)

    def last_prompt(self):
        """Return the text that the model last read, as the chat template has rendered it."""
        if self.name == "llama.cpp":
            return max(self.get("/slots"), key=lambda slot: slot.get("id_task", -1))["prompt"]
        logged = re.findall(r'"completion request" prompt=(".*")', self.log.read_text())
        return json.loads(logged[-1])


def recipe(name, port, gguf):
    """Return the recipe's first and last commands, with this port, model and context size."""
    page = (ROOT / "docs/providers.md").read_text()
    block = re.search(rf"### {re.escape(name)}\n.*?```text\n(.*?)\n```", page, re.DOTALL)[1]
    block = re.sub(r"\b(8080|11434)\b", str(port), block.replace("32768", str(CONTEXT)))
    lines = block.replace("model.gguf", shlex.quote(str(gguf))).splitlines()
    return shlex.split(lines[0]), shlex.split(lines[-1])


@contextlib.contextmanager
def serving(name, gguf, folder, *, logs=True):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    start, use = recipe(name, port, gguf)
    url, model = (use[use.index(flag) + 1] for flag in ("--provider", "--model"))
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    env |= _ALONE | (_LOGGING if logs else {})
    env["LLAMA_ARG_CHAT_TEMPLATE"] = templates.FOR_LLAMA_CPP
    server = Server(name, url, model, folder / "server.log")

    def is_up():
        assert process.poll() is None, server.log.read_text()
        with contextlib.suppress(OSError):
            return server.get("/health" if name == "llama.cpp" else "/api/version")

    with (
        server.log.open("wb") as log,
        psutil.Popen(["env", *start], env=env, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(is_up)
            if name == "Ollama":  # This stands for the recipe's `ollama pull`.
                settings = f'PARAMETER num_thread 1\nTEMPLATE """{templates.FOR_OLLAMA}"""'
                (folder / "Modelfile").write_text(f"FROM {gguf}\n{settings}\n")
                create = ["ollama", "create", model]
                subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
            yield server
        finally:
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
