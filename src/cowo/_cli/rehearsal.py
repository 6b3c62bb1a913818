"""`cowo run --rehearse`, which runs a whole workflow on a scripted model, at no cost."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator

from cowo import _events as events
from cowo._api.controls import spent
from cowo._cli.output import print_json, stdout_to_stderr
from cowo._cli.runtimes import CommandRuntime, OfflineRuntime, export
from cowo._errors import InvalidArgument
from cowo._runs import answers
from cowo._runs.board import Board
from cowo._runs.data import as_data
from cowo._runtime import children
from cowo._runtime.run import status_of
from cowo._runtime.runtime import install, using
from cowo._views import words
from cowo._views.questions import terminal_is_attended
from cowo._views.shape import Group, grouped
from cowo.testing import invent, scripted_model

_NOTICE = (
    "Rehearsal: a scripted model answers every agent, and nothing is spent or kept.\n"
    "The script's own Python still runs for real, its steps included, even those with once=."
)
_MOST_LISTED = 60


@contextlib.contextmanager
def rehearsing(title: str, *, approve_gates: bool, json: bool) -> Iterator[None]:
    """Answer the block's agents with a scripted model, and then print an outline of what ran.

    The journal goes into a temporary home, where no real run can reuse its made-up answers.
    """
    heard: list[events.Event] = []

    def notice(event: events.Event) -> None:
        heard.append(event)
        if isinstance(event, events.TaskChanged) and event.state == "waiting":
            _answer_gate(event, approve_gates)

    print(_NOTICE, file=sys.stderr)
    # The script's threads and exit handlers can outlive the block below. This runtime keeps them
    # from reaching a real model.
    install(OfflineRuntime())
    with scripted_model() as model, using(CommandRuntime(model.env, rehearsal=True)) as runtime:
        export({**model.env, children.DRY_RUN: "rehearsal"})
        runtime.events.subscribe(notice)
        spent.set_price("scripted", input=1, output=10)  # A cap in dollars needs some price.
        try:
            with stdout_to_stderr() if json else contextlib.nullcontext():
                yield
        finally:
            boards = _boards(heard)
            if json:
                _print_data(boards, sys.exception())
            else:
                _print_outline(title, boards)


def _answer_gate(gate: events.TaskChanged, approve: bool) -> None:
    """Approve a gate if `approve` is set, or reject it if nobody is at the terminal to answer.

    Approval is never the default, since the Python code behind a gate runs for real.
    """
    if approve:
        schema = answers.pick(gate.run_id, gate.task_id).schema
        value = answers.NO_VALUE if schema is None else invent(schema)
        try:
            answers.approve(gate.run_id, gate.task_id, value=value)
        except InvalidArgument as refusal:  # A Python validator can ask for more than the schema.
            answers.reject(gate.run_id, gate.task_id)
            reason = words.line(refusal)
            print(f"No value was found for {words.line(gate.name)!r}: {reason}", file=sys.stderr)
    elif not terminal_is_attended():
        answers.reject(gate.run_id, gate.task_id)
        print(
            f"Nobody is here to answer the gate {words.line(gate.name)!r}, so what follows it is "
            "skipped. --approve-gates rehearses that too.",
            file=sys.stderr,
        )


def _boards(heard: list[events.Event]) -> list[Board]:
    """Replay the events into a `Board` of task states for each start of a run."""
    boards: list[Board] = []
    latest: dict[str, Board] = {}
    for event in heard:
        if isinstance(event, events.RunStarted):
            boards.append(Board(event.run_id))
            latest[event.run_id] = boards[-1]
        latest[event.run_id].apply(event)
    return [board for board in boards if board.tasks]


def _print_data(boards: list[Board], failure: BaseException | None) -> None:
    shown = "id", "name", "kind", "state", "upstream", "parent"
    tasks = [
        {"run_id": board.run_id, **{name: getattr(task, name) for name in shown}}
        for board in boards
        for task in board.tasks.values()
    ]
    outcome = {"status": status_of(failure), "agents": _agents_run(boards)}
    print_json({**outcome, "tasks": tasks, "error": as_data(failure)})


def _print_outline(title: str, boards: list[Board]) -> None:
    kinds = Counter(task.kind for board in boards for task in board.tasks.values())
    agents = _agents_run(boards)
    unused = kinds.pop("agent", 0) - agents
    others = [words.counted(kinds[kind], kind) for kind in ("step", "gate") if kinds[kind]]
    ran = words.counted(agents, "agent")
    if unused:
        ran += f" (and {unused:,} that did not run)"
    print(f"\nRehearsed {words.line(title)}: {', '.join([ran, *others])}.\n")

    groups = [group for board in boards for group in grouped(board.tasks) if group.tasks]
    numbers = {group: number for number, group in enumerate(groups, 1)}
    for group in groups[:_MOST_LISTED]:
        # A group without tasks is only a junction of edges, so list the groups before it instead.
        after = sorted(
            {
                numbers[up]
                for before in group.after
                for up in ([before] if before.tasks else before.after)
            }
        )
        waits = f"  (after {', '.join(map(str, after))})" if after else ""
        print(f"{numbers[group]:>4}  {_described(group)}{waits}")
    if len(groups) > _MOST_LISTED:
        print(f"      and {len(groups) - _MOST_LISTED:,} more; --json lists them all")
    print("\nWhere the graph depends on answers, as with each(), a real run's will differ.")


def _described(group: Group) -> str:
    first = group.tasks[0]
    count = len(group.tasks)
    states: Counter[events.State] = Counter(
        task.state for task in group.tasks if task.state != "done"
    )
    unfinished = f" [{words.tally(states) if count > 1 else first.state}]" if states else ""
    like = f"{count:,} like " if count > 1 else ""
    return f"{first.kind:<6} {like}{words.line(first.name, 48)}{unfinished}"


def _agents_run(boards: list[Board]) -> int:
    return sum(bool(task.requests) for board in boards for task in board.tasks.values())
