"""The benchmarks' model, behind codex's built-in provider, on the WebSocket.

Each prompt is a JSON object that says what it is to do.
"""

import functools
import json
import threading

from benchmarks import coder
from benchmarks.trials import ANSWER
from cowo.testing import Reply, Request, shell

_PATIENCE_SECONDS = 240


def obey(request: Request) -> Reply:
    """Run `commands`, wait for a `crowd` of requests, then answer after `delay`, in `deltas`.

    With a `pace`, play the coding agent of `benchmarks.coder` instead.
    """
    if request.transport != "websocket":
        raise RuntimeError("codex has fallen back to HTTP")
    orders = json.loads(request.prompt)
    if "pace" in orders:
        return coder.reply(request, orders["number"], orders["pace"])
    # Under load, codex now and then reports no output.
    if any(output.strip() not in ("ran", "") for output in request.tool_outputs):
        raise RuntimeError(f"a command failed: {request.tool_outputs}")
    if len(request.tool_outputs) < orders.get("commands", 0):
        return Reply(calls=[shell("echo ran")])
    if crowd := orders.get("crowd"):
        with _lock:
            gathering = _gathering(crowd)
        gathering.wait(_PATIENCE_SECONDS)
    return Reply(ANSWER, delay=orders.get("delay", 0), deltas=orders.get("deltas", 0))


_lock = threading.Lock()
_gathering = functools.cache(threading.Barrier)
