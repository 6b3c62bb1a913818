"""Raising the limit on file descriptors, and keeping some from forked children."""

import contextlib
import os
import resource
from collections.abc import Iterator

# A working agent takes about one descriptor, and far more with shell commands.
WANTED_DESCRIPTORS = 65_536
# macOS reports no hard limit, yet may refuse a soft one above this. Its default is 256.
_MACOS_OPEN_MAX = 10_240

_private: set[int] = set()


def raise_descriptor_limit() -> int:
    """Lift this process's soft limit, which the server inherits, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
    for limit in wanted, min(wanted, _MACOS_OPEN_MAX):
        if soft != resource.RLIM_INFINITY and soft < limit:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                break
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


@contextlib.contextmanager
def kept_from_forks(descriptor: int) -> Iterator[None]:
    """Make children that are forked during the block drop `descriptor`.

    Other processes learn that this one has ended when the descriptor closes. A process pool's
    workers would otherwise hold it open, even after this process is killed.
    """
    _private.add(descriptor)
    try:
        yield
    finally:
        _private.discard(descriptor)


def _drop_private_descriptors() -> None:
    # The descriptors are replaced, not closed, as the child's objects still use their numbers.
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        while _private:
            os.dup2(nothing.fileno(), _private.pop(), inheritable=False)


os.register_at_fork(after_in_child=_drop_private_descriptors)
