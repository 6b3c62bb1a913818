"""The limits that a command's run starts with."""

import contextlib
import os
from collections.abc import Iterator

from cowo._api.controls import limiter, spent
from cowo._runtime import children, commands, settings
from cowo._runtime.run import Run
from cowo._runtime.runtime import Runtime

_VARIABLES = "COWO_BUDGET", children.CAPPED


@contextlib.contextmanager
def limited(run: Run, concurrency: int | None, budget: str | None) -> Iterator[None]:
    """Where no new limit is given, the run keeps to the one that it had before."""
    notes, default = run.journal.notes(), run.runtime.env.get("COWO_BUDGET")
    kept = notes.get("ceilings", {})
    if concurrency is None:  # A run that was held at 0 would only hang.
        concurrency = kept.get("concurrency") or None

    with _in_charge_of(run.runtime):
        if budget is None:
            if not default and (earlier := notes.get("default_budget")):
                run.runtime.budget.set_caps(*commands.parse_budget(earlier))
                run.runtime.announce_limit("tokens", run.runtime.budget.cap)
                run.runtime.announce_limit("usd", run.runtime.budget.cap_usd)
                os.environ["COWO_BUDGET"] = default = earlier  # For the programs that it starts.
            for unit, suffix in (("tokens", ""), ("usd", "usd")):
                if unit in kept:
                    commands.set_budget(run, f"{kept[unit]}{suffix}")
        commands.set_limits(run, concurrency, budget)
        if budget != commands.NO_BUDGET:
            run.journal.note(default_budget=default)
        has_budget = budget is not None or "tokens" in kept or "usd" in kept
        with _heeding_the_script(run, has_budget=has_budget):
            yield


@contextlib.contextmanager
def _heeding_the_script(run: Run, *, has_budget: bool) -> Iterator[None]:
    """A script may put limits in its environment, as dotenv does. Explicit ones come first."""
    runtime, env = run.runtime, run.runtime.env
    variables = {name: env.get(name) for name in ("COWO_BUDGET", "COWO_CONCURRENCY")}
    caps, limit = (spent.total, spent.total_usd), limiter.limit

    def reread() -> None:
        changed = {name for name, old in variables.items() if (env.get(name) or old) != old}
        if "COWO_BUDGET" in changed and not has_budget:
            tokens, usd = settings.parse_budget(env["COWO_BUDGET"], "COWO_BUDGET")
            if tokens is not None and spent.total == caps[0]:
                spent.total = tokens
            if usd is not None and spent.total_usd == caps[1]:
                spent.total_usd = usd
        unset = limiter.limit == limit and "concurrency" not in run.controls.ceilings
        if "COWO_CONCURRENCY" in changed and unset:
            limiter.limit = settings.concurrency(env)
        runtime.before_first_agent = None

    runtime.before_first_agent = reread
    try:
        yield
    finally:
        runtime.before_first_agent = None


@contextlib.contextmanager
def _in_charge_of(runtime: Runtime) -> Iterator[None]:
    """For the length of the block, caps are passed on through the environment."""
    before = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    runtime.supervised = True
    try:
        yield
    finally:
        runtime.supervised = False
        for name in _VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)
