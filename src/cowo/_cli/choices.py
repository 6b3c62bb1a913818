"""Saving the options that shape a run's answers, such as the model, and restoring them on a resume.

Recorded answers are reused only under the same options, so a resume that forgot one would pay for
every agent again.
"""

from collections.abc import Mapping
from typing import Any

from cowo._agents.arguments.defaults import validated_defaults
from cowo._backend import Json
from cowo._cli.runtimes import export
from cowo._errors import InvalidArgument
from cowo._journal.journal import Journal
from cowo._runtime.run import Run

_KEPT_VARIABLES = "COWO_SANDBOX", "COWO_TEMPORAL"
_BASE_URL = "OPENAI_BASE_URL"


def apply_choices(run: Run, notes: Json, options: Mapping[str, Any]) -> None:
    """Apply and save `options`.

    Any that is not given keeps its value from the journal's `notes`.
    """
    env = run.runtime.env
    if notes.get("had_base_url") and _BASE_URL not in env:
        # The old URL is not restored, since the API key in the environment may now belong to
        # another service.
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
