"""Turning the error that ended a command into a message and an exit code."""

import errno
import sys

from cowo._errors import CowoError
from cowo._events.tracebacks import traceback_text
from cowo._runtime.run import status_of
from cowo._streams import drop_unwritable
from cowo._text import first_few, printable

EXIT_CODES = {"succeeded": 0, "failed": 1, "out of budget": 3, "piloted": 3, "interrupted": 130}
_SHOWN = 5


def exit_code(error: BaseException) -> int:
    return EXIT_CODES[status_of(error)]


def explain(error: BaseException) -> None:
    notes = getattr(error, "__notes__", ())
    match error:
        case KeyboardInterrupt():
            text = "\n".join(notes)
        case BrokenPipeError() if not notes:  # The reader left, as in `cowo runs | head`.
            return
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            where = f" {error.filename}" if error.filename else ""
            text = "\n".join([f"cowo: cannot write{where}: the disk is full", *notes])
            drop_unwritable(sys.stdout)
        case CowoError():
            text = "\n".join([f"cowo: {error}", *notes])
        case ExceptionGroup() if not error.split(CowoError)[1]:
            # The group, perhaps from an asyncio.TaskGroup, holds only cowo's errors.
            lines = list(dict.fromkeys(f"cowo: {member}" for member in _members(error)))
            text = "\n".join([*first_few(lines, _SHOWN), *notes])
        case _:
            text = traceback_text(error).rstrip()
    if text:
        print(printable(text), file=sys.stderr)


def _members(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [member for inner in error.exceptions for member in _members(inner)]
    return [error]
