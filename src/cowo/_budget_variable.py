"""Keeping child processes from each spending the whole of an inherited COWO_BUDGET.

The process that is given the variable marks it, by recording its own pid and appending a space.
The space tells an inherited value from an equal one that was deliberately given to a child.
"""

import os

CAPPED = "COWO_PARENT_CAPPED"
"""The variable that tells a child process to run agents only under a budget of its own."""
_BUDGET = "COWO_BUDGET"
_OWNER = "COWO_BUDGET_OWNER"


def mark_as_own() -> None:
    """Mark the variable, unless this process or an ancestor already has."""
    if (value := os.environ.get(_BUDGET)) and not _is_marked(value):
        os.environ.update({_BUDGET: f"{value} ", _OWNER: str(os.getpid())})


def drop_if_inherited() -> None:
    if _is_marked(os.environ.get(_BUDGET, "")) and os.environ[_OWNER] != str(os.getpid()):
        del os.environ[_BUDGET]
        os.environ[CAPPED] = "1"


def handed_over() -> dict[str, str]:
    """Return the environment for a process that takes this one's place, and so its budget."""
    drop_if_inherited()
    return {name: value for name, value in os.environ.items() if name != _OWNER}


def _is_marked(value: str) -> bool:
    return value.endswith(" ") and _OWNER in os.environ
