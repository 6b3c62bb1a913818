"""The errors that plans raise."""

from collections.abc import Sequence
from typing import Self

from cowo._errors import InvalidArgument, NoAnswer
from cowo._public import public
from cowo._text import first_few

_FAULTS_SHOWN = 20


@public
class InvalidPlan(InvalidArgument):
    """A plan is malformed or badly wired, or names a tool that the caller has not offered."""

    faults: Sequence[str] = ()

    @classmethod
    def listing(cls, heading: str, faults: Sequence[str]) -> Self:
        """Make an error whose message lists the first few faults under `heading`."""
        error = cls("\n  ".join([f"{heading}:", *first_few(faults, _FAULTS_SHOWN)]))
        error.faults = faults
        return error


@public
class NodeGaveUp(NoAnswer):
    """A node said that it could not do its job. A resumed run tries it afresh."""
