"""How a command ends."""

import os
import sys
import traceback

from cowo._errors import CowoError
from cowo._runtime.run import status_of
from cowo._text import first_few, printable

EXIT_CODES = {"succeeded": 0, "failed": 1, "out of budget": 3, "interrupted": 130}
_SHOWN = 5


def exit_code(error: BaseException) -> int:
    return EXIT_CODES[status_of(error)]


def explain(error: BaseException) -> None:
    notes = getattr(error, "__notes__", ())
    match error:
        case KeyboardInterrupt():
            text = "\n".join(notes)
        case BrokenPipeError() if not notes:  # As in `cowo runs | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
        case CowoError():
            text = "\n".join([f"cowo: {error}", *notes])
        case ExceptionGroup() if not error.split(CowoError)[1]:  # As an asyncio.TaskGroup raises.
            lines = list(dict.fromkeys(f"cowo: {member}" for member in _members(error)))
            text = "\n".join([*first_few(lines, _SHOWN), *notes])
        case _:
            text = "".join(traceback.format_exception(_without_cowo_frames(error))).rstrip()
    if text:
        print(printable(text), file=sys.stderr)


def _members(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [member for inner in error.exceptions for member in _members(inner)]
    return [error]


def _without_cowo_frames(error: BaseException) -> BaseException:
    """Without the frames that led to the user's script, as Python itself would show it."""
    trace = error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_name == "<module>" and trace is not error.__traceback__:
            return error.with_traceback(trace)
        trace = trace.tb_next
    return error.with_traceback(None) if isinstance(error, SyntaxError) else error
