"""The JSON messages between a worker and its caller, the process that it runs agents for.

A *turn* is one prompt to an agent and all the work up to its answer. A *signal* is one piece of a
turn's progress, such as a message or a bill. The caller acknowledges signals with a *receipt*.

Temporal keeps only an activity's latest heartbeat. Each heartbeat is therefore a `Report` that
repeats the signals that are not yet acknowledged, and the activity's result is the last report.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import pydantic
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from cowo import _backend as backend, _errors as errors
from cowo._backend import Allowance, Ask, Json, Progress
from cowo.temporal import _errors as fleet_errors

T = TypeVar("T")

# These name the Temporal activities. In order, their arguments are a `TurnRequest`, a
# `ThreadSpec`, a `Note` and a `FolderQuestion`.
TURN = "cowo.turn"
PROFILE = "cowo.profile"
NOTE = "cowo.note"
FOLDER = "cowo.folder"
VERSION = 5
PAYLOAD_LIMIT = 2_000_000
"""The most bytes in a message: Temporal's limit of 2 MiB, less room for its own wrapping."""

_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = functools.cache(pydantic.TypeAdapter)
_SIGNALS: dict[str, type] = {
    "Heard": backend.PromptRecorded,
    "Remembered": backend.Remembered,
    "Acting": backend.Acting,
    "Action": backend.Action,
    "Said": backend.Said,
    "Remarked": backend.RemarkMade,
    "Billed": backend.Billed,
    "Requesting": backend.Requesting,
    "Sent": backend.Sent,
    "Stumbled": backend.RequestRetried,
    "Answered": backend.Answered,
    "Traced": backend.Traced,
}
_TAGS = {kind: tag for tag, kind in _SIGNALS.items()}
_ERRORS = {
    name: kind
    for name, kind in {**vars(errors), **vars(fleet_errors)}.items()
    if isinstance(kind, type) and issubclass(kind, errors.CowoError)
}


@dataclass(frozen=True, slots=True)
class PackedError:
    kind: str
    message: str
    resets_at: float | None = None
    forbidden: bool = False

    @classmethod
    def of(cls, error: errors.CowoError) -> "PackedError":
        resets_at = getattr(error, "resets_at", None)
        forbidden = getattr(error, "forbidden", False)
        return cls(type(error).__name__, error.message, resets_at, forbidden)

    def error(self) -> errors.CowoError:
        error = _ERRORS.get(self.kind, errors.AgentError)(self.message)
        if isinstance(error, errors.UsageLimitReached):
            error.resets_at = self.resets_at
        if isinstance(error, errors.RequestRejected):
            error.forbidden = self.forbidden
        return error


@dataclass(frozen=True, slots=True)
class Report:
    worker: str
    conversation: str = ""
    ready: bool = False
    """True if the worker has room for the turn, and will begin it on the first receipt.

    That receipt may have arrived since this report was sent, so the turn may already be running.
    """
    begun: bool = False
    first: int = 0
    """The serial number of `signals[0]`."""
    signals: list[Json] = field(default_factory=list)
    wants_receipt: bool = False
    failure: PackedError | None = None
    asking: list[Ask] = field(default_factory=list)
    """The model requests that are waiting for the caller's permission."""


@dataclass(frozen=True, slots=True)
class Note:
    """A short message from a caller to the worker that has one of its turns or conversations."""

    verb: Literal["receipt", "stop", "steer", "release", "unload", "ping"]
    subject: str = ""
    """The turn's activity id for "receipt" and "stop", and otherwise the conversation's id."""
    read: int = 0
    allowance: Allowance | None = None
    text: str = ""
    verdicts: dict[int, bool] = field(default_factory=dict)
    """A receipt's decisions: whether each waiting model request may be sent, by its number."""


@dataclass(frozen=True, slots=True)
class WorkerReply:
    value: bool | tuple[str, str, int | None] | Json = False
    """The answer: for PROFILE a model, provider and output limit, and for FOLDER a report."""
    failure: PackedError | None = None


def pack(message: object, what: str = "a message") -> RawValue:
    data = _encode({"version": VERSION, "message": _plain(message)})
    require_size(len(data), what)
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def unpack(kind: type[T], payload: Payload) -> T:
    try:
        envelope = json.loads(payload.data)
        # Reports from older versions are accepted, because a turn that ended before an upgrade has
        # already been paid for.
        if envelope["version"] == VERSION or (kind is Report and envelope["version"] < VERSION):
            message: T = _adapter(kind).validate_python(envelope["message"])
            return message
    except (KeyError, TypeError, ValueError):
        pass
    raise fleet_errors.FleetUnavailable(
        f"a {kind.__name__} could not be read: the caller and the workers need the same cowo"
    )


def pack_signal(signal: Progress) -> tuple[Json, int]:
    """Return a signal as JSON data, and its encoded size in bytes."""
    entry = {"signal": _TAGS[type(signal)], **_plain(signal)}
    return entry, len(_encode(entry)) + 1


def unpack_signal(entry: Json) -> Progress:
    signal: Progress = _adapter(_SIGNALS[entry["signal"]]).validate_python(entry)
    return signal


def require_size(size: int, what: str, limit: int = PAYLOAD_LIMIT) -> None:
    if size > limit:
        raise fleet_errors.PayloadTooLarge(
            f"{what} takes {size:,} bytes, and Temporal carries {limit:,} at most; keep long "
            "text in a file on the workers, or run this agent with fleet=False"
        )


def _plain(message: object) -> Any:
    return _adapter(type(message)).dump_python(message)


def _encode(data: Json) -> bytes:
    # Temporal's own converter escapes non-ASCII characters, which doubles the size of text in most
    # other alphabets.
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")
