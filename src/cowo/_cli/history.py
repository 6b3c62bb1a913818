"""`cowo runs`, `cowo show` and `cowo prune`."""

import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from cowo._cli.flags import Flag
from cowo._cli.output import print_json
from cowo._events import State
from cowo._events.encoding import RecordedError
from cowo._runs import records
from cowo._runs.board import TaskRecord, TurnRecord
from cowo._runs.data import as_data, run_data, task_data
from cowo._runs.records import RunRecord, RunSummary
from cowo._views import words
from cowo._views.displays import console

_TASKS_SHOWN = 50
_URGENCY = ["failed", "waiting", "running", "cancelled", "done", "skipped", "pending"]


def runs(*, limit: int = 20, json: Flag = False) -> None:
    """List this project's runs, the latest first.

    Args:
        limit: How many to list.
        json: Print them as JSON.
    """
    found = records.recent(limit)
    if json:
        print_json(as_data(found))
    elif not found:
        print("This project has no runs yet.")
    else:
        _print_table(
            ["RUN", "STATUS", "STARTED", "DONE", "SPEND", "PROGRAM"], [*map(_run_row, found)]
        )


def show(
    run: str,
    task: str | None = None,
    /,
    *,
    state: State | None = None,
    all: Flag = False,
    json: Flag = False,
) -> None:
    """Show a run's tasks, or one task's prompt, commands, answer, error and usage.

    Args:
        run: The run's id, or "last".
        task: A task's number or name.
        state: List only the tasks in this state.
        all: List every task, and not just the 50 that most need a look.
        json: Print it as JSON, with every task.
    """
    record = records.load(run)
    if task is not None:
        found = record.task(task)
        if json:
            print_json(task_data(record, found, in_full=True))
        else:
            _print_lines(_task_page(record, found))
        return

    record.tasks = [each for each in record.tasks if state in (None, each.state)]
    if json:
        print_json(run_data(record))
        return
    _print_lines(_run_heading(record.summary))
    urgent = sorted(record.tasks, key=lambda each: _URGENCY.index(each.state))
    shown = sorted(urgent[: None if all else _TASKS_SHOWN], key=lambda each: each.id)
    if shown:
        _print_table(["#", "STATE", "TIME", "TOKENS", "TASK"], [*map(_task_row, shown)])
    if hidden := len(urgent) - len(shown):
        print(f"and {hidden:,} more; --all lists them")


def prune(
    *run: str,
    days: float = 30,
    unfinished: Flag = False,
    branches: Flag = False,
    dry_run: Annotated[Flag, Parameter(alias="-n")] = False,
    json: Flag = False,
) -> None:
    """Delete the runs that succeeded long ago. Live runs are never touched.

    Args:
        run: Delete these runs instead, whatever their age and status.
        days: How long ago a run must have ended.
        unfinished: Also delete runs that did not succeed, with the paid work a resume would use.
        branches: Also delete the agents' git branches that have landed on another branch.
        dry_run: Only say what would be deleted.
        json: Print the runs' ids as JSON.
    """
    from cowo._git import landed_branches

    pruned = records.prune(run, days=days, unfinished=unfinished, dry_run=dry_run)
    landed = landed_branches(Path.cwd(), delete=branches and not dry_run)
    if json:
        listed = {"branches": landed} if branches else {}
        print_json({"runs": pruned, **listed, "deleted": not dry_run})
    else:
        count = f"{'Would delete' if dry_run else 'Deleted'} {words.counted(len(pruned), 'run')}."
        print(*map(words.line, pruned), count, sep="\n")
        if landed:
            fate = "Would delete" if dry_run else "Deleted"
            fate = fate if branches else "`cowo prune --branches` deletes"
            print(f"{fate} the branches that have landed:", *landed, sep="\n  ")


def _run_row(run: RunSummary) -> list[Text | str]:
    spend = words.dollars(run.usd) if run.usd else f"{words.amount(run.usage.total)} tok"
    done = f"{run.counts.get('done', 0):,}/{run.tasks:,}"
    return [words.line(run.id), _status(run), _when(run), done, spend, words.line(run.program)]


