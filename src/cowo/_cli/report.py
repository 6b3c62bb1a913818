from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cowo._cli.flags import Flag
from cowo._cli.output import print_json
from cowo._views import words
from cowo._views.report import report as report_of


def report(
    run: str,
    /,
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    json: Flag = False,
) -> None:
    """Write a run's report as one HTML page that works offline. It holds prompts and answers.

    Args:
        run: The run's id, or "last".
        output: The file to write. By default RUN.html.
        json: Print the file's path as JSON.
    """
    path = report_of(run, output)
    if json:
        print_json({"path": str(path.absolute())})
    else:
        print(f"Wrote {words.line(path, 4096)}")
