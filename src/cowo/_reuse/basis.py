"""This module defines an answer's *basis*: what the agent saw and did on its way to that answer."""

from dataclasses import dataclass, field
from typing import Self

from cowo._backend import Json
from cowo._reuse.change_log import ChangeLog
from cowo._reuse.commands import RecordedCommand
from cowo._reuse.shell import Reach


@dataclass
class Basis:
    """The record of an agent's work in the project at `root`, from `began` to `until`."""

    task: str
    root: str
    began: float
    until: float
    commands: list[RecordedCommand] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    """The paths of the images that the model opened by itself."""
    complete: bool = True
    """True if the commands and images are all that the agent saw of the project."""
    searched: bool = False
    """True if the agent searched the web."""
    may_have_written: bool = False
    """True if the agent was allowed to write, and ran something other than a plain read."""
    acted: bool = False
    """True if the agent had an effect that need not show in any file, as by calling a tool."""
    only_files: bool = False
    """True if the agent had the option `verify="files"`."""

    @classmethod
    def load(cls, stored: Json) -> Self:
        commands = [RecordedCommand(**command) for command in stored["commands"]]
        return cls(**{**stored, "commands": commands})

    def dump(self) -> Json:
        commands = [vars(command) for command in self.commands]
        return {**vars(self), "commands": commands, "images": list(self.images)}

    def may_have_acted(self, key: str, log: ChangeLog) -> bool:
        """Return True if the agent with this key may have had an effect.

        An agent that only read is not blamed for the files that changed while it worked.
        """
        return self.acted or (self.may_have_written and bool(log.changes_by(key)))

    @property
    def may_have_acted_unseen(self) -> bool:
        """Return True if the agent is not known to have acted, but could write unnamed files."""
        if self.acted or not self.may_have_written:
            return False
        return not self.complete or any(reach.is_opaque for reach in self.reaches())

    def reaches(self) -> list[Reach]:
        """Return, for each command, the files that it can read and write."""
        return [command.reach(self.root) for command in self.commands]

    def paths(self) -> set[str]:
        """Return every absolute path that the agent may have named."""
        return {*(path for reach in self.reaches() for path in reach.paths), *self.images}
