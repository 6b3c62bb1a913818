"""`cowo approve` and `cowo reject`. Each prints the question that it answers, on stderr."""

import contextlib
import sys

from cowo._cli.flags import Flag
from cowo._cli.output import print_json
from cowo._journal.gate_records import Answer
from cowo._runs import answers
from cowo._runs.journals import find
from cowo._runs.records import WaitingGate
from cowo._views import pages, words
from cowo._views.tables import print_lines


def approve(
    run: str, gate: str | None = None, *, value: str | None = None, json: Flag = False
) -> None:
    """Approve a gate that a run is waiting at.

    Args:
        run: The run's id, or "last".
        gate: The gate's name or number, if more than one is waiting.
        value: JSON, for a gate that asks for a value.
        json: Print the gate's name as JSON.
    """
    _answer(find(run).stem, gate, Answer(True, value), json)


def reject(
    run: str,
    gate: str | None = None,
    *,
    feedback: str | None = None,
    to: str | None = None,
    json: Flag = False,
) -> None:
    """Reject a gate, so that what follows it is skipped, or send the work back.

    Args:
        run: The run's id, or "last".
        gate: The gate's name or number, if more than one is waiting.
        feedback: Have the agents that did the work revise it. The gate then asks again.
        to: The one agent that the feedback is for.
        json: Print the gate's name as JSON.
    """
    _answer(find(run).stem, gate, Answer(False, feedback, to), json)


def _answer(run_id: str, name: str | None, answer: Answer, json: bool) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        if name is None and len(waiting := answers.waiting(run_id)) > 1:
            for each in waiting:
                print_lines(pages.gate_page(WaitingGate.of(each, run_id)))
        gate = answers.pick(run_id, name)
        print(words.block(gate.question).rstrip())
    answers.give(run_id, gate, answer)
    if json:
        print_json({"gate": gate.name, "approved": answer.approved})
    elif answer.text and not answer.approved:
        authors = [answer.to] if answer.to else gate.authors
        whom = words.line(authors[0]) if len(authors) == 1 else f"{len(authors):,} agents"
        print(f"Sent back to {whom}: {words.line(gate.name)}")
    else:
        print(f"{'Approved' if answer.approved else 'Rejected'}: {words.line(gate.name)}")
