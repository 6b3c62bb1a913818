"""Formatting numbers, costs, states and untrusted text in the same way for every view."""

from collections.abc import Mapping
from dataclasses import dataclass

from cowo._admission.ledger import Ledger
from cowo._events import State
from cowo._runs.board import RowCounts, TaskRecord
from cowo._runs.records import RunSummary
from cowo._text import headline, printable
from cowo._usage import Usage

MARKS: dict[State, tuple[str, str]] = {
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("⊘", "magenta"),
    "skipped": ("↷", "bright_black"),
    "waiting": ("?", "yellow"),
    "running": ("●", "cyan"),
    "pending": ("○", "bright_black"),
}
"""Each state's sign and colour, in the order that they are listed."""
URGENCY: list[State] = ["failed", "waiting", "running", "cancelled", "done", "skipped", "pending"]
"""The states, ordered from the one that most needs a person's attention to the least."""
STATUS_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "died": "red"}
_ENDINGS = {
    "died": "Its process was killed, or the machine stopped. It can be resumed.",
    "interrupted": "It was cancelled or interrupted. It can be resumed.",
    "out of budget": "The budget refused some agents. It can be resumed with a larger one.",
}


@dataclass(frozen=True, slots=True)
class Spend:
    """The tokens and dollars that a run has used."""

    usage: Usage
    usd: float | None
    """The total cost, or None if a model has no known price."""
    estimated_usd: float | None
    priced_usd: float
    """The cost of the models that have a known price."""
    rehearsed: bool = False

    @classmethod
    def of(cls, ledger: Ledger, *, rehearsed: bool = False) -> "Spend":
        usd = ledger.usd()
        return cls(ledger.usage, usd, ledger.estimated_usd(), ledger.priced_usd(), rehearsed)

    @classmethod
    def of_run(cls, run: RunSummary) -> "Spend":
        return cls(run.usage, run.usd, run.estimated_usd, run.priced_usd)

    @property
    def cost(self) -> str:
        """Return the cost in dollars, with a plus sign if a model with no price was also used."""
        if self.usd is None and self.priced_usd:
            return f"{dollars(self.priced_usd)}+"
        return dollars(self.usd)

    @property
    def estimated(self) -> str:
        """Describe the part of the spend that no provider reported, or return "" if none."""
        if not self.usage.estimated:
            return ""
        tokens = f"{amount(self.usage.estimated)} tokens"
        return f"{dollars(self.estimated_usd) if self.estimated_usd else tokens} estimated"

    def against(self, cap: float | None = None, cap_usd: float | None = None) -> str:
        """Describe the spend, together with the limits on tokens and dollars if there are any."""
        if self.rehearsed:
            return "a rehearsal, with nothing spent"
        parts = [f"{amount(self.usage.total)}{'' if cap is None else f' of {amount(cap)}'} tokens"]
        if self.priced_usd or cap_usd is not None:
            parts += [f"{self.cost}{'' if cap_usd is None else f' of {dollars(cap_usd)}'}"]
        text = " · ".join(parts)
        return f"{text} ({self.estimated})" if self.estimated else text


def line(text: object, width: int = 200) -> str:
    """Return untrusted text as one line, with control characters replaced by visible escapes."""
    whole = str(text)
    start = " ".join(whole[: width * 4].split())
    if len(whole) > width * 4:
        start += "…"
    return printable(headline(start, width))


def first_line(text: object) -> str:
    first, _, rest = str(text).strip().partition("\n")
    return line(f"{first} …" if rest else first)


def block(text: str) -> str:
    """Return untrusted text with its line breaks kept, and other control characters escaped."""
    return printable(text.replace("\r\n", "\n"))


def amount(number: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{letter}" if number < 1e11 else f"{number / size:,.0f}B"
    return f"{number:.0f}"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "$?"
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(0, seconds):.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
    return f"{minutes // 60}h{minutes % 60:02}m"


def urgency(task: TaskRecord) -> int:
    return URGENCY.index(task.shown_state)


def status(run: RunSummary) -> str:
    """Return the run's status, or the exit code that its script chose."""
    return f"exit code {run.exit_code or 1}" if run.exited_by_choice else run.status


def state(task: TaskRecord) -> str:
    return line(task.outcome, 24) if task.outcome else "reused" if task.reused else task.state


def ending(run: RunSummary) -> str | None:
    """Return a description of what ended a run early, or None if there is nothing to explain.

    An exit code that the script chose is reported by `status` instead.
    """
    if run.error and run.exited_by_choice:
        return None if run.exit_code else run.error.message
    if run.error and run.status == "piloted":
        return run.error.message
    if run.error:
        return run.error.trace or str(run.error)
    return _ENDINGS.get(run.status)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def time_left(seconds: float) -> str:
    return f"about {duration(max(1, seconds))} left"


def row_tally(rows: RowCounts) -> str:
    total = "" if rows.total is None else f" of {rows.total:,}"
    reused = f" ({rows.reused:,} reused)" if rows.reused else ""
    failed = f", {rows.failed:,} failed" if rows.failed else ""
    return f"{rows.done:,}{total} rows done{reused}{failed}"


def tally(counts: Mapping[State, int]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in MARKS if counts.get(state))
