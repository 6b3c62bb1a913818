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
from cowo._actors.cell import Cell
from cowo._actors.errors import ActorError
from cowo._actors.mailbox import Letter, Message, Mishap
from cowo._actors.waits import wait_for
from cowo._backend import Json
from cowo._codex.items import has_aborted_call
from cowo._errors import FatalError
from cowo._journal import stored_values

Verb = Literal["tell", "ask", "collect", "stop", "spawn"]


class Outbox:
    def __init__(self, cell: Cell, uncollected: list[Letter], spawn: Callable[..., object]) -> None:
        self.uncollected = uncollected
        """The agent's told messages, until it waits for their answers. They outlast the turn."""
        self.cell = cell
        self._calls_open = 0
        self._spawn = spawn
        self._deeds: list[Json] = []
        self._owed: list[Json] = []
        self._catching_up = asyncio.Lock()
        self._failure: Exception | None = None

    @property
    def replaying(self) -> bool:
        return self._catching_up.locked()

    def was_cut_off(self, new_history: Sequence[Json]) -> bool:
        """Whether these items end a call to another actor by saying that it was aborted."""
        ours = self._calls_open > 0 or "actor_" in str(new_history)
        return ours and has_aborted_call(new_history)

    def finished(self) -> list[Json]:
        """From any thread. A deed that was refused or cut off has had no effect to repeat."""
        return [deed for deed in list(self._deeds) if deed["finished"]]

    def owe(self, deeds: list[Json]) -> None:
        self._deeds, self._owed = list(deeds), list(deeds)

    async def catch_up(self) -> None:
        """Repeat what the recorded part of the turn did, in order."""
        async with self._catching_up:
            while self._owed and not self._failure:
                deed = self._owed.pop(0)
                try:
                    await self._repeat(deed)
                except FatalError as error:
                    self._failure = error
                except Exception as error:
                    what = f"its recorded {deed['verb']} of {deed['to']!r}"
                    self._failure = ActorError(f"{what} cannot be repeated: {error}", cause=error)
        if self._failure:
            raise self._failure

    @contextlib.asynccontextmanager
    async def acting(self) -> AsyncIterator[None]:
        """Around anything that the agent's tools do to actors."""
        self._calls_open += 1
        try:
            await self.catch_up()
            yield
        except Exception:
            if failure := next(filter(None, (h.failure for h in self.cell.hub.nesting)), None):
                # Told of this, the model would answer without its peers, and a resume keep that.
                self.cell.interrupt(failure)
                await anyio.sleep_forever()
            self._calls_open -= 1
            raise
        self._calls_open -= 1  # A cancelled call stays open.

    @contextlib.contextmanager
    def recording(self, verb: Verb, to: Cell, **details: Any) -> Iterator[Json]:
        deed = {"verb": verb, "to": to.name, **details, "finished": False}
        nesting = self.cell.hub.nesting
        if to.hub in nesting:  # Any other system was the tool's own, and is gone with it.
            deed["system"] = nesting.index(to.hub)
            self._deeds.append(deed)
        yield deed
        deed["finished"] = True

    async def collect(self, name: str) -> list[Letter]:
        letters = [letter for letter in self.uncollected if letter.to.name == name]
        for letter in letters:
            await wait_for(letter.settled, letter.takers)
        if failure := self.cell.hub.failure:
            raise failure
        self.uncollected[:] = [letter for letter in self.uncollected if letter not in letters]
        return letters

    async def _repeat(self, deed: Json) -> None:
        hub, name = self.cell.hub.nesting[deed["system"]], deed["to"]
        try:
            match deed["verb"]:
                case "tell":  # It had found room before, so it waits for none.
                    self.uncollected.append(calls.post(hub.find(name), _restored(deed)))
                case "ask" if "mishap" in deed:
                    letter = calls.post(hub.find(name), _restored(deed), deed["schema"], asked=True)
                    letter.mishap = Mishap(**deed["mishap"])
                    await wait_for(letter.settled, letter.takers)
                case "ask":
                    letter = calls.post(hub.find(name), _restored(deed), deed["schema"])
                    await calls.answer_to(letter)
                case "collect":
                    await self.collect(name)
                case "stop" if name in hub.cells:
                    await _stop_again(hub.cells[name], deed.get("cut_off_at"))
                case "spawn":
                    self._spawn(**deed["arguments"])
        except ActorError as error:
            # Replay is quick, so waits may overlap that did not before. The message is delivered
            # all the same, and the agent has had its answer.
            if error.reason != "deadlock":
                raise


async def _stop_again(cell: Cell, cut_off_at: dict[str, int] | None) -> None:
    """A stop at once falls where it did before: after the answers that each actor had given."""
    for name, answered in reversed((cut_off_at or {}).items()):
        while (member := cell.hub.cells.get(name)) and member.answered < answered:
            letter = member.letter or member.mailbox.next_for(member)
            if letter is None or letter.done:
                break
            try:
                await wait_for(letter.settled, letter.takers)
            except ActorError:  # It is waiting for the agent that stops it.
                break
    await calls.stop(cell, now=cut_off_at is not None)


def stored(message: Message) -> Json:
    try:
        return {"message": stored_values.store(message)}
    except Exception:
        return {"unstorable": type(message).__name__}


def _restored(deed: Json) -> Any:
    if kind := deed.get("unstorable"):
        raise TypeError(f"a {kind} cannot be recorded; define its class at the top of a module")
    return stored_values.restore(deed["message"])
