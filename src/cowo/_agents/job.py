"""One call to the leaf: what was asked, and the state that its turns share."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from cowo._admission.limiter import Slot
from cowo._agents.conversation import Conversation
from cowo._agents.options import Options
from cowo._backend import Json, Remembered
from cowo._journal.journal import Journal, Record, Stage
from cowo._runtime.scope import Scope
from cowo._runtime.task_run import TaskRun
from cowo._usage import Usage


class Attachment(Protocol):
    """A caller's own state, saved in one transaction with the history so that the two agree."""

    def details(self, stage: Stage, history: Sequence[Json], saved: int) -> Json | None:
        """What to save with the record. None if a resume must not go on from this point."""

    def restore(self, details: Json) -> None:
        """Take up what an earlier start of the run saved."""


@dataclass(frozen=True, slots=True)
class Call:
    prompt: str
    conversation: Conversation
    options: Mapping[str, Any] = field(default_factory=dict)
    """For this call alone, over those of the conversation."""
    upstream: str = ""
    """A digest of what it depends on, besides its prompt and options."""
    replay_only: bool = False
    """Raise `NotRecorded` where an answer would have to be paid for."""
    attachment: Attachment | None = None


class NotRecorded(Exception):
    pass


@dataclass(slots=True)
class Job:
    call: Call
    options: Options
    conversation: Conversation
    scope: Scope
    task: TaskRun
    slot: Slot

    key: str = ""
    model: str = ""
    provider: str = ""
    acted: bool = False
    last_request: Usage | None = None
    bookmark: Json | None = None
    remote_handle: Json | None = None
    """For picking up a turn that runs on another machine."""
    paid: int = -1
    """The serial number of the last bill of that turn that the journal has."""
    pending_prompt: str | None = None
    """That turn's prompt, until it is in the history."""
    time_left: float = field(init=False)
    _saved: int = field(init=False)
    _afresh: bool = field(init=False, default=True)

    def __post_init__(self) -> None:
        self.time_left = self.options.timeout or math.inf
        self._saved = self.conversation.journalled

    def remember(self, signal: Remembered) -> None:
        self.conversation.remember(signal)
        if signal.replace:
            self._saved = 0

    def save(
        self, stage: Stage, answer: str | None = None, extra: Json | None = None
    ) -> Future[None]:
        """Queue its state for the journal. An answer may be used only once the future is done."""
        history, journal = self.conversation.history, self.scope.run.journal
        start, new = self._saved, history[self._saved :]
        details = {"acted": self.acted, "length": len(history), **(extra or {})}
        if self.options.fleet:
            details |= {"host": self.conversation.host, "paid": self.paid}
            details |= {"ticket": self.remote_handle, "unheard": self.pending_prompt}
        if attachment := self.call.attachment:
            if (attached := attachment.details(stage, history, start)) is None:
                return journal.queue(lambda _: None)
            details |= attached
        record, afresh = Record(stage, answer, details), self._afresh
        self.mark_saved()
        return journal.queue(Journal.save_with_history, self.key, record, new, start, afresh=afresh)

    def save_bill(self, model: str, usage: Usage, serial: int | None) -> Future[None]:
        """A remote turn's serial number is saved with it, so that a resume counts the bill once."""
        if is_remote := serial is not None and self.remote_handle is not None:
            self.paid = serial or 0
        return self.scope.run.spend.add(
            [(model, self.task.name, usage)],
            lambda journal: journal.amend(self.key, paid=serial) if is_remote else None,
        )

    def take_over(self, record: Record) -> None:
        details = record.details
        self.acted, self.conversation.host = details["acted"], details.get("host")
        self.remote_handle, self.pending_prompt = details.get("ticket"), details.get("unheard")
        self.paid = details.get("paid", -1)
        if self.call.attachment:
            self.call.attachment.restore(details)

    def set_remote_handle(self, handle: Json | None) -> None:
        self.remote_handle = handle
        if handle is None:
            self.paid = -1

    def mark_saved(self) -> None:
        self._saved, self._afresh = len(self.conversation.history), False