def _run_heading(run: RunSummary) -> Iterator[Text | str]:
    took = words.duration((run.ended_at or time.time()) - (run.started_at or time.time()))
    spend = words.Spend(run.usage.total, run.usd).against()
    yield Text.assemble((run.id, "bold"), "  ", _status(run), f"  {words.line(run.program)}")
    yield f"Started {_when(run)} · {took} · {spend}"
    yield ": ".join(filter(None, [words.counted(run.tasks, "task"), words.tally(run.counts)]))
    if run.inner_runs:
        yield f"Its spend includes the runs inside it: {words.line(', '.join(run.inner_runs))}"
    yield from _error("Error", run.error)
    yield ""


def _task_row(task: TaskRecord) -> list[Text | str]:
    name = Text(words.line(task.name, 60))
    if task.error and task.state != "skipped":
        name.append(f"  {words.line(task.error)}", "red")
    took = "" if task.seconds is None else words.duration(task.seconds)
    tokens = words.amount(task.usage.total) if task.usage.total else ""
    return [str(task.id), _state(task), took, tokens, name]


def _task_page(run: RunRecord, task: TaskRecord) -> Iterator[Text | str]:
    yield Text.assemble((f"#{task.id} {words.line(task.name)}", "bold"), "  ", _state(task))
    facts = [task.kind, *(words.line(turn.model) for turn in task.turns[:1])]
    facts += [] if task.seconds is None else [words.duration(task.seconds)]
    if (usage := task.usage).total:
        facts += [f"{usage.input:,} tokens in ({usage.cached:,} cached), {usage.output:,} out"]
        facts += [] if (usd := run.usd(task)) is None else [words.dollars(usd)]
    yield " · ".join(facts)
    for number, turn in enumerate(task.turns, 1):
        yield from _turn(turn, f" (turn {number})" * (len(task.turns) > 1))
        if turn is not task.turns[-1] or not task.error:
            yield from _error(f"Error (turn {number})", turn.error)
    yield from _error("Skipped because of" if task.state == "skipped" else "Error", task.error)


def _turn(turn: TurnRecord, which: str) -> Iterator[Text | str]:
    yield from _passage(f"Prompt{which}", turn.prompt)
    for action in turn.actions:
        text = f"{words.described(action)}\n{action.output}"
        yield from _passage(f"{action.kind.capitalize()}, {action.status}", text)
    for message in turn.messages:
        yield from _passage("Steered with", message)
    yield from _passage(f"Answer{which}", turn.answer)


def _error(title: str, error: RecordedError | None) -> Iterator[Text | str]:
    return _passage(title, (error.trace or str(error)) if error else None)


def _passage(title: str, text: str | None) -> Iterator[Text | str]:
    if text:  # Indented, so that it cannot pass for a heading.
        yield from ("", Text(title, "bold"), textwrap.indent(words.block(text).rstrip(), "  "))


def _status(run: RunSummary) -> Text:
    return Text(run.status, words.STATUS_COLOURS.get(run.status, "yellow"))


def _state(task: TaskRecord) -> Text:
    return Text("reused" if task.reused else task.state, words.MARKS[task.state][1])


def _when(run: RunSummary) -> str:
    return time.strftime("%b %d %H:%M", time.localtime(run.started_at)) if run.started_at else ""


def _print_lines(lines: Iterator[Text | str]) -> None:
    terminal = console(sys.stdout)
    for line in lines:
        terminal.print(line)


def _print_table(headings: list[str], rows: Sequence[Sequence[Text | str]]) -> None:
    """Only the last column gives way to a narrow terminal, so that ids can be copied whole."""
    table = [
        [Text(heading, "dim") for heading in headings],
        *([*map(Text.assemble, r)] for r in rows),
    ]
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    terminal = console(sys.stdout)
    room = max(12, terminal.width - sum(width + 2 for width in widths[:-1]))
    for *cells, last in table:
        for cell, width in zip(cells, widths, strict=False):
            cell.align("left", width)
        if terminal.is_terminal:
            last.truncate(room, overflow="ellipsis")
        terminal.print(Text("  ").join([*cells, last]))
