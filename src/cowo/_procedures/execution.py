"""Running a procedure, and keeping the record of its steps.

Each step is one turn (a prompt and its answer) of the same conversation. With `single_turn`, all
the steps share one turn.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from cowo._agents.arguments.defaults import current_defaults
from cowo._agents.arguments.options import FILES, OWN_JOB, PER_SEND, names_in
from cowo._agents.session import Session
from cowo._concurrency.bridges import required_arguments
from cowo._concurrency.sync_calls import call_off_loop
from cowo._errors import CowoError, InvalidArgument
from cowo._procedures import prompts
from cowo._procedures.answers import (
    LastAnswer,
    StepAnswer,
    StepFailed,
    allows_none,
    as_last_answer,
    last_schema,
)
from cowo._procedures.definition import Definition
from cowo._procedures.models import (
    ExecutedStep,
    Execution,
    ProcedureResult,
    Verdict,
    verdict_with_reports,
)

# These options belong to the first or the last turn only. If they were set on the session, they
# would apply to every turn.
_FIRST_TURN = names_in(FILES)
_PER_TURN = {*_FIRST_TURN, *names_in(PER_SEND, OWN_JOB)}


async def execute(procedure: Definition, given: str) -> Execution[Any]:
    """Run the procedure. `given` is the validated input, as the text that the model reads."""
    defaults = _defaults_for(procedure)
    options = {**defaults, **procedure.options}
    instructions = prompts.instructions(
        procedure.name, procedure.description, procedure.mode, options.get("instructions")
    )
    own = {**_for_session(procedure.options), "instructions": instructions}
    *earlier, last = (
        [prompts.all_at_once(procedure.steps, given)]
        if procedure.single_turn
        else prompts.turn_by_turn(procedure.steps, given)
    )
    reports: list[str] = []

    def turn_options() -> dict[str, Any]:
        label = options.get("label", procedure.name)
        if earlier:
            label += f" {len(reports) + 1}/{len(procedure.steps)}"
        return {"label": label, **{name: options.get(name) for name in _FIRST_TURN if not reports}}

    conclude = functools.partial(_conclude, procedure, reports)

    async def completed(answer: StepAnswer) -> None:
        """Raise if the step failed. Asking for a new answer would invite a false success."""
        if not answer.completed:
            raise _failure(procedure, len(reports) + 1, answer.report)

    async def check_last(answer: Any, *cwd: Any) -> Any:
        answer = as_last_answer(answer)
        await completed(answer)
        if answer.output is None and not allows_none(output):
            return "You completed the procedure, so its output cannot be null."
        # The user's check gets the procedure's final output, not the model's raw answer.
        return await call_off_loop(check, conclude(answer).output, *cwd) if check else None

    output = _schema(procedure)
    check = options.get("check")
    try:
        async with Session[str](own, _for_session(defaults)) as thread:
            for prompt in earlier:
                done = await thread.send(
                    prompt, schema=StepAnswer, check=completed, **turn_options()
                )
                reports.append(done.report)
            answer = await thread.send(
                last,
                schema=last_schema(output),
                check=_named_like(check, check_last),
                **turn_options(),
            )
    except CowoError as error:
        error.results = dict(enumerate(reports, 1))
        raise
    return conclude(as_last_answer(answer))


def _defaults_for(procedure: Definition) -> dict[str, Any]:
    defaults = {**current_defaults(), **procedure.defaults}
    if defaults.get("worktree"):
        raise InvalidArgument(
            "a procedure cannot run in a worktree; give worktree= to the tasks that need it, "
            "not as a default",
            agent=procedure.name,
        )
    # If the procedure is among the default tools, remove it, so that it cannot call itself.
    others = (tool for tool in defaults.get("tools", ()) if tool.spec.name != procedure.tool_name)
    return {**defaults, "tools": tuple(others)}


def _for_session(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _PER_TURN}


def _schema(procedure: Definition) -> Any:
    if procedure.output is not None:
        return procedure.output
    return verdict_with_reports(len(procedure.steps)) if procedure.single_turn else Verdict


def _conclude(procedure: Definition, earlier: list[str], last: LastAnswer[Any]) -> Execution[Any]:
    """Build the result from the reports of the earlier steps and the last answer."""
    is_typed = procedure.output is not None
    observed = not procedure.single_turn
    answer: Any = last.output
    reports = [*earlier, last.report]
    if not observed:
        reports = [] if is_typed else answer.step_reports
    steps = [
        ExecutedStep(
            number=index + 1, instruction=procedure.steps[index], report=text, observed=observed
        )
        for index, text in enumerate(reports)
    ]
    if not is_typed:
        verdict = {name: getattr(answer, name) for name in Verdict.model_fields}
        answer = ProcedureResult(**verdict, executed_steps=steps)
    return Execution(answer, tuple(steps))


def _failure(procedure: Definition, number: int, report: str) -> StepFailed:
    step = None if procedure.single_turn and len(procedure.steps) > 1 else number
    error = StepFailed(f"{f'step {step}' if step else 'a step'} was not completed: {report}")
    error.step = step
    error.report = report
    return error


def _named_like(check: Callable[..., Any] | None, whole: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `whole` so that it has the name and the number of arguments of the user's check.

    The name is hashed into the key under which an answer is saved. The number of arguments tells
    whether the check needs the agent's folder, which matters when the agent runs on another
    machine.
    """

    async def with_folder(answer: Any, cwd: Any) -> Any:
        return await whole(answer, cwd)

    async def without(answer: Any) -> Any:
        return await whole(answer)

    wrapper = with_folder if check and required_arguments(check) > 1 else without
    wrapper.__name__ = getattr(check, "__name__", "check") if check else "completed"
    return wrapper
