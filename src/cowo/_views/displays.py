"""The two ways to follow a live run in a terminal: a view that redraws itself, and plain lines.

Both read a `Board`, which holds the current state of one run and its tasks. The items of a
`cowo.map` are called rows.
"""

import os
import time
from collections.abc import Callable, Sequence
from typing import IO

from rich.console import Group

from cowo import _errors, _events as events
from cowo._events.encoding import RecordedError
from cowo._runs.board import Board, TaskRecord
from cowo._views import words
from cowo._views.footer import ROWS_LEFT, Footer
from cowo._views.frames import frame
from cowo._views.tables import console

_HEARTBEAT_SECONDS = 30
_ROW_COUNT_SECONDS = 10
_SLOW_STEP_SECONDS = 1


class Display:
    def notice(self, board: Board, event: events.Event) -> None:
        """React to an event that has just been applied to the board."""

    def refresh(self, boards: Sequence[Board]) -> None: ...

    def clear(self) -> None:
        """Remove the display until the next refresh, so that other code can use the terminal."""


def display_for(stream: IO[str], title: str, spend: Callable[[], words.Spend]) -> Display:
    return Redrawn(stream, title, spend) if can_redraw(stream) else Lines(stream, spend)


def can_redraw(stream: IO[str]) -> bool:
    terminal = console(stream)
    return stream.isatty() and terminal.is_interactive and terminal.encoding.startswith("utf")


class Redrawn(Display):
    """A display that redraws the runs' progress at the bottom of the terminal."""

    def __init__(self, stream: IO[str], title: str, spend: Callable[[], words.Spend]) -> None:
        self._console = console(stream)
        self._title = title
        self._spend = spend
        self._footer: Footer | None = None

    def refresh(self, boards: Sequence[Board]) -> None:
        # Nothing is drawn between graphs, when the script may be prompting the user.
        busy = [board for board in boards if board.finished < board.total]
        if not busy or _in_background(self._console.file):
            self.clear()
            return
        (width, height) = self._console.size
        spend = self._spend()
        now = time.time()
        share = height // len(busy)
        frames = [frame(board, self._title, spend, now, width, share) for board in busy]
        with self._console.capture() as drawn:
            self._console.print(Group(*frames), soft_wrap=False)
        if lines := drawn.get().splitlines()[: max(0, height - ROWS_LEFT)]:
            self._footer = self._footer or Footer(self._console.file)
            self._footer.draw(lines, (width, height))

    def clear(self) -> None:
        footer = self._footer
        self._footer = None
        if footer:
            footer.close()


class Lines(Display):
    """A display for logs and pipes. It prints a line when a task ends or something goes wrong.

    It also prints the overall progress from time to time.
    """

    def __init__(self, stream: IO[str], spend: Callable[[], words.Spend]) -> None:
        self._stream = stream
        self._spend = spend
        self._last_line_at = time.monotonic()
        self._last_progress_at = time.monotonic()
        self._last_row_error = ""

    def notice(self, board: Board, event: events.Event) -> None:
        match event:
            case events.RunStarted(resumed=resumed):
                self._print(event.at, f"run {board.run_id} {'resumed' if resumed else 'started'}")
            case events.TaskChanged() if (
                task := board.tasks.get(event.task_id)
            ) and _deserves_a_line(task, board):
                if task.kind == "map" or board.is_part_of_map(task):
                    self._print_row_failure(task, event.at)
                    return
                progress = f"[{board.finished:,}/{board.total:,}]"
                self._print(event.at, f"{progress} {_outcome(task)}")
            case events.Retrying(name=name, reason=reason):
                self._print(event.at, f"retrying {words.line(name, 60)}: {words.line(reason)}")
            case events.LimitChanged(_, "pause", value):
                self._print(event.at, "unpaused" if value is None else "paused")
            case events.LimitChanged(_, limit, value) if board.finished < board.total:
                shown = "lifted" if value is None else f"now {value:,.10g}"
                self._print(event.at, f"limit on {limit} {shown}")

    def refresh(self, boards: Sequence[Board]) -> None:
        # A map's finished rows get no lines of their own, so its progress is printed more often.
        if any(board.is_mapping for board in boards):
            is_due = time.monotonic() - self._last_progress_at > _ROW_COUNT_SECONDS
        else:
            is_due = time.monotonic() - self._last_line_at > _HEARTBEAT_SECONDS
        for board in boards if is_due else ():
            self._last_progress_at = time.monotonic()
            text = progress_of(board, self._spend())
            if board.paused:
                text = f"paused: {text}"
            if (left := board.seconds_left(time.time())) is not None:
                text += f" · {words.time_left(left)}"
            self._print(time.time(), text)

    def _print_row_failure(self, task: TaskRecord, at: float) -> None:
        """Print the failure of a map or one of its rows, unless it repeats the previous error."""
        if task.error and str(task.error) != self._last_row_error:
            self._last_row_error = str(task.error)
            self._print(at, _outcome(task))

    def _print(self, at: float, text: str) -> None:
        self._last_line_at = time.monotonic()
        self._stream.write(f"{time.strftime('%H:%M:%S', time.localtime(at))} {text}\n")
        self._stream.flush()


def progress_of(board: Board, spend: words.Spend) -> str:
    tasks = words.tally(board.counts) or "no tasks"
    reused = f" ({board.reused:,} reused)" if board.reused else ""
    parts = [words.row_tally(board.rows)] if board.rows else []
    if not board.is_only_maps:
        parts.append(tasks + reused)
    parts.append(spend.against(board.limits.get("tokens"), board.limits.get("usd")))
    return " · ".join(parts)


def closing_lines(board: Board, spend: words.Spend, status: str, exit_code: int | None) -> str:
    took = words.duration(board.latest_at - board.started_at)
    verb = {
        "out of budget": "ran out of budget",
        "interrupted": "was interrupted",
        "piloted": "ended its pilot",
        "failed": f"ended with exit code {exit_code}" if exit_code else "failed",
    }
    ending = f"run {board.run_id} {verb.get(status, status)} after {took}"
    return f"{ending}\n  {progress_of(board, spend)}"


def _in_background(terminal: IO[str]) -> bool:
    try:
        return os.tcgetpgrp(terminal.fileno()) != os.getpgrp()
    except OSError:  # The stream is not this process's controlling terminal.
        return False


def _deserves_a_line(task: TaskRecord, board: Board) -> bool:
    if task.state in ("failed", "cancelled"):
        return task.started_at is not None or not _ends_the_whole_run(task.error)
    if task.state == "done" and not task.reused and not board.is_part_of_map(task):
        return task.kind == "agent" or (task.seconds or 0) >= _SLOW_STEP_SECONDS
    return task.state == "waiting"


def _ends_the_whole_run(error: RecordedError | None) -> bool:
    """Return True for a fatal error, or for a cancellation that carries no error.

    Either one cancels every queued task, and a line for each would only repeat the same cause.
    """
    return error is None or issubclass(getattr(_errors, error.kind, object), _errors.FatalError)


def _outcome(task: TaskRecord) -> str:
    costs = [] if task.seconds is None else [words.duration(task.seconds)]
    costs += [f"{words.amount(task.usage.total)} tokens"] if task.usage.total else []
    return (
        f"{task.state} #{task.id} {words.line(task.name, 60)}"
        f"{' (' + ', '.join(costs) + ')' if costs else ''}"
        f"{': ' + words.line(task.error) if task.error else ''}"
    )
