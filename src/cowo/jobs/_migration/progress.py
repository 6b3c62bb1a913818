"""This module tracks the state of each file in a migration, and decides which get another try.

A *place* is a file, or several that must change together. A change has *landed* once it is on the
migration's branch. A place is *left* if it still needs the change. There is no I/O here.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cowo._flows.landing_work import TAKEN_OFF
from cowo.jobs._migration.outcome import PlaceOutcome
from cowo.jobs._migration.places import Place

_NOT_REACHED = "The migration ended before this place was done."
_STILL_NEEDED = "A last look at the result shows that it still needs the change."
_MOST_FRUITLESS_TRIES = 2


@dataclass(eq=False)
class Standing:
    """The current state that the files of one place share."""

    fault: str | None
    """The reason why the place is left, or None if it is done."""
    remark: str = ""
    """The agent's own summary of its work on the place."""
    is_final: bool = False
    """This is True if another agent would be a waste, as when a change could not be repaired."""
    other_files: list[str] = field(default_factory=list)
    is_half_made: bool = False
    """This is True if a landed change is incomplete, by its agent's word. A search may miss that.
    """


class MigrationProgress:
    def __init__(self) -> None:
        self.changed: set[str] = set()
        """The files that a landed commit edits."""
        self.tries: Counter[str] = Counter()
        self._fruitless: Counter[str] = Counter()
        self._standings: dict[str, Standing] = {}

    def note(self, files: Sequence[str], standing: Standing, *, has_landed: bool = False) -> None:
        """Record how an agent's try at a place ended."""
        self.tries.update(files)
        self._fruitless.update(() if has_landed else files)
        for file in files:
            if earlier := self._standings.get(file):
                standing.other_files = sorted({*earlier.other_files, *standing.other_files})
            self._standings[file] = standing

    def note_found(self, found: Sequence[Place], *, is_exact: bool) -> None:
        """Record the places that a search of the branch says still need the change.

        An exact search (`--find`) also marks other files as done, unless they are half made.
        """
        wanted = {file for place in found for file in place.files}
        for file, standing in self._standings.items():
            if is_exact and file not in wanted and not standing.is_half_made:
                self._standings[file] = Standing(None, standing.remark, False, standing.other_files)
            elif file in wanted and not standing.fault:
                standing.fault = f"{_STILL_NEEDED} {standing.remark}".strip()
        for place in found:
            waiting = Standing(_NOT_REACHED)
            for file in place.files:
                self._standings.setdefault(file, waiting)

    def keep_off(self, files: Iterable[str]) -> None:
        """Stop trying those of `files` that are not done, as the user has undone their change."""
        for file in files:
            if (standing := self._standings.get(file)) and standing.fault:
                self._standings[file] = Standing(TAKEN_OFF, is_final=True)

    def is_worth_a_try(self, place: Place) -> bool:
        return not any(
            self._standings[file].is_final or self._fruitless[file] >= _MOST_FRUITLESS_TRIES
            for file in place.files
        )

    def unfinished(self, files: Iterable[str]) -> list[str]:
        return [file for file in files if file in self._standings and self._standings[file].fault]

    def outcomes(self) -> list[PlaceOutcome]:
        places: dict[Standing, list[str]] = {}
        for file, standing in self._standings.items():
            places.setdefault(standing, []).append(file)
        return [self._outcome(files, standing) for standing, files in places.items()]

    def _outcome(self, files: list[str], standing: Standing) -> PlaceOutcome:
        if standing.fault:
            return PlaceOutcome(files, "left", standing.fault, standing.other_files)
        if standing.other_files or not self.changed.isdisjoint(files):
            reason = standing.remark or "Its change passed the check."
            return PlaceOutcome(files, "landed", reason, standing.other_files)
        return PlaceOutcome(files, "not needed", standing.remark or "It has the change already.")
