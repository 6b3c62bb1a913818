"""Track the side effects of agents that are started from plain Python code.

An *effects digest* stands for what an agent may have changed, such as files. It goes into the keys
under which later agents' answers are recorded, so that those answers are reused only after the same
changes. In a graph, edges carry these digests from task to task. This module carries them into and
out of a step, which is a task that runs the user's own function.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from cowo._text import digest


@dataclass(slots=True)
class Effects:
    before: str = ""
    """The effects digest of the work that came before a `with tracking()` block."""
    made: set[str] = field(default_factory=set)
    """The effects digests of the agents that ran inside that block."""


_effects: ContextVar[Effects] = ContextVar("cowo_effects")


def current_effects() -> Effects:
    return _effects.get(None) or Effects()


@contextlib.contextmanager
def tracking(before: str = "", *, repeated: bool = True) -> Iterator[Effects]:
    """Collect the effects of the agents that run in the block, and pass them to the outer block.

    Pass `repeated=False` for a block that a resumed run skips. Its effects are then reported to
    nobody, because later keys must be the same whether or not the block ran.
    """
    outer = current_effects()
    both = digest(outer.before, before) if outer.before and before else outer.before or before
    inner = Effects(both)
    token = _effects.set(inner)
    try:
        yield inner if repeated else Effects()
    finally:
        _effects.reset(token)
        if repeated:
            outer.made |= inner.made
