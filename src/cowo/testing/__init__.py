"""Testing agents with the real codex binary and a local scripted model. See docs/testing.md."""

from cowo._public import publish
from cowo.testing._model import ScriptedModel, scripted_model
from cowo.testing._replies import Call, Fault, Reply, shell
from cowo.testing._requests import Request
from cowo.testing._schemas import invent

__all__ = [
    "Call",
    "Fault",
    "Reply",
    "Request",
    "ScriptedModel",
    "invent",
    "scripted_model",
    "shell",
]
publish(__name__)
