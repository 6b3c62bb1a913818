"""What agents that a step starts may have changed, and what was changed before them.

A graph's edges carry this from task to task. Here it crosses into and out of plain code.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from cowo._text import digest


@dataclass(slots=True)
class Effects:
    before: str = ""
    made: set[str] = field(default_factory=set)


_effects: ContextVar[Effects] = ContextVar("cowo_effects")


def current_effects() -> Effects:
    return _effects.get(None) or Effects()


@contextlib.contextmanager
def tracking(before: str = "", *, repeated: bool = True) -> Iterator[Effects]:
    """With `repeated=False`, changes made in the block are not reported.

    A resume skips such a block, and later keys must be the same in both runs.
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
