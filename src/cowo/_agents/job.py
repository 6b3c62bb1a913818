"""The state of one call, shared by its turns and their attempts."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from cowo._admission.limiter import Slot
from cowo._agents.conversation import Conversation
from cowo._agents.options import Options
from cowo._backend import Json, Remembered
from cowo._journal.journal import Record, Stage
from cowo._runtime.scope import Scope
from cowo._runtime.task_run import TaskRun
from cowo._usage import Usage


@dataclass(slots=True)
class Job:
    prompt: str
    options: Options
    conversation: Conversation
    scope: Scope
    task: TaskRun
    slot: Slot
    upstream: str = ""
    """A digest of what the call depends on, besides its prompt and options."""

    key: str = ""
    model: str = ""
    acted: bool = False
    last_request: Usage | None = None
    bookmark: Json | None = None
    remote_handle: Json | None = None
    """For picking up a turn that runs on another machine."""
    paid: int = -1
    """The serial number of the last bill of that turn that the journal has."""
    pending_prompt: str | None = None
    """Its prompt, until that is in the history."""
    time_left: float = field(init=False)
    _record: Record = field(init=False)
    _saved: int = field(init=False)
    _afresh: bool = field(init=False, default=True)

    def __post_init__(self) -> None:
        self.time_left = self.options.timeout or math.inf
        self._saved = self.conversation.journalled

    @property
    def may_have_written(self) -> bool:
        return self.acted and self.options.thread_spec().can_write

    def remember(self, signal: Remembered) -> None:
        self.conversation.remember(signal)
        if signal.replace:
            self._saved = 0

    def save(self, stage: Stage, answer: str | None = None, extra: Json | None = None) -> None:
        history = self.conversation.history
        details = {"acted": self.acted, "length": len(history), **(extra or {})}
        if self.options.fleet:
            details["host"] = self.conversation.host
            details |= {
                "ticket": self.remote_handle,
                "paid": self.paid,
                "unheard": self.pending_prompt,
            }
        journal, record = self.scope.run.journal, Record(stage, answer, details)
        journal.save_with_history(self.key, record, history, self._saved, afresh=self._afresh)
        self._record = record
        self.mark_saved()

    def take_over(self, record: Record) -> None:
        details, self._record = record.details, record
        self.acted, self.conversation.host = details["acted"], details.get("host")
        self.remote_handle, self.pending_prompt = details.get("ticket"), details.get("unheard")
        self.paid = details.get("paid", -1)

    def hold(self, remote_handle: Json | None) -> None:
        self.remote_handle = remote_handle
        if remote_handle is None:
            self.paid = -1

    @contextlib.contextmanager
    def paying(self, serial: int | None) -> Iterator[None]:
        """Around the recording of a bill: no crash can part it from the note that it is paid."""
        if serial is None or self.remote_handle is None:
            yield
            return
        journal, self.paid = self.scope.run.journal, serial
        details = {**self._record.details, "paid": serial}
        with journal.database.transaction():
            yield
            journal.save(self.key, replace(self._record, details=details))

    def mark_saved(self) -> None:
        self._saved, self._afresh = len(self.conversation.history), False
