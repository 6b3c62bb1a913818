"""Formatting a traceback so that it begins at the user's own code."""

import sys
import traceback
from types import TracebackType

_MACHINERY = {"cowo", "anyio", "cyclopts", *sys.stdlib_module_names}


def traceback_text(error: BaseException) -> str:
    """Format `error` without the frames of cowo and of Python itself that led to the user's code.

    If no frame is the user's, all of them stay, since the fault is then probably cowo's.
    """
    first = error.__traceback__
    while first and not _is_user_frame(first):
        first = first.tb_next
    # A syntax error states its own file and line, so it needs no frames even if none is the user's.
    if first is None and not isinstance(error, SyntaxError):
        first = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, first))


def _is_user_frame(trace: TracebackType) -> bool:
    package = str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _MACHINERY
