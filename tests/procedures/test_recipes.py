"""The llama.cpp recipe of docs/providers.md, on the real program. It is skipped unless set up."""

import contextlib
import os
import socket
import subprocess
import urllib.request

import pytest

from cowo import dag, task
from tests.support import eventually

LLAMA_SERVER, GGUF = map(os.environ.get, ("TRY_LLAMA_SERVER", "TRY_GGUF"))

pytestmark = pytest.mark.timeout(600)


@contextlib.contextmanager
def serving(command, health):
    """A server on a free port of loopback. Yields its base URL once `health` answers."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def is_up():
        assert process.poll() is None, "the server ended"
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{port}{health}").close()
        except OSError:
            return False
        return True

    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command) as process:
        try:
            eventually(is_up, timeout=300)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.mark.skipif(
    not (LLAMA_SERVER and GGUF), reason="set TRY_LLAMA_SERVER to llama-server, TRY_GGUF to a model"
)
def test_a_lean_graph_on_llama_cpp(model):
    command = [LLAMA_SERVER, "--model", GGUF, "--n-predict", "48", "--temp", "0"]
    with serving(command, "/health") as url:
        asked = [task(f"What is the capital of {land}?") for land in ("France", "Italy")]
        graph = dag(asked >> task("List the cities."), provider=url, model="local", lean=True)
        summary = graph.run()
    assert "Paris" in graph[asked[0]].result and summary.strip()
    assert graph.usage.input and graph.usage.output and not model.requests
