"""`cowo runs`, `cowo show`, `cowo report` and `cowo prune`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from cowo._cli.flags import Flag, JsonFlag, OutputFile, RunId
from cowo._cli.output import print_json, print_outcome
from cowo._events import State
from cowo._runs import records
from cowo._runs.board import TaskRecord
from cowo._runs.data import as_data, run_data, task_data
from cowo._runs.journals import collector_paused
from cowo._views import pages, words
from cowo._views.tables import print_lines, print_table

_TASKS_SHOWN = 50


def runs(*, limit: int = 20, json: JsonFlag = False) -> None:
    """List this project's runs, the latest first.

    Args:
        limit: How many to list.
    """
    found = records.recent(limit)
    if json:
        print_json(as_data(found))
    elif not found:
        print("This project has no runs yet.")
    else:
        print_table(pages.RUN_HEADINGS, map(pages.run_row, found))


@collector_paused()
def show(
    run: RunId,
    task: str | None = None,
    /,
    *,
    state: State | None = None,
    sort: Literal["number", "cost", "time"] = "number",
    all: Flag = False,
    json: Flag = False,
) -> None:
    """Show a run's outcome and tasks, or one task's transcript.

    Args:
        task: A task's number or name.
        state: List only the tasks in this state.
        sort: By cost or time, the largest comes first.
        all: List every task, and not just the 50 that most need a look.
        json: Print it as JSON, with every task.
    """
    record = records.load(run)
    if task is not None:
        found = record.task(task)
        if json:
            print_json(task_data(record, found, in_full=True))
        else:
            print_lines(pages.task_page(record, found))
        return

    def size(task: TaskRecord) -> tuple[float, float]:
        usd, tokens = record.cost(task)
        return (task.seconds or 0, 0) if sort == "time" else (usd or 0, tokens)

    record.tasks = [row for row in record.tasks if state in (None, row.state)]
    if sort != "number":
        record.tasks.sort(key=size, reverse=True)
    if json:
        print_json(run_data(record))
        return
    print_lines(pages.run_page(record))
    shown = record.tasks[: None if all else _TASKS_SHOWN]
    if sort == "number" and not all:
        costliest = sorted((row for row in record.tasks if row.history), key=size, reverse=True)
        urgent = sorted(dict.fromkeys([*costliest, *record.tasks]), key=words.urgency)
        shown = sorted(urgent[:_TASKS_SHOWN], key=lambda row: row.id)
    if shown:
        print_table(pages.TASK_HEADINGS, (pages.task_row(record, row) for row in shown))
    if hidden := len(record.tasks) - len(shown):
        print(f"and {hidden:,} more; --all lists them")


def report(run: RunId, /, *, output: OutputFile = None, json: JsonFlag = False) -> None:
    """Write a run's report as one HTML page that works offline. It holds prompts and answers.

    Args:
        output: The file to write. By default RUN.html.
    """
    from cowo._views.report import report as write_report

    path = write_report(run, output)
    print_outcome(f"Wrote {words.line(path, 4096)}", {"path": str(path.absolute())}, json=json)


def prune(
    *run: str,
    days: float = 30,
    unfinished: Flag = False,
    branches: Flag = False,
    dry_run: Annotated[Flag, Parameter(alias="-n")] = False,
    json: JsonFlag = False,
) -> None:
    """Delete the runs that succeeded long ago, and kept worktrees. Live runs are never touched.

    Args:
        run: Delete these runs instead, whatever their age and status.
        days: How long ago a run must have ended.
        unfinished: Also delete runs that did not succeed, with the paid work a resume would use.
        branches: Also delete the agents' git branches that have landed on another branch.
        dry_run: Only say what would be deleted.
    """
    from cowo import _git as git

    pruned = records.prune(run, days=days, unfinished=unfinished, dry_run=dry_run)
    folders: list[str] = []
    landed: list[str] = []
    if git.has_commit(Path.cwd(), "HEAD"):
        repo = git.Repository.containing(Path.cwd())
        with git.file_errors("remove what agents left"):
            folders = [] if run else list(map(str, git.kept_worktrees(repo, delete=not dry_run)))
            landed = git.landed_branches(repo, delete=branches and not dry_run)
            git.forget_retired_branches(repo, [] if dry_run else pruned)
    if json:
        listed = {"branches": landed} if branches else {}
        listed |= {"worktrees": folders} if folders else {}
        print_json({"runs": pruned, **listed, "deleted": not dry_run})
        return
    fate = "Would delete" if dry_run else "Deleted"
    print(*map(words.line, pruned), f"{fate} {words.counted(len(pruned), 'run')}.", sep="\n")
    if folders:
        print(f"{fate} the worktrees that were kept:", *folders, sep="\n  ")
    if landed:
        fate = fate if branches else "`cowo prune --branches` deletes"
        print(f"{fate} the branches that have landed:", *landed, sep="\n  ")
