"""`cowo review`, `cowo migrate` and `cowo map`.

Each is `cowo run` on a script that ships with cowo.
"""

import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from cowo._cli.flags import NO_FLAGS, Detach, JsonFlag, Rehearse, RunFlags
from cowo._cli.run import run
from cowo._cli.scripts import job_script


def _command(name: str) -> Callable[..., None]:
    """Build a command that takes the parameters of the job's `main`, plus the flags of a run."""
    main = importlib.import_module(f"cowo.jobs.{name}").main

    def command(
        *values: Any,
        rehearse: Rehearse = False,
        detach: Detach = False,
        json: JsonFlag = False,
        flags: RunFlags = NO_FLAGS,
        **options: Any,
    ) -> None:
        if json and name == "review":  # For a review, --json means the findings as JSON.
            options["format"] = "json"
            json = False
        arguments = *_as_arguments(options), "--", *map(str, values)
        run(job_script(name), *arguments, rehearse=rehearse, detach=detach, json=json, flags=flags)

    shared = [p for p in inspect.signature(command).parameters.values() if p.kind is p.KEYWORD_ONLY]
    signature = inspect.Signature([*inspect.signature(main).parameters.values(), *shared])
    vars(command)["__signature__"] = signature
    command.__annotations__ |= main.__annotations__
    command.__doc__ = main.__doc__
    return command


def _as_arguments(options: dict[str, Any]) -> Iterator[str]:
    """Turn parsed options back into a command line, which the run records for `cowo resume`."""
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                yield f"--{name.strip('_').replace('_', '-')}={item}"


review = _command("review")
migrate = _command("migrate")
map_rows = _command("map")
