"""Building one frame of the live view: a heading, a progress bar, and the active tasks.

The frame is drawn from a `Board`, the current state of a run. Its cost does not grow with the total
number of tasks.
"""

import heapq
from collections import Counter

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from cowo._backend import Action
from cowo._events import State
from cowo._runs.board import Board, TaskRecord
from cowo._runs.transcripts import described
from cowo._views import words

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MOST_ROWS = 16
_WIDEST = 120
_HEADING_ROWS = 9


def frame(
    board: Board, title: str, spend: words.Spend, now: float, width: int, height: int
) -> RenderableType:
    width = min(width, _WIDEST)
    parts: list[RenderableType] = [_heading(board, title, now, width)]
    if not board.is_only_maps:
        parts += [_bar(board.counts, board.finished, width), _counts(board)]
    if rows := board.rows:
        if board.is_only_maps and rows.total:
            ended = rows.done + rows.failed
            counts: Counter[State] = Counter({"done": rows.done, "failed": rows.failed})
            counts["pending"] = rows.total - ended
            parts.append(_bar(counts, ended, width))
        parts.append(Text(words.row_tally(rows)))
    parts.append(_limits(board, spend))
    room = max(1, min(_MOST_ROWS, height - _HEADING_ROWS - len(board.failures)))
    if board.active or board.failures:
        parts += [Text(), *_rows(board, now, width, room)]
    return Group(*parts)


def _heading(board: Board, title: str, now: float, width: int) -> Table:
    clock = Text(words.duration(now - board.started_at))
    if board.paused:
        clock.append("  paused", "bold yellow")
    elif (left := board.seconds_left(now)) is not None:
        clock.append(f"  {words.time_left(left)}", "dim")
    row = Table.grid(expand=True, padding=(0, 1))
    row.width = width
    row.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
    row.add_column(no_wrap=True, justify="right")
    row.add_row(Text.assemble((words.line(title), "bold"), (f"  {board.run_id}", "dim")), clock)
    return row


def _bar(counts: Counter[State], finished: int, width: int) -> Text:
    total = counts.total()
    fraction = f" {finished:,}/{total:,}"
    cells = max(len(words.MARKS), width - len(fraction))
    bar = Text(no_wrap=True)
    so_far = 0
    present = [state for state in words.MARKS if counts[state]]
    for state in present:
        so_far += counts[state]
        # Every state gets at least one cell, so that one failure in ten thousand still shows.
        end = present.index(state) + 1 + (cells - len(present)) * so_far // total
        bar.append(("─" if state == "pending" else "━") * (end - len(bar)), words.MARKS[state][1])
    return bar.append(fraction, "bold")


def _counts(board: Board) -> Text:
    parts = []
    for state, (mark, colour) in words.MARKS.items():
        if count := board.counts[state]:
            reused = f" ({board.reused:,} reused)" if state == "done" and board.reused else ""
            parts.append(Text.assemble((mark, colour), f" {count:,} {state}", (reused, "dim")))
    return Text("  ", no_wrap=False, overflow="fold").join(parts)


def _limits(board: Board, spend: words.Spend) -> Text:
    limits = board.limits
    turns = f"{board.turns_running:,} of {limits.get('concurrency') or 0:,.0f} at once"
    text = Text(turns, "dim", no_wrap=False, overflow="fold")
    if (throttle := limits.get("throttle")) is not None:
        text.append(f" (rate limited to {throttle:,.0f})", "not dim yellow")
    return text.append(f" · {spend.against(limits.get('tokens'), limits.get('usd'))}")


def _rows(board: Board, now: float, width: int, room: int) -> list[Text]:
    working = [task for task in board.active.values() if task.kind not in ("each", "merge")]
    # Tasks that wait for a person come first. The rest stay in the order that they started.
    shown = heapq.nsmallest(room, working, key=lambda task: task.state != "waiting")
    names = [Text(words.line(task.name)) for task in (*shown, *board.failures)]
    column = min(max((name.cell_len for name in names), default=0), width * 2 // 5)

    rows = []
    for task, name in zip((*shown, *board.failures), names, strict=True):
        mark, colour = words.MARKS[task.state]
        if task.state == "running":
            mark = _SPINNER[int(now * 10 + task.id) % len(_SPINNER)]
        name.truncate(column, overflow="ellipsis", pad=True)
        elapsed = words.duration((task.ended_at or now) - (task.started_at or task.ended_at or now))
        tokens = words.amount(task.usage.total) if task.usage.total else ""
        number = f"#{task.id}".rjust(len(str(board.total)) + 1)
        row = Text.assemble(
            *((mark, colour), (f" {number} ", "dim"), name),
            *((f" {elapsed:>6} {tokens:>5}  ", "dim"), _activity(task)),
        )
        row.truncate(width, overflow="ellipsis")
        rows.append(row)
    if hidden := len(working) - len(shown):
        rows.insert(len(shown), Text(f"  and {hidden:,} more", "dim"))
    return rows


def _activity(task: TaskRecord) -> Text:
    if task.error:
        return Text(words.line(task.error), "red")
    if task.state == "waiting":
        return Text("waiting for approval", "yellow")
    if isinstance(task.activity, Action):
        return Text(words.line(described(task.activity)), "cyan")
    if task.activity:
        return Text(words.line(task.activity), "yellow")
    return Text("thinking" if task.kind == "agent" else "", "dim")
