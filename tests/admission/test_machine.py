import itertools
import math
import random

import pytest

from benchmarks.budget import Simulation
from cowo import Usage
from cowo._admission import slots
from cowo._admission.machine import Machine
from cowo._admission.slots import BEGUN, SlotPool, Ticket
from cowo._backend import Ask


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(0, 1000, 77))
def test_simulated_runs_keep_to_their_caps(seed):
    strict, default = (Simulation(seed, strict=strict).run() for strict in (True, False))
    assert strict.billed <= strict.cap
    assert default.kept_its_bound and default.billed >= 0.8 * default.cap


def send(machine, count, tier=None):
    turns = [machine.open_turn("a", agent=object()) for _ in range(count)]
    return [machine.ask(turn, Ask(0, "m", tier)) for turn in turns]


def limit_after_429(machine, request, now):
    machine.set_time(now)
    machine.withdraw(request)
    machine.rate_limited(request)
    return machine.throttle.limit


def test_a_wave_of_rate_limits_halves_once_and_a_full_flex_tier_not_at_all():
    machine = Machine()
    machine.set_time(1)
    assert limit_after_429(machine, send(machine, 1, "flex")[0], 2) == math.inf
    assert [limit_after_429(machine, each, 3) for each in send(machine, 7)[:3]] == [math.inf, 4, 4]
    assert not send(machine, 1)[0].granted


@pytest.mark.parametrize("others_are_slow", [False, True])
@pytest.mark.parametrize(("hopeless", "limit"), [(1, math.inf), (2, 8)])
def test_requests_too_large_for_any_rate_slow_others_once_at_most(hopeless, limit, others_are_slow):
    machine = Machine()
    machine.set_time(1)
    requests = send(machine, 16)
    for other in () if others_are_slow else requests[hopeless:]:
        machine.bill(other, "m", Usage(1))
    for now in (2, 4, 8, 16):
        for request in requests[:hopeless]:
            limit_after_429(machine, request, now)
        machine.set_time(now + 1)
        if not others_are_slow:
            machine.bill(machine.ask(requests[-1].turn, Ask(1, "m")), "m", Usage(1))
        requests[:hopeless] = [machine.sent_unasked(r.turn, r.ask) for r in requests[:hopeless]]
    assert limit <= machine.throttle.limit <= limit + 1


def test_a_strict_cap_holds_if_every_turn_sends_one_request_unasked():
    machine, working = Machine(), []
    machine.account.cap, machine.account.strict = 100_000, True
    machine.maxima["m"] = Usage(20_000, output=10_000)
    for _ in range(20):
        if (request := machine.ask(machine.open_turn("a"), Ask(0, "m"))).granted:
            machine.bill(request, "m", Usage(9_000, output=1_000))
            working.append(request.turn)
    for turn in working:
        machine.lose(machine.sent_unasked(turn, Ask(1, "m", input=10_000, unmetered="no hook")))
    assert len(working) == 2 and 40_000 < machine.account.ledger.usage.total <= 100_000


def test_the_worst_case_in_flight_follows_requests_and_a_cap_that_comes_later():
    machine = Machine()
    machine.maxima["m"] = Usage(20_000, output=10_000)
    first, second, third = send(machine, 3)
    machine.account.cap = 1_000_000
    machine.limits_changed()
    assert machine.account.most_in_flight.tokens == 90_000
    machine.bill(first, "m", Usage(1))
    machine.withdraw(second)
    assert machine.account.most_in_flight.tokens == 30_000
    machine.lose(third)
    assert machine.account.most_in_flight == (0, 0)


@pytest.mark.parametrize(("cancelled", "sent"), [(False, 6), (True, 20)])
def test_requests_that_never_report_bar_only_their_own_kind(cancelled, sent):
    machine, granted = Machine(), 0
    machine.account.cap = 500_000
    for _ in range(20):
        turn = machine.open_turn("a", kind="slow")
        if (request := machine.ask(turn, Ask(0, "slow"))).granted:
            granted += 1
            machine.lose(request, cancelled=cancelled)
        machine.close_turn(turn, answered=False)
    assert granted == sent
    assert machine.ask(machine.open_turn("b", kind="fast"), Ask(0, "fast")).granted


@pytest.mark.parametrize("seed", range(30))
def test_slots_are_never_overdrawn_and_never_left_idle(seed):
    chance, arrivals = random.Random(seed), itertools.count()
    root, scopes = SlotPool(3), [SlotPool(1), SlotPool(2)]
    graphs = [root, child := SlotPool(parent=root), SlotPool(parent=child)]
    holding, waiting = [], []

    def admit(tickets):
        for ticket in tickets:
            waiting[:] = [each for each in waiting if each is not ticket]
            holding.append(ticket)
            assert all(pool.in_use <= pool.size for pool in slots.with_ancestors(ticket.pools))

    for _ in range(400):
        action, pool = chance.random(), chance.choice([root, *scopes])
        if action < 0.45:
            pools = (chance.choice(graphs), *chance.sample(scopes, chance.randrange(3)))
            ticket = Ticket((-chance.choice([0, 0, 1, BEGUN]), next(arrivals)), pools)
            if slots.take(ticket):
                admit([ticket])
            else:
                slots.wait(ticket)
                waiting.append(ticket)
        elif action < 0.8 and holding:
            admit(slots.release(holding.pop(chance.randrange(len(holding))).pools))
        elif action < 0.88 and waiting:
            waiting.pop(chance.randrange(len(waiting))).waiting = False
        elif action < 0.94:
            pool.takes_new_work = chance.random() < 0.7
            admit(slots.review([pool]))
        else:
            pool = chance.choice([pool] * 9 + graphs)
            pool.size = chance.randrange(4)
            admit(slots.detach(pool))

        for ticket in waiting:
            assert not all(each.admits(ticket) for each in slots.with_ancestors(ticket.pools))
        taken = [each for ticket in holding for each in slots.with_ancestors(ticket.pools)]
        assert all(each.in_use == taken.count(each) for each in (*graphs, *scopes))
