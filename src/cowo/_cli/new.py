"""`cowo new`: a copy of a ready-made job, for the user to change."""

import os
import shlex
from pathlib import Path
from typing import Literal

from cowo._cli.scripts import job_script
from cowo._errors import InvalidArgument
from cowo._text import printable


def new(job: Literal["review", "migrate", "map", "blank"], folder: Path = Path(), /) -> None:
    """Write a job's script into the project, with a test that runs it on the scripted model.

    Args:
        job: The script to start from.
        folder: Where to put the two files.
    """
    original = job_script(job)
    script = folder / f"{job}.py"
    test = folder / f"test_{job}.py"
    sources = {script: original, test: original.parent / "starter_tests" / f"{test.name}.in"}
    if taken := [path for path in sources if os.path.lexists(path)]:
        raise InvalidArgument(f"{taken[0]} exists. Name another folder: cowo new {job} FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, source in sources.items():
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise InvalidArgument(f"cannot write in {str(folder)!r}: {error.strerror}") from None
    print(
        printable(
            f"Wrote {script} and {test}.\n\n"
            f"  Its options:  python {shlex.quote(str(script))} --help\n"
            f"  Rehearse it:  cowo run {shlex.quote(str(script))} ... --rehearse\n"
            f"  Test it:      pytest {shlex.quote(str(test))}"
        )
    )
