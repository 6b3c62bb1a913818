from collections.abc import Sequence
from typing import Self

from cowo._errors import InvalidArgument, NoAnswer
from cowo._public import public

_FAULTS_SHOWN = 20


@public
class InvalidPlan(InvalidArgument):
    """A plan is malformed or badly wired, or names a tool that the caller has not offered."""

    faults: Sequence[str] = ()

    @classmethod
    def listing(cls, heading: str, faults: Sequence[str]) -> Self:
        lines = [f"{heading}:", *faults[:_FAULTS_SHOWN]]
        if len(faults) > _FAULTS_SHOWN:
            lines.append(f"and {len(faults) - _FAULTS_SHOWN} more")
        error = cls("\n  ".join(lines))
        error.faults = faults
        return error


@public
class NodeGaveUp(NoAnswer):
    """A node said that it could not do its job. A resumed run tries it afresh."""
