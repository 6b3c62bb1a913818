"""The live view, which shows this process's runs on stderr from a background thread."""

import contextlib
import logging
import sys
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cowo import _events as events
from cowo._concurrency.shortages import start_daemon
from cowo._runtime import settings
from cowo._runtime.runtime import Runtime, current_runtime
from cowo._usage import Usage

if TYPE_CHECKING:
    from cowo._views.words import Spend

log = logging.getLogger("cowo")

_FRAME_SECONDS = 0.125
_terminal = threading.Lock()
"""The lock that the outermost `showing` block holds, so that a nested one starts no second view."""
_views: list["_View"] = []


@contextlib.contextmanager
def showing(wanted: bool | None, *, lines: bool = False, title: str = "") -> Iterator[None]:
    """Show the live view within the block.

    If `wanted` is None, the COWO_LIVE variable decides. If stderr cannot be redrawn, progress is
    printed as plain lines when `lines` is true, and is otherwise not shown.
    """
    runtime = current_runtime()
    if wanted is None:
        wanted = settings.switch(runtime.env, "COWO_LIVE")
    if not _terminal.acquire(blocking=False):
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.callback(_terminal.release)
        if wanted and sys.stderr and (lines or sys.stderr.isatty()):
            from cowo._views.displays import can_redraw

            if lines or can_redraw(sys.stderr):
                stack.enter_context(_View(runtime, title or Path(sys.argv[0]).name).running())
        yield


@contextlib.contextmanager
def views_hidden() -> Iterator[None]:
    """Clear the view off the terminal for the length of the block."""
    with contextlib.ExitStack() as stack:
        for view in list(_views):
            stack.enter_context(view.hidden())
        yield


class _View:
    def __init__(self, runtime: Runtime, title: str) -> None:
        from cowo._runs import board
        from cowo._views import displays

        self._runtime = runtime
        self._stream = sys.stderr
        self._events: deque[events.Event] = deque()
        self._boards: dict[str, board.Board] = {}
        self._lock = threading.Lock()
        self._hidden = False
        self._over = threading.Event()
        self._display = displays.display_for(self._stream, title, self._spend)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        sink = self._enqueue
        thread = start_daemon("view", self._keep_drawing)
        # Runs that are already open announced their limits before this view was listening.
        for run in list(self._runtime.runs):
            sink(events.LimitChanged(run.id, "concurrency", run.controls.concurrency))
            sink(events.LimitChanged(run.id, "tokens", self._runtime.budget.cap))
            sink(events.LimitChanged(run.id, "usd", self._runtime.budget.cap_usd))
        self._runtime.events.subscribe(sink)
        _views.append(self)
        try:
            yield
        finally:
            _views.remove(self)
            self._runtime.events.unsubscribe(sink)
            self._over.set()
            thread.join()

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        with self._lock:
            self._hidden = True
            self._display.clear()
        try:
            yield
        finally:
            self._hidden = False

    def _enqueue(self, event: events.Event) -> None:
        if not self._over.is_set():
            self._events.append(event)

    def _keep_drawing(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(self._display.clear)
                while not self._over.wait(_FRAME_SECONDS):
                    self._draw(last=False)
                self._draw(last=True)
        except OSError:  # The terminal was closed, and that must not end the run.
            pass
        except Exception:
            log.exception("The live view failed; the run goes on")
        self._over.set()

    def _draw(self, *, last: bool) -> None:
        from cowo._runs.board import Board
        from cowo._views.displays import closing_lines

        with self._lock:
            if self._hidden and not last:
                return
            for _ in range(len(self._events)):
                event = self._events.popleft()
                if (board := self._boards.get(event.run_id)) is None:
                    board = Board(event.run_id, lean=True)
                    self._boards[event.run_id] = board
                    board.started_at = event.at
                board.apply(event)
                self._display.notice(board, event)
                if isinstance(event, events.RunEnded):
                    self._display.clear()
                    del self._boards[event.run_id]
                    ending = closing_lines(board, self._spend(), event.status, event.exit_code)
                    print(ending, file=self._stream)
            if not last:
                self._display.refresh(list(self._boards.values()))

    def _spend(self) -> "Spend":
        from cowo._views.words import Spend

        budget = self._runtime.budget
        # Pricing a token loads the price list. That is slow, so it is done before taking the lock.
        for model in list(budget.ledger.by_model):
            budget.ledger.price(model, Usage(input=1))
        with self._runtime.admission.machine():
            return Spend.of(budget.ledger, rehearsed=self._runtime.rehearsal)
