"""The COWO_* environment variables."""

import math
from collections.abc import Mapping

from cowo._checks import require_concurrency
from cowo._errors import InvalidArgument

DEFAULT_CONCURRENCY = 16
_SWITCH = {"on": True, "1": True, "true": True, "off": False, "0": False, "false": False}


def switch(env: Mapping[str, str], name: str) -> bool:
    value = env.get(name) or "on"
    if value.lower() not in _SWITCH:
        raise InvalidArgument(f"{name} must be 'on' or 'off', not {value!r}")
    return _SWITCH[value.lower()]


def concurrency(env: Mapping[str, str]) -> int:
    value = env.get("COWO_CONCURRENCY", "").strip() or str(DEFAULT_CONCURRENCY)
    return require_concurrency(int(value) if value.isdecimal() else value, "COWO_CONCURRENCY")


def fleet_patience(env: Mapping[str, str]) -> int:
    """Return how many seconds a worker, or Temporal, may be silent before it counts as lost."""
    value = env.get("COWO_FLEET_PATIENCE", "").strip() or "30"
    if not value.isdecimal() or not 1 <= int(value) <= 3600:
        raise InvalidArgument(f"COWO_FLEET_PATIENCE must be 1 to 3600 seconds, not {value!r}")
    return int(value)


def parse_budget(text: str, name: str) -> tuple[int | None, float | None]:
    """Parse a cap into `(tokens, None)`, or into `(None, dollars)` if it has a "$" or "USD"."""
    amount = text.strip().lower()
    dollars = amount.removeprefix("$").removesuffix("usd")
    try:
        if dollars != amount and 0 <= float(dollars) < math.inf:
            return None, float(dollars)
        if int(amount) >= 0:
            return int(amount), None
    except ValueError:
        pass
    raise InvalidArgument(
        f"{name} must be a number of tokens, like 500000, or of dollars, like 5usd, "
        f"not {text.strip()!r}"
    )
