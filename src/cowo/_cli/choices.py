"""The choices that shape a command's answers. A resume that forgot one would pay for all again."""

from collections.abc import Mapping
from typing import Any

from cowo._agents.defaults import validated_defaults
from cowo._backend import Json
from cowo._cli.runtimes import export
from cowo._errors import InvalidArgument
from cowo._journal.journal import Journal
from cowo._runtime.run import Run

_KEPT_VARIABLES = "COWO_SANDBOX", "COWO_TEMPORAL"
_BASE_URL = "OPENAI_BASE_URL"


def apply_choices(run: Run, notes: Json, options: Mapping[str, Any]) -> None:
    """Where no new choice is made, the run keeps the one in its journal's `notes`."""
    env = run.runtime.env
    if notes.get("had_base_url") and _BASE_URL not in env:
        # Not put back, as the key in the environment may now be another service's.
        raise InvalidArgument(
            f"the run {run.id!r} was started with {_BASE_URL} set, and without it every agent "
            f'would be paid for again. Set it as it was, or set {_BASE_URL}="" to go on without'
        )
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    options = {**notes.get("options", {}), **given}
    export({name: value for name, value in notes.get("variables", {}).items() if name not in env})
    variables = {name: env[name] for name in _KEPT_VARIABLES if env.get(name)}
    choices = {"options": options, "variables": variables, "had_base_url": bool(env.get(_BASE_URL))}
    run.journal.wait_for(Journal.note, **choices)
    run.runtime.defaults = validated_defaults(options)
