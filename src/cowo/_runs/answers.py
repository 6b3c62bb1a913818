"""Approving or rejecting a gate: a task that waits for a person's decision.

The answer is written to the run's journal, so it can come from any process, and the run need not be
running.
"""

import contextlib
import enum
from collections.abc import Callable
from typing import Any, TypeVar

from cowo._errors import InvalidArgument
from cowo._journal import doorbell, gate_records
from cowo._journal.database import is_claimed
from cowo._journal.gate_records import Answer, GateRecord
from cowo._runs import journals
from cowo._runs.records import WaitingGate, waiting_gates
from cowo._runs.steering import RunNotLive, tell
from cowo._runtime.commands import pick_task
from cowo._runtime.runtime import current_runtime
from cowo._text import first_few, require_text

T = TypeVar("T")
_NAMES_SHOWN = 10


class _Unset(enum.Enum):
    NO_VALUE = enum.auto()


NO_VALUE = _Unset.NO_VALUE


def approve(run_id: str, gate: str | int | None = None, *, value: object = NO_VALUE) -> str:
    """Approve a run's gate, and return its name. A gate with a schema needs a `value`."""
    text = None
    if value is not NO_VALUE:
        from pydantic_core import PydanticSerializationError, to_json

        try:
            text = to_json(value, by_alias=True).decode()
        except PydanticSerializationError as error:
            raise InvalidArgument(f"the value cannot be written as JSON: {error}") from None
    return give(run_id, pick(run_id, gate), Answer(True, text))


def reject(
    run_id: str,
    gate: str | int | None = None,
    *,
    feedback: str | None = None,
    to: str | None = None,
) -> str:
    """Reject a run's gate, so that what follows it is skipped, and return its name.

    With `feedback`, the agents that did the work revise it, and the gate asks again. `to` names
    the one agent that should get the feedback.
    """
    return give(run_id, pick(run_id, gate), Answer(False, feedback, to))


def waiting(run_id: str) -> list[WaitingGate]:
    return _in_journal(run_id, lambda journal: waiting_gates(journal, run_id))


def pick(run_id: str, wanted: str | int | None) -> GateRecord:
    """Return the gate with the given name or task number, or for None the only waiting gate."""
    gates = _in_journal(run_id, gate_records.reached)
    unanswered = [gate for gate in gates if not gate.answer]
    if wanted is None and len(unanswered) == 1:
        return unanswered[0]
    # A rejected gate can be named and answered again, for the next resume. An approved gate cannot,
    # because the run may have acted on the approval.
    rejected = [gate for gate in gates if gate.answer and not gate.answer.approved]
    for candidates in unanswered, rejected:
        # Older journals store no task number for a gate, so it gets a placeholder.
        numbered = {gate.task_id or -index: gate for index, gate in enumerate(candidates)}
        names = {id: gate.name for id, gate in numbered.items()}
        if wanted is not None and (number := pick_task(names, wanted)) is not None:
            return numbered[number]
    if not unanswered:
        raise InvalidArgument(f"the run {run_id!r} has no gate waiting")
    problem = "name one" if wanted is None else f"{wanted!r} does not match exactly one"
    raise InvalidArgument(
        f"{problem} of the waiting gates: {_listed([g.name for g in unanswered])}"
    )


def give(run_id: str, gate: GateRecord, answer: Answer) -> str:
    """Validate and record an answer, wake the run if it is live, and return the gate's name."""
    if answer.approved:
        _require_fitting_value(run_id, gate, answer.text)
    elif answer.text is not None or answer.to is not None:
        _require_author(gate, answer)
    if not _in_journal(run_id, lambda journal: gate_records.answer_gate(journal, gate, answer)):
        raise InvalidArgument(f"the gate {gate.name!r} has just had another answer")
    if run := current_runtime().live_run(run_id):
        run.wake_gates()
    elif is_claimed(path := journals.find(run_id)):
        doorbell.ring(path)
    return gate.name


def _require_fitting_value(run_id: str, gate: GateRecord, text: str | None) -> None:
    if gate.schema is None and text is not None:
        raise InvalidArgument(f"the gate {gate.name!r} takes no value, as it has no schema")
    if gate.schema is None:
        return
    if text is None:
        raise InvalidArgument(f"the gate asks for a value: {gate.how_to_answer(run_id)}")
    # Ask the live run first, because only its process has the validators of the gate's Python type.
    # Otherwise the stored JSON Schema has to do.
    with contextlib.suppress(RunNotLive):
        if tell(run_id, "check_value", key=gate.key, text=text):
            return
    from cowo._flows.gates import read_value
    from cowo._schemas import output_schema

    read_value(output_schema(gate.schema), text)


def _require_author(gate: GateRecord, answer: Answer) -> None:
    """Raise unless the feedback can go to an author: an agent whose work the gate judges."""
    require_text("feedback", answer.text)
    if not gate.authors:
        raise InvalidArgument(
            f"no agent can take feedback for the gate {gate.name!r}: an agent's result must reach "
            "it directly, or through each() and steps without once="
        )
    if answer.to not in (None, *gate.authors):
        raise InvalidArgument(
            f"{answer.to!r} is not one of the gate's agents: {_listed(gate.authors)}"
        )


def _listed(names: list[str]) -> str:
    return ", ".join(first_few([*map(repr, names)], _NAMES_SHOWN))


def _in_journal(run_id: str, job: Callable[[Any], T]) -> T:
    """Call `job` with the run's journal, using the open one if the run is in this process."""
    if run := current_runtime().live_run(run_id):
        return run.journal.wait_for(job)
    with journals.opened(journals.find(run_id)) as journal:
        return job(journal)
