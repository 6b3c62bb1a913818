"""What an answer rests on."""

from dataclasses import dataclass, field
from typing import Self

from cowo._backend import Json
from cowo._reuse.change_log import ChangeLog
from cowo._reuse.commands import Command
from cowo._reuse.shell import Reach


@dataclass
class Basis:
    """What an agent saw and did in the project at `root`, between two times."""

    task: str
    root: str
    began: float
    until: float
    commands: list[Command] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    """The images that the model opened by itself."""
    complete: bool = True
    """Whether the commands and images are all that it saw of the project."""
    searched: bool = False
    """Whether it searched the web."""
    may_have_written: bool = False
    """Whether it did more than read, where it was allowed to."""
    acted: bool = False
    """Whether it is known to have acted, even if no scan shows it, such as by calling a tool."""
    only_files: bool = False
    """Whether it had `verify="files"`."""

    @classmethod
    def load(cls, stored: Json) -> Self:
        commands = [Command(**command) for command in stored["commands"]]
        return cls(**{**stored, "commands": commands})

    def dump(self) -> Json:
        commands = [vars(command) for command in self.commands]
        return {**vars(self), "commands": commands, "images": list(self.images)}

    def may_have_acted(self, key: str, log: ChangeLog) -> bool:
        """An agent that only read is no suspect for what changed meanwhile."""
        return self.acted or (self.may_have_written and bool(log.changes_by(key)))

    def reaches(self) -> list[Reach]:
        return [command.reach(self.root) for command in self.commands]

    def paths(self) -> set[str]:
        """Return every absolute path that it may have named."""
        return {*(path for reach in self.reaches() for path in reach.paths), *self.images}
