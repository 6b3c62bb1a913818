"""Giving a rebuilt thread the same preamble as its original, ahead of the history.

The *preamble* is what codex tells the model about its sandbox and surroundings. Codex writes it
when the thread first gets any item, from the settings of its last turn. Before any turn, those say
"read-only", and a thread that starts writable would mark its repository as trusted. So a rebuilt
thread first takes an empty turn, whose request is refused before it leaves. Its prefix then
matches the provider's prompt cache, and the reasoning that Claude has bound to that prefix.
"""

import contextlib
from dataclasses import replace
from typing import Any

from cowo._backend import Allowance, Ask, Billed, Observer, Signal, TurnRequest
from cowo._codex.threads import Thread, Threads
from cowo._codex.turn import Turn
from cowo._errors import CowoError, Postponed

_OWN_REQUEST_NUMBER = -2


async def write(threads: Threads, request: TurnRequest, observer: Observer, thread: Thread) -> None:
    empty = replace(request, prompt=None, history=(), reserve=0)
    thread.cut_off = False
    # The turn ends in the refusal. The real turn meets any other fault again, and reports it.
    with contextlib.suppress(CowoError):
        await Turn(threads, thread, empty, _RefusingObserver(observer)).run()
    thread.cut_off = True


class _RefusingObserver:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def notice(self, signal: Signal) -> None:
        if isinstance(signal, Billed) and signal.ask:  # A hook that cannot start lets one out.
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
