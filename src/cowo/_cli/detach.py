"""The `--detach` option, which starts the same command again in the background, with a log file."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

from cowo import _budget_variable
from cowo._cli.flags import DETACHED_FD
from cowo._cli.output import print_json
from cowo._concurrency.shortages import patiently
from cowo._errors import InvalidArgument
from cowo._folders import cowo_home
from cowo._journal.database import journal_path
from cowo._runtime import settings
from cowo._text import printable

_NO_OUTPUT = "cowo: the run ended at once, and wrote nothing. Is the disk of {} full?\n"


def detached(*, json: bool) -> BinaryIO:
    """Start this command again in the background, and return only in that new process.

    The new process gets a pipe, to which it must write the run's id. The original process waits for
    the id, prints it and exits.
    """
    if descriptor := os.environ.pop(DETACHED_FD, None):
        os.set_inheritable(int(descriptor), False)
        return os.fdopen(int(descriptor), "wb")
    if settings.switch(os.environ, "COWO_JOURNAL") is False:
        raise InvalidArgument("with COWO_JOURNAL=off, nothing could watch or stop a detached run")

    (home := cowo_home(os.environ)).mkdir(mode=0o700, parents=True, exist_ok=True)
    output, name = tempfile.mkstemp(".log", dir=home)
    log = Path(name)
    try:
        process, said = _start(output)
        if not said:
            code = process.wait()
            sys.stderr.write(log.read_text(errors="replace") or _NO_OUTPUT.format(home))
            sys.exit(code if code > 0 else 1)
        run_id = os.fsdecode(said)
        kept = log.replace(journal_path(home, run_id).with_suffix(".log"))
    finally:
        log.unlink(missing_ok=True)
    _announce(run_id, kept, process.pid, json)
    os._exit(0)  # A normal exit would warn that the child is still running.


def _start(log: int) -> tuple["subprocess.Popen[bytes]", bytes]:
    reading, writing = os.pipe()
    process = patiently(
        lambda: subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "cowo", *sys.argv[1:]],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
            env={**_budget_variable.handed_over(), DETACHED_FD: str(writing)},
            start_new_session=True,
        )
    )
    os.close(writing)
    os.close(log)
    try:
        with os.fdopen(reading, "rb") as pipe:
            return process, pipe.read()
    except KeyboardInterrupt:  # The user never learns the run's id, so it must not go on.
        process.terminate()
        raise


def _announce(run_id: str, log: Path, pid: int, json: bool) -> None:
    if json:
        print_json({"id": run_id, "log": str(log), "pid": pid})
        return
    lines = [
        f"The run {run_id} goes on in the background.\n",
        f"  Watch it:    cowo watch {shlex.quote(run_id)}",
        f"  Stop it:     cowo cancel {shlex.quote(run_id)}",
        f"  Its output:  {shlex.quote(str(log))}",
    ]
    print(printable("\n".join(lines)), flush=True)
