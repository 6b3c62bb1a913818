"""What a command promises must hold for the processes that its script starts, too.

Each has a budget of its own, so it is told through its environment what it may not do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from cowo._admission.accounts import Account
from cowo._budget_variable import CAPPED
from cowo._errors import InvalidArgument

DRY_RUN = "COWO_PARENT_PRETENDS"


@dataclass(frozen=True)
class Parent:
    capped: bool = False
    dry_run: str = ""
    """Says "graph" under `cowo graph`, and "rehearsal" under `cowo run --rehearse`."""

    @classmethod
    def of(cls, env: Mapping[str, str]) -> Self:
        return cls(bool(env.get(CAPPED)), env.get(DRY_RUN, ""))

    def permit_agents(self, budget: Account) -> None:
        if self.dry_run == "graph":
            raise InvalidArgument(
                "this process was started under `cowo graph`, which runs no agent"
            )
        if self.capped and not budget.is_capped:
            raise InvalidArgument(
                "this process was started by one with a budget, which cannot count what "
                "another process spends; give this one a cap of its own, with COWO_BUDGET in its "
                "environment or cowo.spent.total in its code"
            )
