"""One call to the leaf: what was asked, and the state that its turns share."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from cowo._admission.limiter import Slot
from cowo._agents.conversation import Conversation
from cowo._agents.options import Options
from cowo._backend import Checkpoint, Json, Profile, Remembered, Requesting, Signal, Traced
from cowo._journal.journal import Journal, Record, Stage
from cowo._reuse.basis import Basis
from cowo._reuse.recorder import Recorder
from cowo._reuse.watcher import Place
from cowo._runtime.scope import Scope
from cowo._runtime.task_run import TaskRun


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
    is_batch: bool = False
    """Whether it asks about several of a map's items."""
    replay_only: bool = False
    """Raise `NotRecorded` where an answer would have to be paid for."""
    attachment: Attachment | None = None
    anonymous: bool = False
    """Its caller records and caches the answer. The run keeps nothing of it in memory."""


class Stored(NamedTuple):
    """What the journal has under a key."""

    key: str
    record: Record | None = None
    notes: tuple[str, ...] = ()
    """The messages with which the user has steered the call."""
    effects: str | None = None
    """The effects digest of the answer that this one replaces. Later keys keep using it if the new
    turn changes no file."""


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
    rungs: list[tuple[Options, Profile]] = field(default_factory=list)
    """One for each of its models."""
    rung: int = 0
    acted: bool = False
    bookmark: Json | None = None
    remote_handle: Json | None = None
    """For picking up a turn that runs on another machine."""
    remote_turns: list[str] = field(default_factory=list)
    """The ids of all its turns on other machines."""
    paid: int = -1
    """The serial number of the latest remote turn's last bill that the journal has."""
    pending_prompt: str | None = None
    """That turn's prompt, until it is in the history."""
    began: float = field(default_factory=time.time)
    place: Place | None = None
    """Where its files are watched. None if it sees none, or those of a worktree or a fleet."""
    recorder: Recorder | None = None
    on_tools_ended: Callable[[], None] | None = None
    _replaced_effects: str | None = None
    time_left: float = field(init=False)
    _saved: int = field(init=False)
    _afresh: bool = field(init=False, default=True)

    def __post_init__(self) -> None:
        self.time_left = self.options.timeout or math.inf
        self._saved = self.conversation.journalled

    @property
    def can_climb(self) -> bool:
        return self.rung + 1 < len(self.rungs)

    def adopt(self, stored: Stored) -> None:
        """Work under this key from now on."""
        self.key = self.task.key = stored.key
        self.task.steering_notes = stored.notes
        self._replaced_effects = stored.effects
        self.conversation.keys.append(stored.key)

    def use_rung(self, rung: int) -> None:
        self.rung = rung
        self.options, profile = self.rungs[rung]
        self.model = profile.model
        self.provider = profile.provider

    def start_recording(self, earlier: Record | None, began: float) -> Recorder | None:
        """Gather what its answer will rest on, on top of what `earlier` work did."""
        if not self.place or (earlier and "basis" not in earlier.details):
            return None
        watcher = self.scope.run.reuse.watcher
        basis = earlier and self.basis_in(earlier)
        basis = basis or Basis(self.task.name, self.place.root, began, began)
        basis.only_files = self.options.verify == "files"
        keys = tuple(self.conversation.keys)
        self.recorder = Recorder(basis, keys, self.options.thread_spec(), watcher)
        return self.recorder

    def notice(self, signal: Signal) -> None:
        if self.recorder:
            self.recorder.notice(signal)
        if self.on_tools_ended and isinstance(signal, Requesting):
            self.on_tools_ended()
        match signal:
            case Traced(turn_id, trace):
                self.scope.run.reuse.traces.note(turn_id, trace)
            case Checkpoint({"id": turn_id}) if not self.options.lean:
                self.scope.run.reuse.traces.note(turn_id, {})
                self.remote_turns += [turn_id] * (turn_id not in self.remote_turns)

    async def finish_recording(self, inputs: list[str]) -> None:
        if self.on_tools_ended:
            self.on_tools_ended()
        if self.recorder:
            await self.recorder.finish(inputs)

    def history_hash(self, key: str, record: Record) -> str:
        return self.scope.run.reuse.facts.digest(key, record.answer, record.details["length"])

    def stored_as(self, record: Record) -> Stored:
        return Stored(self.key, record, self.task.steering_notes, self._replaced_effects)

    def effects_of(self, stored: Stored) -> str:
        """Return a digest that stands for what the work may have changed. Empty if nothing."""
        key, record, _, replaced_effects = stored
        assert record
        if self.may_have_acted(key, record):
            return self.history_hash(key, record)
        if replaced_effects is not None:
            return replaced_effects
        may_have_written = record.details.get("basis", {}).get("may_have_written")
        return self.history_hash(key, record) if may_have_written else ""

    def basis_in(self, record: Record) -> Basis | None:
        return Basis.load(record.details["basis"]) if "basis" in record.details else None

    def may_have_acted(self, key: str, record: Record) -> bool:
        """Return whether the recorded work may have changed a file, or anything else."""
        if basis := self.basis_in(record):
            return basis.may_have_acted(key, self.scope.run.reuse.watcher.log)
        return bool(record.details["acted"] and self.options.thread_spec().can_write)

    def remember(self, signal: Remembered) -> None:
        self.conversation.remember(signal)
        if signal.replace:
            self._saved = 0

    def details(self) -> Json:
        details: Json = {"acted": self.acted, "length": len(self.conversation.history)}
        details |= {"rung": self.rung} if self.rung else {}
        details |= {"turns": list(self.remote_turns)} if self.remote_turns else {}
        return details | {"basis": self.recorder.basis.dump()} if self.recorder else details

    def save(
        self, stage: Stage, answer: str | None = None, extra: Json | None = None
    ) -> Future[None]:
        """Queue its state for the journal. An answer may be used only once the future is done."""
        history, run = self.conversation.history, self.scope.run
        journal, facts = run.journal, run.reuse.facts
        start, new = self._saved, history[self._saved :]
        details = self.details() | (extra or {})
        if self.options.fleet:
            details |= {"host": self.conversation.host, "paid": self.paid}
            details |= {"ticket": self.remote_handle, "unheard": self.pending_prompt}
        if attachment := self.call.attachment:
            if (attached := attachment.details(stage, history, start)) is None:
                return journal.queue(lambda _: None)
            details |= attached
        record = Record(stage, facts.stored_prose(answer), facts.stored(details), kind="agent")
        afresh = self._afresh
        self.mark_saved()
        return journal.queue(Journal.save_with_history, self.key, record, new, start, afresh=afresh)

    def take_over(self, record: Record) -> None:
        details = record.details
        self.acted, self.conversation.host = details["acted"], details.get("host")
        self.remote_handle, self.pending_prompt = details.get("ticket"), details.get("unheard")
        self.paid = details.get("paid", -1)
        self.remote_turns = list(details.get("turns", ()))
        if self.call.attachment:
            self.call.attachment.restore(details)

    async def restore_history(self) -> None:
        conversation, run = self.conversation, self.scope.run
        if conversation.lasting:
            run.runtime.release_soon(conversation.id)
        conversation.restore(
            await run.journal.call(Journal.history, self.key, conversation.history)
        )
        self.mark_saved()

    def set_remote_handle(self, handle: Json | None) -> None:
        self.remote_handle = handle
        if handle is None:
            self.paid = -1

    def mark_saved(self) -> None:
        self._saved, self._afresh = len(self.conversation.history), False
