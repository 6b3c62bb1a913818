"""Describe one call to an agent: what was asked (`AgentCall`), and its state while it runs (`Job`).

A call may take several *turns*, each a prompt and the model's work up to an answer. The run's
*journal* stores the call's record under a *key*, the hash of all that shapes the answer. The record
includes a *basis*: the commands and files that the answer relied on, by which a resumed run tells
whether it still holds. If `model` is a list, each entry is a *rung*, and a job moves up a rung when
a model fails. A *fleet* is a set of remote workers that run turns.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from cowo._admission.limiter import Slot
from cowo._agents.arguments.options import Options
from cowo._agents.state.conversation import Conversation
from cowo._backend import Checkpoint, Json, Profile, Remembered, Requesting, Signal, Traced
from cowo._journal.journal import Journal, Record, Stage
from cowo._reuse.basis import Basis
from cowo._reuse.recorder import Recorder
from cowo._reuse.watcher import AgentProject
from cowo._runtime.scope import Scope
from cowo._runtime.task_run import TaskRun


class Attachment(Protocol):
    """A caller's own state, saved in one transaction with the history so that the two agree."""

    def details(self, stage: Stage, history: Sequence[Json], saved: int) -> Json | None:
        """Return the state to save, or None if a resumed run must not continue from this point."""

    def restore(self, details: Json) -> None:
        """Restore the state that was saved before the run was resumed."""


@dataclass(frozen=True, slots=True)
class AgentCall:
    """A prompt to answer in a conversation."""

    prompt: str
    conversation: Conversation
    options: Mapping[str, Any] = field(default_factory=dict)
    """Options for this call alone, which override the conversation's."""
    upstream: str = ""
    """A digest of what the call depends on besides its prompt and options, such as earlier tasks.
    """
    is_batch: bool = False
    """True if the call asks about several of a map's items at once."""
    replay_only: bool = False
    """If True, the call only reuses a recorded answer, and raises `NotRecorded` if it has none."""
    attachment: Attachment | None = None
    anonymous: bool = False
    """True if the caller records and caches the answer itself, as a map does for its items. The run
    then keeps nothing about the call in memory.
    """


class Stored(NamedTuple):
    """The record, if any, that the journal holds under a key, and what is stored beside it."""

    key: str
    record: Record | None = None
    notes: tuple[str, ...] = ()
    """The messages with which the user has steered the call."""
    effects: str | None = None
    """The digest that stands for the changes made by the answer that this one replaces. Later keys
    keep using it if the new turn changes no file.
    """


class NotRecorded(Exception):
    """A call with `replay_only` has no recorded answer to reuse."""


@dataclass(slots=True)
class Job:
    """The state that the turns of one call share."""

    call: AgentCall
    options: Options
    conversation: Conversation
    scope: Scope
    task: TaskRun
    slot: Slot

    key: str = ""
    model: str = ""
    provider: str = ""
    rungs: list[tuple[Options, Profile]] = field(default_factory=list)
    """The options and resolved settings for each of the call's models, in order."""
    rung: int = 0
    acted: bool = False
    """True once the agent has begun to use a tool, and so may have changed something."""
    bookmark: Json | None = None
    """The codex thread and turn that gave the answer, from which a fork can start."""
    remote_handle: Json | None = None
    """The handle with which to reattach to a turn that is running on a remote worker."""
    remote_turns: list[str] = field(default_factory=list)
    """The ids of all the call's turns that ran on remote workers."""
    paid: int = -1
    """The serial number of the last bill that the journal has from the current remote turn."""
    pending_prompt: str | None = None
    """The prompt of the current turn, kept until it is in the history."""
    began: float = field(default_factory=time.time)
    place: AgentProject | None = None
    """The folder that is watched for changes. It is None if the agent sees no files, or works in a
    worktree or on a fleet.
    """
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
        """Use the key of `stored` for this job from now on."""
        self.key = stored.key
        self.task.key = stored.key
        self.task.steering_notes = stored.notes
        self._replaced_effects = stored.effects
        self.conversation.keys.append(stored.key)

    def use_rung(self, rung: int) -> None:
        self.rung = rung
        self.options, profile = self.rungs[rung]
        self.model = profile.model
        self.provider = profile.provider

    def start_recording(self, earlier: Record | None, began: float) -> Recorder | None:
        """Start to record the answer's basis, adding to that of the `earlier` unfinished work."""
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
                if turn_id not in self.remote_turns:
                    self.remote_turns.append(turn_id)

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
        """Return a digest that stands for what the work may have changed, or "" if nothing."""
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
        """Return True if the recorded work may have changed a file, or anything else."""
        if basis := self.basis_in(record):
            return basis.may_have_acted(key, self.scope.run.reuse.watcher.log)
        return bool(record.details["acted"] and self.options.thread_spec().can_write)

    def remember(self, signal: Remembered) -> None:
        self.conversation.remember(signal)
        if signal.replace:
            self._saved = 0

    def details(self) -> Json:
        details: Json = {"acted": self.acted, "length": len(self.conversation.history)}
        if self.rung:
            details["rung"] = self.rung
        if self.remote_turns:
            details["turns"] = list(self.remote_turns)
        if self.recorder:
            details["basis"] = self.recorder.basis.dump()
        return details

    def save(
        self, stage: Stage, answer: str | None = None, extra: Json | None = None
    ) -> Future[None]:
        """Queue the job's state for the journal. Use an answer only once the future is done."""
        history = self.conversation.history
        run = self.scope.run
        journal = run.journal
        facts = run.reuse.facts
        start = self._saved
        new = history[start:]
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
        """Restore the job's state from a record that was saved earlier."""
        details = record.details
        self.acted = details["acted"]
        self.conversation.host = details.get("host")
        self.remote_handle = details.get("ticket")
        self.pending_prompt = details.get("unheard")
        self.paid = details.get("paid", -1)
        self.remote_turns = list(details.get("turns", ()))
        if self.call.attachment:
            self.call.attachment.restore(details)

    async def restore_history(self) -> None:
        conversation = self.conversation
        run = self.scope.run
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
        self._saved = len(self.conversation.history)
        self._afresh = False
