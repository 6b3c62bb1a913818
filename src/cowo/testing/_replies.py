"""The values that a test's reply function returns to tell the scripted model how to respond."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from cowo._backend import Json
from cowo._usage import Usage


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call. For a model that calls tools from JavaScript, it is sent as JavaScript."""

    name: str
    arguments: Json = field(default_factory=dict)
    namespace: str | None = None


def shell(command: str) -> Call:
    """Return a tool call that runs `command` in the agent's real sandbox."""
    return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete reply. A reply function may also return just the answer, or just a `Call`."""

    answer: Any = None
    """The message. A string is sent as it is, None is not sent, and anything else goes as JSON."""
    calls: Sequence[Call] = ()
    delay: float = 0
    deltas: int = 0
    """The number of pieces in which to stream the text before the whole message is sent."""
    usage: Usage | None = None
    """The usage to bill. It defaults to `model.usage`, or to nothing with `cut` or `ending`."""
    cut: bool = False
    """True to end the stream, or drop the socket, before the response is complete."""
    items: Sequence[Json] = ()
    """Further output items, in the Responses API's own form."""
    ending: Json | None = None
    """An event to end with, such as `response.incomplete`, in place of `response.completed`."""


@dataclass(frozen=True, slots=True)
class Fault:
    """An HTTP error. Over a WebSocket, it is sent as the equivalent error event."""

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
