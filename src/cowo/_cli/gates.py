"""`cowo approve` and `cowo reject`, which answer a gate: a task that waits for a person.

Each command prints the question that it answers on stderr.
"""

import contextlib
import sys

from cowo._cli.flags import JsonFlag, RunId
from cowo._cli.output import print_outcome
from cowo._journal.gate_records import Answer
from cowo._runs import answers
from cowo._runs.journals import find
from cowo._views import pages, words
from cowo._views.tables import print_lines


def approve(
    run: RunId, gate: str | None = None, *, value: str | None = None, json: JsonFlag = False
) -> None:
    """Approve a gate that a run is waiting at.

    Args:
        gate: The gate's name or number, if more than one is waiting.
        value: JSON, for a gate that asks for a value.
    """
    _answer(run, gate, Answer(True, value), json)


def reject(
    run: RunId,
    gate: str | None = None,
    *,
    feedback: str | None = None,
    to: str | None = None,
    json: JsonFlag = False,
) -> None:
    """Reject a gate, so that what follows it is skipped, or send the work back.

    Args:
        gate: The gate's name or number, if more than one is waiting.
        feedback: Have the agents that did the work revise it. The gate then asks again.
        to: The one agent that the feedback is for.
    """
    _answer(run, gate, Answer(False, feedback, to), json)


def _answer(run: str, name: str | None, answer: Answer, json: bool) -> None:
    run_id = find(run).stem
    with contextlib.redirect_stdout(sys.stderr):
        if name is None and len(waiting := answers.waiting(run_id)) > 1:
            for candidate in waiting:
                print_lines(pages.gate_page(candidate))
        gate = answers.pick(run_id, name)
        print(words.block(gate.question).rstrip())
    answers.give(run_id, gate, answer)
    verdict = "Approved" if answer.approved else "Rejected"
    if answer.text and not answer.approved:
        authors = [answer.to] if answer.to else gate.authors
        whom = words.line(authors[0]) if len(authors) == 1 else f"{len(authors):,} agents"
        verdict = f"Sent back to {whom}"
    data = {"gate": gate.name, "approved": answer.approved}
    print_outcome(f"{verdict}: {words.line(gate.name)}", data, json=json)
