"""How the views show a map's rows."""

import io
import time

from cowo import events
from cowo._admission.ledger import Ledger
from cowo._runs.board import Board
from cowo._views import displays
from cowo._views.frames import frame
from cowo._views.words import Spend

SPEND = Spend.of(Ledger())


def mapping(*counts):
    """A board on which one map has reported these counts, ten seconds apart, the last just now."""
    board = Board("r")
    board.apply(events.TaskAdded("r", 1, "Label.", "map", (), None))
    for number, each in enumerate(counts, 1):
        at = time.time() - 10 * (len(counts) - number)
        board.apply(events.ItemsCounted("r", 1, "Label.", *each, at=at))
    return board


def test_the_time_left_goes_by_the_rows_that_were_asked():
    board = mapping((0, 0, 0, 1000), (500, 0, 500, 1000), (598, 2, 500, 1000))
    assert round(board.seconds_left(time.time())) == 40
    assert mapping((0, 0, 0, None), (5, 0, 0, None)).seconds_left(time.time()) is None

    screen = io.StringIO()
    displays.console(screen).print(frame(board, "map.py", SPEND, time.time(), 80, 24))
    for text in "600/1,000", "598 of 1,000 rows done (500 reused), 2 failed", "about 40s left":
        assert text in screen.getvalue()


def test_a_log_has_the_rows_and_the_time_left_and_one_line_for_one_cause(monkeypatch):
    monkeypatch.setattr(displays, "_ROW_COUNT_SECONDS", -1)
    log = io.StringIO()
    lines = displays.Lines(log, lambda: SPEND)
    board = mapping((0, 0, 0, 100), (50, 0, 0, 100))
    for number in 2, 3:
        board.apply(events.TaskAdded("r", number, "row", "agent", (), 1))
        board.apply(
            failure := events.TaskChanged("r", number, "row", "failed", False, OSError("x"))
        )
        lines.notice(board, failure)
    lines.refresh([board])
    assert [line[9:] for line in log.getvalue().splitlines()] == [
        "failed #2 row: OSError: x",
        "50 of 100 rows done · 0 tokens · about 10s left",
    ]
