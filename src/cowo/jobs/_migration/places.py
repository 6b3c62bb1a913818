"""This module defines the places of a migration, their order, and which of them share an agent.

A *place* is a file, or several files that must change together. Each becomes one commit.
"""

import graphlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, Field, field_validator

_MOST_PLACES_PER_AGENT = 8
# This is about 40,000 tokens, if the agent reads every file whole.
_MOST_BYTES_PER_AGENT = 160_000


class Place(BaseModel):
    """One file, or several that must change together for the tests to pass."""

    files: list[str] = Field(min_length=1, description="Paths from the current folder.")
    task: str | None = Field(
        default=None,
        description="What to do here, if that does not follow from the change itself.",
    )
    after: list[str] = Field(
        default=[], description="Files of other places, whose changes this one builds on."
    )

    @field_validator("files", "after")
    @classmethod
    def _normalized(cls, paths: list[str]) -> list[str]:
        return [os.path.normpath(path) for path in paths]


class FileReport(BaseModel):
    """What became of one of the files that you were given."""

    file: str
    outcome: Literal["changed", "not needed", "gave up"] = Field(
        description="Say `gave up` if any part of the change is still missing from this file."
    )
    summary: str = Field(
        description="If changed, a commit subject of under 50 characters that says what changed. "
        "The file's path is put before it for you. Otherwise, the reason."
    )
    other_files: list[str] = Field(
        description="Files that you were not given, but changed or created for this one's sake. "
        "A new file that is not listed is thrown away."
    )


class PlaceReport(BaseModel):
    """An agent's account of its part of a migration."""

    files: list[FileReport]
    notes: str = Field(description="What the user should know before merging. Often empty.")

    def on(self, files: Sequence[str]) -> list[FileReport]:
        return [entry for entry in self.files if os.path.normpath(entry.file) in files]

    def other_files(self, files: Sequence[str]) -> set[str]:
        return {os.path.normpath(path) for entry in self.on(files) for path in entry.other_files}


def check_places(places: list[Place], folder: Path) -> str | None:
    """Return what is wrong with an agent's list of places, or None. Use it as a `check`."""
    counts = Counter(file for place in places for file in place.files)
    if repeated := [file for file, count in counts.items() if count > 1]:
        return f"These are in two places: {repeated}. Join those places."
    if outside := [file for file in counts if file.startswith(("/", "../"))]:
        return f"Give paths inside the current folder, and relative to it, not: {outside}"
    missing = [
        file
        for place in places
        for file in place.files
        if not (folder / file).is_file() and (not place.task or (folder / file).exists())
    ]
    if missing:
        return f"These are not files: {missing}. A place with a new file needs a `task`."
    if unknown := [file for place in places for file in place.after if file not in counts]:
        return f"`after` names files that are in no place: {unknown}"
    try:
        in_stages(places)
    except graphlib.CycleError:
        return "Some places come after each other, in a circle. Join them into one."
    return None


def in_stages(places: Sequence[Place]) -> list[list[Place]]:
    """Sort the places into stages, so that each place comes after those that it builds on."""
    position = {file: at for at, place in enumerate(places) for file in place.files}
    order = graphlib.TopologicalSorter[int]()
    for at, place in enumerate(places):
        order.add(at, *{position.get(file, at) for file in place.after} - {at})
    order.prepare()
    stages = []
    while ready := sorted(order.get_ready()):
        stages.append([places[at] for at in ready])
        order.done(*ready)
    return stages


def in_groups(places: Sequence[Place], sizes: Mapping[str, int]) -> list[list[Place]]:
    """Share the places out among agents. Small neighbouring files of one type go together."""
    alike: dict[object, list[Place]] = defaultdict(list)
    for place in sorted(places, key=lambda place: place.files):
        first, *others = place.files
        alike[first if others else (PurePosixPath(first).suffix, *place.after)].append(place)
    groups: list[list[Place]] = []
    for kind in alike.values():
        room = -1
        for place in kind:
            size = sizes.get(place.files[0], 0)
            if size > _MOST_BYTES_PER_AGENT // 2:
                groups.insert(0, [place])  # A large file takes longest, so it starts first.
                continue
            if size > room or len(groups[-1]) == _MOST_PLACES_PER_AGENT:
                groups.append([])
                room = _MOST_BYTES_PER_AGENT
            groups[-1].append(place)
            room -= size
    return groups
