"""What an agent does to other actors during one turn, kept so that a resume can do it again.

A replayed answer calls no tools, and mailboxes live in memory. Without this, a resumed run would
lose every message that an agent believes it has sent.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Literal

import anyio

from cowo._actors import calls
from cowo._actors.errors import ActorError
from cowo._actors.mailbox import Message, RecordedFailure
from cowo._actors.registry import find
from cowo._actors.state import ActorState, Letter, current_letter
from cowo._actors.waits import wait_for
from cowo._backend import Json
from cowo._codex.items import has_aborted_call
from cowo._errors import FatalError
from cowo._journal import stored_values

Verb = Literal["tell", "ask", "collect", "stop", "spawn"]


class Outbox:
    def __init__(
        self, actor: ActorState, uncollected: list[Letter], spawn: Callable[..., object]
    ) -> None:
        self.uncollected = uncollected
        """The agent's told messages, until it waits for their answers. They outlast the turn."""
        self.actor = actor
        self._calls_open = 0
        self._spawn = spawn
        self._calls: list[Json] = []
        self._to_replay: list[Json] = []
        self._replay_lock = asyncio.Lock()
        self._failure: Exception | None = None

    @property
    def replaying(self) -> bool:
        return self._replay_lock.locked()

    def was_cut_off(self, new_history: Sequence[Json]) -> bool:
        """Whether these items end a call to another actor by saying that it was aborted."""
        ours = self._calls_open > 0 or "actor_" in str(new_history)
        return ours and has_aborted_call(new_history)

    def finished(self) -> list[Json]:
        """From any thread. A call that was refused or cut off has had no effect to repeat."""
        return [call for call in list(self._calls) if call["finished"]]

    def queue_replay(self, recorded: list[Json]) -> None:
        self._calls, self._to_replay = list(recorded), list(recorded)

    async def replay(self) -> None:
        """Repeat what the recorded part of the turn did, in order."""
        async with self._replay_lock:
            while self._to_replay and not self._failure:
                call = self._to_replay.pop(0)
                try:
                    await self._repeat(call)
                except FatalError as error:
                    self._failure = error
                except Exception as error:
                    what = f"its recorded {call['verb']} of {call['to']!r}"
                    self._failure = ActorError(f"{what} cannot be repeated: {error}", cause=error)
        if self._failure:
            raise self._failure

    @contextlib.asynccontextmanager
    async def acting(self) -> AsyncIterator[None]:
        """Around anything that the agent's tools do to actors."""
        self._calls_open += 1
        try:
            await self.replay()
            yield
        except Exception:
            if failure := next(filter(None, (h.failure for h in self.actor.system.nesting)), None):
                # Told of this, the model would answer without its peers, and a resume keep that.
                self.actor.interrupt(failure)
                await anyio.sleep_forever()
            self._calls_open -= 1
            raise
        self._calls_open -= 1  # A cancelled call stays open.

    @contextlib.contextmanager
    def recording(self, verb: Verb, to: ActorState, **details: Any) -> Iterator[Json]:
        call = {"verb": verb, "to": to.name, **details, "finished": False}
        nesting = self.actor.system.nesting
        if to.system in nesting:  # Any other system was the tool's own, and is gone with it.
            call["system"] = nesting.index(to.system)
            self._calls.append(call)
        yield call
        call["finished"] = True

    async def collect(self, name: str) -> list[Letter]:
        letters = [letter for letter in self.uncollected if letter.to.name == name]
        for letter in letters:
            await wait_for(letter.settled, letter.possible_workers)
        if failure := self.actor.system.failure:
            raise failure
        self.uncollected[:] = [letter for letter in self.uncollected if letter not in letters]
        return letters

    async def _repeat(self, call: Json) -> None:
        system, name = self.actor.system.nesting[call["system"]], call["to"]
        try:
            match call["verb"]:
                case "tell":  # It had found room before, so it waits for none.
                    self.uncollected.append(calls.post(find(system, name), _restored(call)))
                case "ask" if "mishap" in call:
                    letter = calls.post(
                        find(system, name), _restored(call), call["schema"], asked=True
                    )
                    letter.earlier_failure = RecordedFailure(**call["mishap"])
                    await wait_for(letter.settled, letter.possible_workers)
                case "ask":
                    letter = calls.post(find(system, name), _restored(call), call["schema"])
                    await calls.answer_to(letter)
                case "collect":
                    await self.collect(name)
                case "stop" if name in system.actors:
                    await _stop_again(system.actors[name], call.get("cut_off_at"))
                case "spawn":
                    self._spawn(**call["arguments"])
        except ActorError as error:
            # Replay is quick, so waits may overlap that did not before. The message is delivered
            # all the same, and the agent has had its answer.
            if error.reason != "deadlock":
                raise


def current_outbox() -> Outbox | None:
    letter = current_letter()
    return letter.outbox if letter and isinstance(letter.outbox, Outbox) else None


async def _stop_again(actor: ActorState, cut_off_at: dict[str, int] | None) -> None:
    """A stop at once falls where it did before: after the answers that each actor had given."""
    for name, answered in reversed((cut_off_at or {}).items()):
        while (member := actor.system.actors.get(name)) and member.answered < answered:
            letter = member.letter or member.mailbox.next_for(member)
            if letter is None or letter.done:
                break
            try:
                await wait_for(letter.settled, letter.possible_workers)
            except ActorError:  # It is waiting for the agent that stops it.
                break
    await calls.stop(actor, now=cut_off_at is not None)


def stored(message: Message) -> Json:
    try:
        return {"message": stored_values.store(message)}
    except Exception:
        return {"unstorable": type(message).__name__}


def _restored(call: Json) -> Any:
    if kind := call.get("unstorable"):
        raise TypeError(f"a {kind} cannot be recorded; define its class at the top of a module")
    return stored_values.restore(call["message"])
