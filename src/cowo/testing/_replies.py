"""What a reply function can have the scripted model do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from cowo._backend import Json
from cowo._usage import Usage


@dataclass(frozen=True, slots=True)
class Call:
    """A call to a tool. In code mode it is sent as JavaScript."""

    name: str
    arguments: Json = field(default_factory=dict)
    namespace: str | None = None


def shell(command: str) -> Call:
    """A call that runs `command` in the agent's real sandbox."""
    return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})


@dataclass(frozen=True, slots=True)
class Reply:
    """A reply in full. A reply function may also return just the answer, or just a `Call`."""

    answer: Any = None
    """Text is sent as it is, and anything else as JSON. None sends no message."""
    calls: Sequence[Call] = ()
    delay: float = 0
    deltas: int = 0
    """How many pieces to stream the text in first."""
    usage: Usage | None = None
    """What to bill, if not `model.usage`. A reply with `cut` or `ending` is otherwise free."""
    cut: bool = False
    """End the stream, or drop the socket, before the response is complete."""
    items: Sequence[Json] = ()
    """Further output items, in the Responses API's own form."""
    ending: Json | None = None
    """An event to end with, such as `response.incomplete`, in place of `response.completed`."""


@dataclass(frozen=True, slots=True)
class Fault:
    """An HTTP error, or on a WebSocket the event that stands for one."""

    status: int
    message: str = "a scripted fault"
    error: Json = field(default_factory=dict)
    """More fields for the body's "error", such as "code"."""
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def body(self) -> Json:
        return {"error": {"message": self.message, **self.error}}

    @classmethod
    def context_too_long(cls) -> Self:
        return cls(400, "the input is too long", {"code": "context_length_exceeded"})

    @classmethod
    def unknown_model(cls) -> Self:
        return cls(404, "the model does not exist", {"code": "model_not_found"})

    @classmethod
    def usage_limit(cls, resets_at: float | None = None) -> Self:
        headers = {"x-codex-primary-used-percent": "100", "x-codex-primary-window-minutes": "300"}
        error: Json = {"type": "usage_limit_reached"}
        if resets_at is not None:
            error["resets_at"] = int(resets_at)
            headers["x-codex-primary-reset-at"] = str(int(resets_at))
        return cls(429, "the usage limit is reached", error, headers)
