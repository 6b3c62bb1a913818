"""Get budget and concurrency for one attempt at an agent's turn, and record what it costs.

*Admission* is the component that decides when a model request may be sent. An `Ask` describes such
a request, and a *bill* is the usage reported for it. An *account* tracks spending against a cap,
and a *strict* cap is one that must never be exceeded. A *slot* is a place in a concurrency limit. A
*resting* turn is waiting for something else, so other turns do not wait for it.
"""

import math
import os
import secrets
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from cowo import _events as events
from cowo._admission import scopes
from cowo._admission.accounts import AgentAccount, BudgetRequest
from cowo._admission.limiter import Slot
from cowo._admission.machine import unmetered_refusal
from cowo._agents.state.job import Job
from cowo._backend import Ask, Billed, TurnRequest
from cowo._backend.sizes import BYTES_PER_TOKEN
from cowo._concurrency.sync_calls import in_thread
from cowo._errors import AgentError
from cowo._journal import bills
from cowo._journal.bills import Bill
from cowo._journal.journal import Journal
from cowo._runtime.spend import payers_of
from cowo._usage import Usage, listed_context_window


class Charges:
    """One attempt's slots, requests and bills.

    It is created in the caller's context, and then used on the backend's event loop.
    """

    def __init__(
        self, job: Job, request: TurnRequest, watch: Callable[[Future[None]], None]
    ) -> None:
        self.last_sent: BudgetRequest | None = None
        self.cancelled = False
        self._job = job
        self._request = request
        self._watch = watch
        run = job.scope.run
        self._run = run
        self._agent = run.id, job.task.id
        self._admission = run.runtime.admission
        self._accounts = [*_own_account(job), *reversed(scopes.current_accounts())]
        self._payers = payers_of(job.key)
        self._goes_first = request.prompt is None or scopes.wait_for_agents()
        ceiling, *outer = (ancestor.controls.turns for ancestor in run.lineage())
        self._ceilings = Slot(ceiling, job.options.priority, *outer)
        self._slots = job.slot, self._ceilings
        self._placeholder: BudgetRequest | None = None
        """A stand-in request that holds the turn's place in the budget until its first real one."""
        self._granted: dict[Ask, BudgetRequest] = {}
        self._sent: set[Ask] = set()
        self._id = secrets.token_hex(8)

    def open(self) -> None:
        job = self._job
        spec = self._request.spec
        with self._admission.machine() as machine:
            self._turn = machine.open_turn(
                job.task.name,
                self._accounts,
                kind=(job.model, self._request.effort),
                lean=spec.lean,
                carries_on=self._goes_first,
                agent=self._agent,
            )

    def close(self, *, answered: bool, may_have_sent: bool) -> None:
        """End the turn. Charge for requests with no bill, unless a resumed run can collect it."""
        for ask in list(self._granted):
            is_lost = (ask in self._sent or may_have_sent) and not self._job.remote_handle
            self.settle(Billed(ask.model, None if is_lost else Usage(), ask))
        self.drop_placeholder()
        with self._admission.machine() as machine:
            machine.close_turn(self._turn, answered=answered)
        self._ceilings.release()

    @property
    def is_capped(self) -> bool:
        return any(account.is_capped for account in self._turn.accounts)

    @property
    def is_strict(self) -> bool:
        return self._turn.is_strict

    @property
    def is_overdrawn(self) -> bool:
        return any(slot.overdrawn for slot in self._slots)

    async def take_slots(self) -> None:
        """Wait for the slots that a turn needs to start, or to continue after a Python tool."""
        cwd = self._request.spec.cwd
        if self.last_sent and self.is_capped and not await in_thread(os.path.isdir, cwd):
            # Codex runs a hook in that folder to ask before each request. Without the folder the
            # hook cannot start, and the next request would bypass the cap.
            raise AgentError(f"the folder {cwd!r} no longer exists")
        if all(slot.take_if_free() for slot in self._slots) and not self.is_overdrawn:
            return
        self.set_resting(True)
        while True:
            for slot in self._slots:
                await slot.take()
            if not self.is_overdrawn:
                return
            self.release_slots()

    def release_slots(self) -> None:
        for slot in self._slots:
            slot.release()

    def set_resting(self, resting: bool) -> None:
        with self._admission.machine() as machine:
            machine.set_resting(self._turn, resting)

    async def wait_to_start(self) -> None:
        """Wait until the budget has room for a request of about this turn's size.

        This comes first so that no codex thread is set up for a turn that is refused or has to
        wait.
        """
        ask = Ask(-1, self._job.model, input=self._request.size // BYTES_PER_TOKEN)
        _, profile = self._job.rungs[self._job.rung]
        if self.is_strict and (limit := profile.strict_output_limit):
            ask = replace(ask, most_input=ask.input + 1, most_output=limit, cannot_escape=True)
        await self._load_price_list()
        await self.take_slots()
        self._raise_if_halted()
        # The remote turn is already running, so let it in to collect its bills.
        if self._job.remote_handle:
            with self._admission.machine() as machine:
                self._placeholder = machine.sent_unasked(self._turn, ask)
        else:
            self._placeholder = await self._admission.admit(
                self._turn, ask, self._slots, self._raise_if_halted
            )

    def drop_placeholder(self) -> None:
        placeholder = self._placeholder
        self._placeholder = None
        if placeholder:
            with self._admission.machine() as machine:
                machine.withdraw(placeholder)

    async def admit(self, ask: Ask) -> int | None:
        if ask in self._sent:
            if refusal := unmetered_refusal(self._turn, ask):
                raise refusal
            return None
        await self._load_price_list()
        placeholder = self._placeholder
        self._placeholder = None
        # A remote worker is told only whether a request may be sent, so its output limit cannot be
        # lowered.
        asked = replace(ask, may_be_halved=False) if self._request.spec.fleet else ask
        request = await self._admission.admit(self._turn, asked, self._slots, replacing=placeholder)
        self._granted[ask] = request
        self._expect(request)
        return request.lowered_limit

    def sent(self, ask: Ask) -> None:
        self.last_sent = self._request_for(ask)
        self._sent.add(ask)

    def settle(self, signal: Billed) -> None:
        ask = signal.ask or Ask(-1, signal.model)
        request = self._request_for(ask)
        throttle = self._admission.throttle
        del self._granted[ask]
        self._sent.discard(ask)
        was_throttled = throttle.limit < math.inf
        bill_id = self._bill_id(ask, signal.serial)
        with self._admission.machine() as machine:
            if signal.usage is None:
                usage = machine.lose(request, cancelled=self.cancelled)
            elif (usage := signal.usage).total:
                usage = machine.bill(request, signal.model, usage)
            else:
                machine.withdraw(request)
            for account in self._turn.accounts:
                account.counted[bill_id] = None
        if was_throttled and throttle.limit == math.inf:
            self._run.announce("throttle", None)
        if usage.total:
            self._record(self._bill(bill_id, signal.model, usage, ask), signal)
        else:
            self._watch(self._run.journal.queue(bills.cancel, bill_id))

    def rate_limited(self) -> None:
        with self._admission.machine() as machine:
            before = machine.throttle.limit
            if self.last_sent:
                machine.rate_limited(self.last_sent)
            after = machine.throttle.limit
        if after != before:
            self._run.announce("throttle", int(after))

    def close_until(self, unix_time: float) -> None:
        with self._admission.machine() as machine:
            machine.throttle.closed_until = max(machine.throttle.closed_until, unix_time)

    def forbidden_for_everyone(self) -> bool:
        with self._admission.machine() as machine:
            in_flight = machine.account.in_flight
            others: set[object] = {other for other in in_flight if other.turn is not self._turn}
            return machine.throttle.forbids_everyone(self._agent, others)

    def _request_for(self, ask: Ask) -> BudgetRequest:
        if ask not in self._granted:
            with self._admission.machine() as machine:
                self._granted[ask] = machine.sent_unasked(self._turn, ask)
            self.drop_placeholder()
        return self._granted[ask]

    def _expect(self, request: BudgetRequest) -> None:
        """Record an estimate of the request's cost, in case this process dies before the bill."""
        if not self._request.spec.fleet:  # A worker keeps its bills for whoever resumes the run.
            ask = request.ask
            with self._admission.machine() as machine:
                usage = machine.estimate(request)
            estimate = self._bill(self._bill_id(ask), ask.model, usage, ask)
            self._watch(self._run.journal.queue(bills.expect, estimate))

    def _record(self, bill: Bill, signal: Billed) -> None:
        job = self._job
        task = job.task
        key = job.key
        task.own_tokens += bill.usage.total
        for payer in {task, *job.scope.tasks}:
            payer.usage += bill.usage
        about = self._run.id, task.id, task.name
        self._run.emit(events.UsageReported(*about, bill.model, bill.usage, bill.tier))

        # A remote bill's serial number is saved with it, so that a resume counts it once.
        serial = signal.serial if job.remote_handle else None
        job.paid = job.paid if serial is None else serial

        def note_paid(journal: Journal) -> None:
            if serial is not None:
                journal.amend(key, paid=serial)

        self._watch(self._run.spend.add([bill], note_paid))

    def _bill(self, bill_id: str, model: str, usage: Usage, ask: Ask) -> Bill:
        return Bill(bill_id, model, self._turn.label, usage, ask.tier, self._payers)

    def _bill_id(self, ask: Ask, serial: int | None = None) -> str:
        return f"{self._id}:{ask.number}" + ("" if serial is None else f":{serial}")

    def _raise_if_halted(self) -> None:
        self._run.raise_if_halted(self._job.scope.since)

    async def _load_price_list(self) -> None:
        """Load prices on a thread, outside admission's lock, as the first look-up takes 0.3 s."""
        has_own_price = self._job.model in self._admission.account.ledger.prices.by_model
        is_needed = self._turn.is_strict or (self._turn.counts_dollars and not has_own_price)
        if is_needed and not listed_context_window.cache_info().currsize:
            await in_thread(listed_context_window, self._job.model)


def _own_account(job: Job) -> list[AgentAccount]:
    if not job.options.max_tokens:
        return []
    account = AgentAccount()
    account.cap = job.options.max_tokens
    account.ledger.add(job.model, job.task.name, Usage(input=job.task.own_tokens))
    return [account]
