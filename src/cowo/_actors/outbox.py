"""The log of what an agent does to other actors during one turn (its answer to one message).

A resumed run replays a saved answer without calling the agent's tools, and mailboxes live only in
memory. The outbox is therefore saved with the answer and its calls are repeated. Otherwise a
resumed run would lose every message that the agent believes it has sent.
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
from cowo._codex.protocol.items import has_aborted_call
from cowo._errors import FatalError
from cowo._journal import stored_values

Verb = Literal["tell", "ask", "collect", "stop", "spawn"]


class Outbox:
    def __init__(
        self, actor: ActorState, uncollected: list[Letter], spawn: Callable[..., object]
    ) -> None:
        self.uncollected = uncollected
        """The messages sent with `tell` whose answers the agent has not collected yet.

        The list is shared between the agent's turns.
        """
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
        """Return True if the new history shows that a call to another actor was aborted."""
        ours = self._calls_open > 0 or "actor_" in str(new_history)
        return ours and has_aborted_call(new_history)

    def finished(self) -> list[Json]:
        """Return the calls to save. This is safe to call from any thread.

        A call that was refused or cut off is left out, since it has no effect to repeat.
        """
        return [call for call in list(self._calls) if call["finished"]]

    def queue_replay(self, recorded: list[Json]) -> None:
        self._calls = list(recorded)
        self._to_replay = list(recorded)

    async def replay(self) -> None:
        """Repeat, in order, the recorded calls that have not been repeated yet."""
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
        """Wrap a new call to another actor, and first repeat any recorded calls."""
        self._calls_open += 1
        try:
            await self.replay()
            yield
        except Exception:
            failures = (system.failure for system in self.actor.system.nesting)
            if failure := next(filter(None, failures), None):
                # The system has failed, so interrupt the turn. If the model saw the error, it would
                # answer without its peers, and a resumed run would keep that answer.
                self.actor.interrupt(failure)
                await anyio.sleep_forever()
            self._calls_open -= 1
            raise
        self._calls_open -= 1  # A cancelled call stays counted, for `was_cut_off`.

    @contextlib.contextmanager
    def recording(self, verb: Verb, to: ActorState, **details: Any) -> Iterator[Json]:
        """Log a call, and mark it as finished if the block ends without an error."""
        call = {"verb": verb, "to": to.name, **details, "finished": False}
        nesting = self.actor.system.nesting
        if to.system in nesting:
            # Any other system was opened by the tool itself and ends with the tool call, so calls
            # to it need no replay.
            call["system"] = nesting.index(to.system)
            self._calls.append(call)
        yield call
        call["finished"] = True

    async def collect(self, name: str) -> list[Letter]:
        """Wait for the answers to the uncollected messages sent to `name`, and return them."""
        letters = [letter for letter in self.uncollected if letter.to.name == name]
        for letter in letters:
            await wait_for(letter.settled, letter.possible_workers)
        if failure := self.actor.system.failure:
            raise failure
        self.uncollected[:] = [letter for letter in self.uncollected if letter not in letters]
        return letters

    async def _repeat(self, call: Json) -> None:
        system = self.actor.system.nesting[call["system"]]
        name = call["to"]
        try:
            match call["verb"]:
                case "tell":
                    # The original call found room in the mailbox, so this does not wait for any.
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
            # Replay is faster than the original run, so waits can overlap that did not before. Such
            # a deadlock is harmless: the message is still delivered, and the agent already has its
            # answer.
            if error.reason != "deadlock":
                raise


def current_outbox() -> Outbox | None:
    letter = current_letter()
    return letter.outbox if letter and isinstance(letter.outbox, Outbox) else None


async def _stop_again(actor: ActorState, cut_off_at: dict[str, int] | None) -> None:
    """Repeat a recorded `stop`.

    For `stop(now=True)`, `cut_off_at` holds the number of answers that each actor had given. Each
    actor gets to give that many again before it is stopped.
    """
    for name, answered in reversed((cut_off_at or {}).items()):
        while (member := actor.system.actors.get(name)) and member.answered < answered:
            letter = member.letter or member.mailbox.next_for(member)
            if letter is None or letter.done:
                break
            try:
                await wait_for(letter.settled, letter.possible_workers)
            except ActorError:  # Deadlock: the member is waiting for the agent that stops it.
                break
    await calls.stop(actor, now=cut_off_at is not None)


def stored(message: Message) -> Json:
    """Return a message in the form in which the journal saves it, or a note that it has none."""
    try:
        return {"message": stored_values.store(message)}
    except Exception:
        return {"unstorable": type(message).__name__}


def _restored(call: Json) -> Any:
    if kind := call.get("unstorable"):
        raise TypeError(f"a {kind} cannot be recorded; define its class at the top of a module")
    return stored_values.restore(call["message"])
