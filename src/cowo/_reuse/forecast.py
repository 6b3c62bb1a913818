"""This module finds out, before a resume pays for anything, whether it will raise `OutdatedRun`.

A run *stops* with that error at a task that is outdated and has *acted*: edited a file or called a
tool. A *claim* is the journal's record of a call, and a *basis* that of what its agent saw and did.
"""

import time
from collections.abc import Collection

from cowo._concurrency.sync_calls import in_thread
from cowo._journal.facts import Facts
from cowo._journal.journal import Journal
from cowo._reuse.basis import Basis
from cowo._reuse.claims import CallClaim, Claims
from cowo._reuse.commands import Runner
from cowo._reuse.decision import Decision, Evidence, decide, flaw_of_carrying
from cowo._reuse.ignored_writes import wrote_ignored_data
from cowo._reuse.inspector import Inquiry, Inspector
from cowo._reuse.lineage import Lineage
from cowo._reuse.remote import RunsTraces
from cowo._reuse.watcher import Watcher

_REACH_OUTSIDE = {"tools", "mcp", "network"}
# These options affect how a command runs, and the journal has only their digests. So the commands
# of a call that has one cannot be repeated before the program makes that call.
_SHAPE_COMMANDS = {"env", "readable", "config"}


def reaches_outside(claim: CallClaim) -> bool:
    """Return True if the recorded call could act anywhere but in its own folder."""
    return not _REACH_OUTSIDE.isdisjoint(claim.parts)


class StopForecast:
    """A look at the recorded calls that the resumed program has yet to make."""

    def __init__(
        self,
        facts: Facts,
        claims: Claims,
        watcher: Watcher,
        inspector: Inspector,
        traces: RunsTraces,
    ) -> None:
        self._journal = facts.writer
        self._facts = facts
        self._claims = claims
        self._watcher = watcher
        self._inspector = inspector
        self._traces = traces
        self._calls: dict[str, CallClaim] = {}
        self._bases: dict[str, Basis] = {}
        self._acted: set[str] = set()
        self._lineage: Lineage | None = None

    async def stops(self, runner: Runner, redone: Collection[str]) -> dict[str, Decision]:
        """Return the tasks, by name, that will stop for their files or their tools' values.

        Call this before `stops_after`, which uses the records that it loads.
        """
        self._calls = {
            claim.key: claim
            for claim in self._claims.recorded.values()
            if claim.key and not claim.replaced and self._watcher.is_awaited(claim.key)
        }
        recorded = await self._journal.call(Journal.records, list(self._calls))
        stops: dict[str, Decision] = {}
        for key, record in recorded.items():
            details = record.details
            call = self._calls[key]
            opaque = self._claims.opaque_types(call)
            if opaque and details.get("basis", details).get("acted") and call.task not in redone:
                stops[call.task] = decide(Evidence(acted=True, flaw=flaw_of_carrying(min(opaque))))
            if "basis" in details:
                self._bases[key] = Basis.load(self._facts.restored(details["basis"]))
            elif details.get("acted") and (
                reaches_outside(call) or self._traces.may_have_written(details.get("turns", ()))
            ):
                self._acted.add(key)
        moment = time.time()
        # After a crash, the first scan is what shows that an agent has acted.
        for root in {basis.root for basis in self._bases.values() if basis.may_have_written}:
            await self._watcher.catch_up(root, moment)
        for key, basis in self._bases.items():
            if recorded[key].stage != "accepted" and basis.may_have_acted_unseen:
                basis.acted = await in_thread(wrote_ignored_data, self._watcher, key, basis)
        with self._watcher.lock:
            log = self._watcher.log
            self._acted.update(
                key for key, basis in self._bases.items() if basis.may_have_acted(key, log)
            )

        for key in self._bases if self._acted else ():
            task = self._calls[key].task
            if task in redone or not self._watcher.is_awaited(key):
                continue
            decision = await self._decide(key, moment, None)
            if decision.action == "repeat commands" and (
                key in self._acted or await self._acting_followers(key, redone)
            ):
                is_plain = _SHAPE_COMMANDS.isdisjoint(self._calls[key].parts)
                decision = await self._decide(key, moment, runner if is_plain else None)
            if decision.action == "stop":
                stops[task] = decision
            elif decision.action == "run again":
                stops = await self.stops_after(key, task, decision, redone) | stops
        return stops

    async def stops_after(
        self, key: str, task: str, rerun: Decision, redone: Collection[str]
    ) -> dict[str, Decision]:
        """Return the tasks, by name, that will stop once the answer under `key` is replaced."""
        reason = f"it follows from {task!r}, which must run again: {rerun.reason}"
        stop = decide(Evidence(acted=True, flaw=reason))._replace(files=rerun.files)
        return dict.fromkeys(await self._acting_followers(key, redone), stop)

    async def _acting_followers(self, key: str, redone: Collection[str]) -> list[str]:
        if not (awaited := set(filter(self._watcher.is_awaited, self._acted)) - {key}):
            return []
        if self._lineage is None:
            recorded = self._claims.recorded
            turns = [
                (recorded[claim.previous].key or "", claim.key or "")
                for claim in recorded.values()
                if "history" in claim.parts and claim.previous in recorded
            ]
            self._lineage = await self._journal.call(Lineage, turns)
        followers = (self._calls[later] for later in self._lineage.followers(key) & awaited)
        return sorted(claim.task for claim in followers if claim.task not in redone)

    async def _decide(self, key: str, moment: float, runner: Runner | None) -> Decision:
        basis = self._bases[key]
        is_lean = "lean" in self._calls[key].parts
        instructions = () if is_lean else self._watcher.common_instructions(basis.root)
        inquiry = Inquiry(key, basis, moment, runner, instructions, is_early=True)
        return (await self._inspector.inspect(inquiry, Evidence())).decision
