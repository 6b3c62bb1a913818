"""This module defines the result and the plan of a migration, and shows them as text or Markdown.

A *place* is a file, or several that must change together. A place has *landed* if its change is on
the migration's branch, and is *left* if it still needs the change.
"""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cowo._planner.rendering import MARKDOWN, TEXT, Style
from cowo._text import first_few, shortened
from cowo._views.words import counted
from cowo.jobs._migration.places import Place

_REASON_KEPT = 2000
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class PlaceOutcome:
    """The final status of one place."""

    files: list[str]
    status: Literal["landed", "not needed", "left"]
    reason: str
    other_files: list[str] = field(default_factory=list)
    """The files outside the place that its change edits."""


@dataclass(frozen=True)
class MigrationOutcome:
    """The result of `cowo migrate`."""

    branch: str
    places: list[PlaceOutcome]
    flaky: list[str] = field(default_factory=list)
    """The tests that both failed and passed on the same files."""
    scratch: list[str] = field(default_factory=list)
    """The files that agents left behind, and that were thrown away."""
    notes: list[str] = field(default_factory=list)
    """The remarks that agents made for the user."""
    stopped: str | None = None
    """The reason why the migration ended early, if it did."""
    lost_tests: list[str] = field(default_factory=list)
    """The files that were places themselves, and lost a test or an assertion."""

    @property
    def is_done(self) -> bool:
        return not self.stopped and not self._having("left")

    def __str__(self) -> str:
        return "\n\n".join(self._blocks(TEXT))

    def _repr_markdown_(self) -> str:
        return "\n\n".join(self._blocks(MARKDOWN))

    def _having(self, status: str) -> list[PlaceOutcome]:
        return [place for place in self.places if place.status == status]

    def _blocks(self, style: Style) -> Iterator[str]:
        landed, unneeded, left = map(self._having, ("landed", "not needed", "left"))
        if not self.places and not self.stopped:
            yield "Nothing needed the change."
            return
        counts = {f"landed on {self.branch}": landed, "not needed": unneeded, "left": left}
        tally = ", ".join(f"{len(group):,} {fate}" for fate, group in counts.items() if group)
        verdict = "Done" if self.is_done else "Not done"
        yield style.line(f"{verdict}. Of {counted(len(self.places), 'place')}: {tally or 'none'}.")
        if self.stopped:
            yield style.line(f"It stopped early: {self.stopped}")
        by_reason: dict[str, list[str]] = {}
        for place in left:
            by_reason.setdefault(place.reason, []).extend(place.files)
        for reason, files in by_reason.items():
            said = textwrap.indent(TEXT.text(shortened(reason, _REASON_KEPT)), "    ")
            yield f"{style.heading('Left: ' + ', '.join(files), 3)}\n{said}"
        lists = {
            "Not needed": [f"{', '.join(place.files)}: {place.reason}" for place in unneeded],
            "Edits outside a place": [
                f"{', '.join(place.other_files)} (for {', '.join(place.files)})"
                for place in self.places
                if place.other_files
            ],
            "Tests removed or weakened in their own place": self.lost_tests,
            "Scratch files thrown away": first_few(self.scratch, _NAMES_SHOWN),
            "Flaky tests": self.flaky,
            "The agents' notes": first_few(self.notes, _NAMES_SHOWN),
        }
        for heading, items in lists.items():
            if items:
                yield f"{style.heading(heading, 3)}\n{style.bullets(items)}"


@dataclass(frozen=True)
class MigrationPlan:
    """The result of `cowo migrate --plan`."""

    groups: Sequence[Sequence[Place]]
    """The places, in one group for each agent."""
    run_id: str

    def __str__(self) -> str:
        return self._text(TEXT)

    def _repr_markdown_(self) -> str:
        return self._text(MARKDOWN)

    def _text(self, style: Style) -> str:
        places = [place for group in self.groups for place in group]
        summary = (
            f"{counted(len(places), 'place')}, for {counted(len(self.groups), 'agent')}. "
            f"Nothing is changed yet. To carry this out: cowo resume {self.run_id}"
        )
        return f"{style.bullets(map(_described, places))}\n\n{style.line(summary)}".strip()


def _described(place: Place) -> str:
    after = f" (after {', '.join(place.after)})" if place.after else ""
    task = f": {textwrap.shorten(place.task, 200)}" if place.task else ""
    return f"{', '.join(place.files)}{after}{task}"
