"""The restrictions that a process inherits from the cowo process that started it.

A child has its own budget, so environment variables tell it that its parent has a spending cap or
is only doing a dry run.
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
    """The kind of dry run: "graph" for `cowo graph`, "rehearsal" for `cowo run --rehearse`."""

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
