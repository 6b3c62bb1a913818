"""Descriptors whose closing tells others that this process has ended."""

import contextlib
import os
from collections.abc import Iterator

_private: set[int] = set()


@contextlib.contextmanager
def kept_from_forks(descriptor: int) -> Iterator[None]:
    """A process pool's workers would otherwise hold it open, even after this process is killed."""
    _private.add(descriptor)
    try:
        yield
    finally:
        _private.discard(descriptor)


def _let_go() -> None:
    # Replaced and not closed, as the child's objects still take the numbers for their own.
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        while _private:
            os.dup2(nothing.fileno(), _private.pop(), inheritable=False)


os.register_at_fork(after_in_child=_let_go)
