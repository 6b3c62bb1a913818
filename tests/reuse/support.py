"""A model whose prompts are shell commands."""

import atexit
import contextlib
import sqlite3
from pathlib import Path

import cowo
from cowo.testing import shell


def new_connection():
    """Python 3.13 and later warn of a connection that is collected while it is open."""
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    atexit.register(connection.close)
    return connection


def obedient(request):
    """Runs each command in the prompt's first line, parted by ` ;; `, and tells what they said."""
    commands, outputs = request.prompt.split("\n")[0].split(" ;; "), request.tool_outputs
    if commands[0].startswith("say "):
        return request.prompt[4:]
    outputs = [output for output in outputs if "aborted" not in output]
    if len(outputs) < len(commands):
        return shell(commands[len(outputs)])
    return "".join(outputs).strip() or "Done"


def paid(model):
    """The first line of each prompt that was begun since the last call."""
    begun = [
        request.prompt.split("\n")[0] for request in model.requests if not request.tool_outputs
    ]
    model.requests.clear()
    return sorted(begun)


def write(**files):
    for name, text in files.items():
        Path(name).write_text(f"{text}\n")


@contextlib.contextmanager
def reasons():
    """Why tasks ran again, by name."""
    found = {}

    def listener(event):
        if isinstance(event, cowo.events.Outdated):
            found[event.name] = event.reason

    with cowo.events.listen(listener):
        yield found
