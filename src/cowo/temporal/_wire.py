"""All that passes between a caller and a worker, as JSON.

Temporal keeps only an activity's latest heartbeat. So each one is a `Report` that repeats every
signal which the caller has not yet acknowledged, and the activity's result is the last of them.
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

TURN, PROFILE, NOTE = "cowo.turn", "cowo.profile", "cowo.note"
"""The activities: of a `TurnRequest`, a `ThreadSpec` and a `Note`."""
FOLDER = "cowo.folder"
"""The activity of a `FolderQuestion`."""
VERSION = 5
PAYLOAD_LIMIT = 2_000_000
"""Temporal's 2 MiB, less room for what it wraps around a payload."""

_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = functools.cache(pydantic.TypeAdapter)
_SIGNALS: dict[str, type] = {
    "Heard": backend.PromptRecorded,
    "Remembered": backend.Remembered,
    "Acting": backend.Acting,
    "Action": backend.Action,
    "Said": backend.Said,
    "Remarked": backend.Remarked,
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
class Failure:
    kind: str
    message: str
    resets_at: float | None = None
    forbidden: bool = False

    @classmethod
    def of(cls, error: errors.CowoError) -> "Failure":
        resets_at, forbidden = getattr(error, "resets_at", None), getattr(error, "forbidden", False)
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
    """It has a slot, and begins on its first receipt, which may have come since."""
    begun: bool = False
    first: int = 0
    """The serial number of `signals[0]`."""
    signals: list[Json] = field(default_factory=list)
    wants_receipt: bool = False
    failure: Failure | None = None
    asking: list[Ask] = field(default_factory=list)
    """The requests that wait for the caller's consent."""


@dataclass(frozen=True, slots=True)
class Note:
    """From a caller, to the worker that has one of its turns or conversations."""

    verb: Literal["receipt", "stop", "steer", "release", "unload", "ping"]
    subject: str = ""
    """A turn's activity id for the first two verbs, and a conversation for the others."""
    read: int = 0
    allowance: Allowance | None = None
    text: str = ""
    verdicts: dict[int, bool] = field(default_factory=dict)
    """With a receipt: by their numbers, whether the requests that ask may leave."""


@dataclass(frozen=True, slots=True)
class Reply:
    value: bool | tuple[str, str, int | None] | Json = False
    """For a profile, its model, provider and output limit. For a folder, the worker's report."""
    failure: Failure | None = None


def pack(message: object, what: str = "a message") -> RawValue:
    data = _encode({"version": VERSION, "message": _plain(message)})
    require_size(len(data), what)
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def unpack(kind: type[T], payload: Payload) -> T:
    try:
        envelope = json.loads(payload.data)
        # A turn that ended before an upgrade has been paid for.
        if envelope["version"] == VERSION or (kind is Report and envelope["version"] < VERSION):
            message: T = _adapter(kind).validate_python(envelope["message"])
            return message
    except (KeyError, TypeError, ValueError):
        pass
    raise fleet_errors.FleetUnavailable(
        f"a {kind.__name__} could not be read: the caller and the workers need the same cowo"
    )


def pack_signal(signal: Progress) -> tuple[Json, int]:
    """As JSON, and its size in bytes."""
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
    # Temporal's own converter escapes all but ASCII, which doubles the size of most scripts.
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")
