"""Giving a rebuilt thread the same preamble as its original, ahead of the history.

The *preamble* is what codex tells the model about its sandbox and surroundings. Codex writes it
when the thread first gets any item, from the settings of the thread's last turn. Before any turn
those settings say "read-only", because a thread that started writable would mark its repository as
trusted. So a thread that is rebuilt from a saved history first takes an empty turn, whose request
is refused before it is sent. The start of its requests then matches the original's, which the
provider's prompt cache and Claude's signed reasoning both require.
"""

import contextlib
from dataclasses import replace
from typing import Any

from cowo._backend import Allowance, Ask, Billed, Observer, Signal, TurnRequest
from cowo._codex.thread_setup.threads import Thread, Threads
from cowo._codex.turns.turn import TurnRunner
from cowo._errors import CowoError, Postponed

_OWN_REQUEST_NUMBER = -2


async def write(threads: Threads, request: TurnRequest, observer: Observer, thread: Thread) -> None:
    empty = replace(request, prompt=None, history=(), reserve=0)
    thread.cut_off = False
    # This turn is meant to fail with the refusal. If it fails for another reason, the real turn
    # will meet that error too, and report it.
    with contextlib.suppress(CowoError):
        await TurnRunner(threads, thread, empty, _RefusingObserver(observer)).run()
    thread.cut_off = True


class _RefusingObserver:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def notice(self, signal: Signal) -> None:
        # If the hook that holds requests fails, the request is sent after all, and must be billed.
        if isinstance(signal, Billed) and signal.ask:
            ask = replace(signal.ask, number=_OWN_REQUEST_NUMBER)
            self._observer.notice(replace(signal, ask=ask))

    async def admit(self, ask: Ask) -> None:
        raise Postponed("this turn only writes the preamble")

    async def saved(self) -> None:
        pass

    def allowance(self) -> Allowance | None:
        return None

    async def call_tool(self, name: str, arguments: Any) -> tuple[str, bool]:
        raise Postponed("this turn only writes the preamble")
