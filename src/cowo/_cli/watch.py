"""`cowo watch`: the live view, drawn from a run's journal."""

import contextlib
import sys
import time

from cowo._cli.exits import EXIT_CODES
from cowo._cli.flags import Flag, RunId
from cowo._cli.output import print_json
from cowo._runs import journals, records
from cowo._runs.board import Board
from cowo._runs.data import as_data
from cowo._views import displays, pages
from cowo._views.tables import print_lines
from cowo._views.words import Spend, line

_POLL_SECONDS = 0.125


def watch(run: RunId, /, *, json: Flag = False) -> int:
    """Follow a run until it ends, and exit as it did. Ctrl-C leaves the run alone.

    Args:
        json: Print each event as a line of JSON, from the run's latest start on.
    """
    path = journals.find(run)
    with journals.opened(path) as journal, contextlib.ExitStack() as stack:
        follower = journals.Follower(journal, path.stem)
        board = Board(path.stem, lean=True)

        def spend() -> Spend:
            return Spend.of(follower.ledger())

        display = displays.display_for(sys.stdout, records.program_of(journal), spend)
        stack.callback(display.clear)

        shown: list[records.WaitingGate] = []
        follower.skip_to_latest_start()
        while True:
            # The status is read before the events, so that a run's final events are not missed.
            status = records.status_of(path, journal)
            with journals.collector_paused():
                for event in follower.news():
                    board.apply(event)
                    if json:
                        print_json(as_data(event), indent=None)
                    else:
                        display.notice(board, event)
            if not json:
                waiting = records.waiting_gates(journal, path.stem)
                for gate in (gate for gate in waiting if gate not in shown):
                    print_lines([*pages.gate_page(gate), []])
                    sys.stdout.flush()
                shown = waiting
            if status not in records.LIVE:
                break
            if not json:
                display.refresh([board])
            time.sleep(_POLL_SECONDS)

        display.clear()
        summary = records.summary_of(path, journal, records.totals_of(follower.ledger()))
        if status == "died":
            board.abandon(summary.ended_at or 0)
        ending = displays.closing_lines(board, spend(), status, summary.exit_code)
        print(ending, file=sys.stderr if json else None)
        if summary.error and not summary.exit_code:
            print(f"  {line(summary.error)}", file=sys.stderr if json else None)
    return summary.exit_code or EXIT_CODES.get(status, 1)
