"""Applying a command's budget and concurrency flags to its run.

`notes` are the settings that the run saved in its journal when it last ran. They are empty for a
new run, and let a resumed run keep its limits.
"""

import functools
import re

from cowo._api.controls import limiter, spent
from cowo._backend import Json
from cowo._budget_variable import mark_as_own
from cowo._cli.runtimes import CommandRuntime, LimitsSnapshot, export
from cowo._errors import InvalidArgument
from cowo._runtime import commands, settings
from cowo._runtime.run import Run


def apply_limits(
    runtime: CommandRuntime, run: Run, notes: Json, concurrency: int | None, budget: str | None
) -> None:
    """Set the run's concurrency and budget. A limit that is not given keeps its saved value."""
    # The runtime was built before --env-file was read.
    _reread_variables(run, runtime.first_limits, has_budget=False)
    default = runtime.env.get("COWO_BUDGET")
    kept = notes.get("ceilings", {})
    if concurrency is None:  # A saved limit of 0 is dropped, as the run would hang.
        concurrency = kept.get("concurrency") or None

    if budget is None:
        if not default and (earlier := notes.get("default_budget")):
            default = earlier
            spent.total, spent.total_usd = commands.parse_budget(default)
            export({"COWO_BUDGET": default})
        for unit, suffix in (("tokens", ""), ("usd", "usd")):
            if unit in kept:
                commands.set_budget(run, f"{kept[unit]}{suffix}")
    commands.set_limits(run, concurrency, budget)
    if budget != commands.NO_BUDGET:
        run.note(default_budget=default and default.strip())
    mark_as_own()  # A resume may have set COWO_BUDGET only now.
    has_budget = budget is not None or "tokens" in kept or "usd" in kept
    # A script may set the variables itself, for example with dotenv.
    runtime.before_first_agent = functools.partial(
        _reread_variables, run, runtime.snapshot(), has_budget=has_budget
    )


def parse_reserve(text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"0|\d{1,2}(\.\d+)? ?%", text.strip(), re.ASCII):
        raise InvalidArgument(f"--reserve must be a percentage under 100, like 20%, not {text!r}")
    return float(text.strip().removesuffix("%")) / 100


def apply_safeguards(run: Run, notes: Json, strict: bool | None, reserve: float | None) -> None:
    """Apply `--strict-budget` and `--reserve`. One that is not given keeps its saved value."""
    runtime = run.runtime
    runtime.stays_strict = notes.get("strict_budget", False) if strict is None else strict
    runtime.reserve = notes.get("reserve", 0) if reserve is None else reserve
    spent.strict = runtime.stays_strict or spent.strict
    run.note(strict_budget=runtime.stays_strict, reserve=runtime.reserve)


def _reread_variables(run: Run, before: LimitsSnapshot, *, has_budget: bool) -> None:
    """Apply COWO_BUDGET and COWO_CONCURRENCY if they have changed since `before`.

    A limit that was set by a flag or in code still wins.
    """
    env = run.runtime.env
    changed = {name for name, old in before.variables.items() if (env.get(name) or old) != old}
    mark_as_own()
    if "COWO_BUDGET" in changed and not has_budget:
        tokens, usd = settings.parse_budget(env["COWO_BUDGET"], "COWO_BUDGET")
        if tokens is not None and spent.total == before.tokens:
            spent.total = tokens
        if usd is not None and spent.total_usd == before.usd:
            spent.total_usd = usd
    unset = limiter.limit == before.concurrency and "concurrency" not in run.controls.ceilings
    if "COWO_CONCURRENCY" in changed and unset:
        limiter.limit = settings.concurrency(env)
