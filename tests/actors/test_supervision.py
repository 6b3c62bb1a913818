import asyncio
import sys
import time

import pytest

import cowo
from cowo import ActorError, actors
from cowo._actors.policy import RestartPolicy
from tests.actors.support import Gate, echo, failure_of, reasons


class Counter:
    def __init__(self):
        self.count = 0

    async def __call__(self, message):
        if message == "crash":
            raise ValueError("told to")
        self.count += 1
        return self.count


async def test_a_restart_loses_the_state_and_the_message_but_not_the_mailbox(caplog):
    async with actors(backoff=0) as system:
        actor = system.spawn("counter", Counter)
        asks = [actor.ask(message) for message in ("a", "b", "crash", "c", "d")]
        a, b, error, c, d = await asyncio.gather(*asks, return_exceptions=True)
        assert (a, b, c, d, actor.restarts) == (1, 2, 1, 2, 1)
        assert str(error) == "'counter': crashed with ValueError: told to"
        assert isinstance(error.__cause__, ValueError) and not caplog.text
        await actor.tell("crash")
    assert reasons(system) == [("counter", "crash", "crashed")] * 2
    assert "'counter': crashed with ValueError: told to" in caplog.text


@pytest.mark.parametrize(
    ("strategy", "counts"),
    [("one_for_one", [2, 1, 2]), ("one_for_all", [1, 1, 1]), ("rest_for_one", [2, 1, 1])],
)
async def test_strategies(strategy, counts):
    async with actors() as system:
        group = system.supervisor("group", strategy=strategy, backoff=0)
        members = [group.spawn(name, Counter) for name in "abc"]
        outsider = system.spawn("outsider", Counter)
        for actor in (*members, outsider):
            await actor.ask("count")
        await failure_of(members[1].ask("crash"))
        assert [await actor.ask("count") for actor in members] == counts
        assert await outsider.ask("count") == 2


async def test_siblings_go_down_last_first_and_all_before_any_comes_back():
    log, gate = [], Gate()

    async def worker(message, me):
        log.append(f"{me.name} {message}")
        if message == "hold":
            try:
                await gate.handler(message)
            finally:
                log.append(f"{me.name} going")
                await asyncio.sleep(0.01)
                log.append("gone")

    async with actors(strategy="one_for_all", backoff=0) as system:
        for name in "ab":
            await system.spawn(name, worker).tell("hold")
            await system[name].tell("next")
        temporary = system.spawn("temporary", echo, restart=False)
        await system.spawn("c", Counter).tell("crash")
        await system.idle()
        assert not temporary.alive
    assert log[2:] == ["b going", "a going", "gone", "gone", "a next", "b next"]
    assert reasons(system)[1:] == [("b", "hold", "interrupted"), ("a", "hold", "interrupted")]


async def test_too_many_restarts_escalate_and_at_the_top_end_the_system():
    with pytest.raises(ActorError, match="'actors': gave up after more than 1 restarts") as raised:
        async with actors(max_restarts=1, backoff=0) as system:
            group = system.supervisor("group", max_restarts=2, backoff=0)
            faulty, sound = group.spawn("faulty", Counter), group.spawn("sound", Counter)
            for expected in (1, 2, 3, 1, 2, 3):
                assert await sound.ask("count") == expected
                await failure_of(faulty.ask("crash"))
            assert group.restarts == 1
            await asyncio.Event().wait()  # The end of the system reaches a block that waits.
    assert raised.value.reason == "gave up" and "ValueError: told to" in str(raised.value)
    assert raised.value.run_id == system.run_id


async def test_restarts_count_only_within_the_period():
    async with actors(max_restarts=1, period=0.01, backoff=0.02) as system:
        actor = system.spawn("counter", Counter)
        for _ in range(3):
            await failure_of(actor.ask("crash"))
    assert actor.restarts == 3


async def test_backoff_doubles_up_to_its_limit_and_a_success_resets_it(monkeypatch):
    delays, delay = [], RestartPolicy.delay
    monkeypatch.setattr(
        RestartPolicy, "delay", lambda *args: delays.append(delay(*args)) or delays[-1]
    )
    began = time.monotonic()
    async with actors(backoff=0.01, max_backoff=0.03) as system:
        actor = system.spawn("counter", Counter)
        for message in ("crash", "crash", "crash", "fine", "crash", "fine"):
            await actor.tell(message)
    assert delays == [0.01, 0.02, 0.03, 0.01]
    assert time.monotonic() - began >= sum(delays)


async def test_an_actor_that_is_not_restarted_ends_with_its_error():
    async with actors(strategy="one_for_all") as system:
        once, other = system.spawn("once", Counter, restart=False), system.spawn("other", echo)
        await once.tell("crash")
        assert (await failure_of(once.ask("behind it"))).reason == "stopped"
        assert isinstance((await failure_of(once.wait())).__cause__, ValueError)
        assert other.restarts == 0


async def test_a_parent_loses_the_children_it_made_and_keeps_those_it_was_given():
    class Keeper(Counter):
        async def __call__(self, message, me):
            if not self.count:
                me.spawn("own", echo)
            return await super().__call__(message)

    async with actors(backoff=0) as system:
        parent = system.spawn("parent", Keeper, max_restarts=0)
        given = parent.spawn("given", Counter)
        await parent.ask("count")
        first = system["parent/own"]
        await failure_of(given.ask("crash"))  # With no restarts to give, the parent crashes.
        assert await parent.ask("count") == 1 and await given.ask("count") == 1
        assert not first.alive and system["parent/own"].alive


async def test_a_pool_keeps_its_mailbox_through_an_escalation():
    async with actors(backoff=0) as system:
        pool = system.pool("pool", Counter, size=3, max_restarts=2, backoff=0)
        asks = [pool.ask("crash" if n % 5 == 0 else "count") for n in range(50)]
        outcomes = await asyncio.gather(*asks, return_exceptions=True)
    assert [isinstance(outcome, int) for outcome in outcomes] == [n % 5 > 0 for n in range(50)]
    assert pool.restarts == 3


async def test_a_stray_cancellation_is_a_crash():
    async def careless(_):
        task = asyncio.create_task(asyncio.sleep(3600))
        task.cancel()
        await task

    async with actors() as system:
        error = await failure_of(system.spawn("careless", careless).ask(""))
    assert isinstance(error.__cause__, cowo.TaskCancelled)


async def test_a_fatal_error_is_never_restarted_even_from_a_task_group():
    async def spend(_):
        raise ExceptionGroup("some", [KeyError(), cowo.BudgetExceeded("it is all spent")])

    with pytest.raises(cowo.BudgetExceeded, match="it is all spent"):
        async with actors() as system:
            actor = system.spawn("spender", spend)
            await actor.tell("a")
            await actor.tell("b")
    assert actor.restarts == 0 and len(system.dead_letters) == 2


async def test_sys_exit_crashes_only_its_own_actor():
    async def leave(message):
        sys.exit(2)

    async with actors() as system:
        bystander = system.spawn("bystander", echo)
        for name, handler in ("sync", sys.exit), ("async", leave):
            error = await failure_of(system.spawn(name, handler).ask("x"))
            assert error.reason == "crashed" and isinstance(error.__cause__, SystemExit)
            assert system[name].restarts == 1
        assert await bystander.ask("alive") == "alive"
