"""The text that the command line prints for a recorded run, a task, or a gate awaiting approval."""

import shutil
import textwrap
import time
from collections.abc import Iterator

from cowo._runs.board import TaskRecord
from cowo._runs.records import RunRecord, RunSummary, WaitingGate
from cowo._runs.transcripts import transcript
from cowo._views import words
from cowo._views.tables import Line, Styled

RUN_HEADINGS = "RUN", "STATUS", "STARTED", "DONE", "SPEND", "PROGRAM"
TASK_HEADINGS = "#", "STATE", "TIME", "TOKENS", "COST", "TASK"


def run_row(run: RunSummary) -> Line:
    tokens = f"{words.amount(run.usage.total)} tok"
    spend = words.Spend.of_run(run).cost if run.priced_usd else tokens
    if run.usage.estimated:
        spend = f"~{spend}"
    done = f"{run.counts.get('done', 0):,}/{run.tasks:,}"
    return [words.line(run.id), _status(run), _when(run), done, spend, words.line(run.program)]


def run_page(run: RunRecord) -> Iterator[Line]:
    summary = run.summary
    now = time.time()
    took = words.duration((summary.ended_at or now) - (summary.started_at or now))
    spend = words.Spend.of_run(summary).against()
    yield [(summary.id, "bold"), "  ", _status(summary), f"  {words.line(summary.program)}"]
    yield [f"Started {_when(summary)} · {took} · {spend}"]
    counts = [words.counted(summary.tasks, "task"), words.tally(summary.counts)]
    yield [": ".join(filter(None, counts))]
    if inner := ", ".join(summary.inner_runs):
        yield [f"Its spend includes the runs inside it: {words.line(inner)}"]
    if ending := words.ending(summary):
        style = "bold" if summary.status == "piloted" else "bold red"
        yield from _passage("What ended the run", ending, style)
    if run.result is not None:
        result = _laid_out(run.result) if run.result_is_markdown else run.result
        yield from _passage("Latest result" if ending else "Result", result)
    for gate in run.gates:
        yield from gate_page(gate)
    yield []


def gate_page(gate: WaitingGate) -> Iterator[Line]:
    yield from _passage(f"Waiting for an answer: {gate.name}", gate.question, "bold yellow")
    yield from _passage("To answer", gate.how_to_answer)


def task_row(run: RunRecord, task: TaskRecord) -> Line:
    usd, tokens = run.cost(task)
    row: list[Styled | str] = [str(task.id), _state(task)]
    row.append("" if task.seconds is None else words.duration(task.seconds))
    row += [words.amount(tokens), words.dollars(usd)] if tokens else ["", ""]
    row.append(words.line(task.name, 60))
    if task.error and task.state != "skipped" and task.error.kind != "PilotEnded":
        row.append((f"  {words.first_line(task.error)}", "red"))
    # Once a task's work has landed, its branch may have been deleted, so it is not named.
    if (saved := task.changes) and task.outcome != "landed":
        row.append((f"  on {words.line(saved.branch)}", "dim"))
    if reason := task.outdated:
        row.append((f"  ran again: {words.line(reason)}", "yellow"))
    return row


def task_page(run: RunRecord, task: TaskRecord) -> Iterator[Line]:
    yield [(f"#{task.id} {words.line(task.name)}", "bold"), "  ", _state(task)]
    took = [] if task.seconds is None else [words.duration(task.seconds)]
    waited = [f"waited {words.duration(task.waited)} for a slot"] if task.waited >= 0.05 else []
    yield [" · ".join([task.kind, *took, *waited])]
    for spend in run.spend(task):
        usage = spend.usage
        usd = words.dollars(spend.usd)
        tokens = f"{usage.input:,} tokens in ({usage.cached:,} cached), {usage.output:,} out"
        if usage.estimated:
            tokens += f" ({usage.estimated:,} estimated)"
        yield [f"{words.line(spend.model)} · {tokens} · {usd}"]
    for entry in transcript(task):
        text = "\n".join(filter(None, [entry.subject, entry.text]))
        yield from _passage(entry.title, text, "bold red" if entry.failed else "bold")
    if gate := run.gate_of(task):
        yield from _passage("To answer", gate.how_to_answer)


def _passage(title: str, text: str, style: str = "bold") -> Iterator[Line]:
    yield from ([], [(words.line(title), style)])
    if text:  # The text is indented so that it cannot be mistaken for a heading.
        yield [textwrap.indent(words.block(text).rstrip(), "  ")]


def _laid_out(markdown: str) -> str:
    from cowo._views.markdown import as_text

    return as_text(markdown, min(shutil.get_terminal_size((100, 24)).columns, 120) - 2)


def _status(run: RunSummary) -> Styled:
    status = words.status(run)
    return status, words.STATUS_COLOURS.get(status, "yellow")


def _state(task: TaskRecord) -> Styled:
    return words.state(task), words.MARKS[task.shown_state][1]


def _when(run: RunSummary) -> str:
    return time.strftime("%b %d %H:%M", time.localtime(run.started_at)) if run.started_at else ""
