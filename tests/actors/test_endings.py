"""Every system ends."""

import asyncio

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from pydantic import BaseModel

import cowo
from cowo import ActorError, actors
from cowo._runtime.scope import enclosing_scope
from tests.actors.support import Gate, echo, failure_of


def forwarding(system):
    """A handler that asks the first actor named in its message with the rest."""

    async def forward(route):
        following, _, rest = route.partition(" ")
        return await system[following].ask(rest) if following else "arrived"

    return forward


@pytest.mark.parametrize(
    ("route", "cycle"), [("a", "a -> a"), ("b a", "b -> a -> b"), ("b c b", "c -> b -> c")]
)
async def test_asks_in_a_cycle_fail_at_once_and_name_it(route, cycle):
    async with actors(backoff=0) as system:
        a, _, _ = (system.spawn(name, forwarding(system)) for name in "abc")
        error = await failure_of(a.ask(route))
        assert error.reason == "deadlock" and str(error).endswith(f": {cycle}")
        assert await a.ask("b c") == "arrived"


async def test_a_pool_deadlocks_only_when_all_its_members_do():
    async with actors() as system:
        pool = system.pool("p", forwarding(system), size=3)
        assert await pool.ask("p p") == "arrived"
        assert (await failure_of(pool.ask("p p p"))).reason == "deadlock"


@pytest.mark.parametrize("way", ["tell", "stop", "wait", "idle"])
async def test_other_waits_deadlock_too(way):
    async def inner(_):
        match way:
            case "tell":
                await outer.tell("fits")
                await outer.tell("does not")
            case "stop":
                await outer.stop()
            case "wait":
                await outer.wait()
            case "idle":
                await system.idle()

    async def ask_inner(message):
        return await system["inner"].ask("") if message == "go" else None

    async with actors(backoff=0) as system:
        system.spawn("inner", inner)
        outer = system.spawn("outer", ask_inner, mailbox=1)
        assert (await failure_of(outer.ask("go"))).reason == "deadlock"


async def test_waiting_for_an_actor_that_nobody_stops_does_not_keep_the_block_open():
    ended = []

    async def watch(name):
        await system[name].wait()
        ended.append(name)

    async with actors() as system:
        system.spawn("first", echo), system.spawn("second", echo)
        watcher = system.spawn("watcher", watch)
        await watcher.tell("first")
        await watcher.tell("second")
        await system.idle()
        assert ended == []
    assert ended == ["first", "second"]


async def test_python_actors_cannot_loop_for_ever():
    async def again(message, me):
        await me.tell(message)

    with pytest.raises(ActorError, match="used up max_messages=500") as raised:
        async with actors(max_messages=500) as system:
            await system.spawn("loop", again).tell("round")
    assert raised.value.reason == "limit"

    with pytest.raises(TimeoutError):  # Nor do they starve the loop.
        async with asyncio.timeout(0.05), actors(max_messages=None) as system:
            await system.spawn("loop", again).tell("round")


async def test_nor_can_they_nest_for_ever():
    async def nest(message, me):
        await me.spawn("n", nest).tell(message)

    async with actors() as system:
        await system.spawn("n", nest).tell("deeper")
    [dead] = system.dead_letters
    assert "more than 100 deep" in str(dead.error)


async def test_cancelling_the_run_ends_the_system():
    gate = Gate()
    with pytest.raises(cowo.RunCancelled):
        async with actors() as system:
            await system.spawn("slow", gate.handler).tell("work")
            await gate.reached.wait()
            enclosing_scope().run.cancel()


class Plan(BaseModel):
    id: int = 0
    verb: str
    to: str
    crash: bool
    then: list["Plan"]


def plans(then):
    verbs = st.sampled_from(["ask", "ask", "tell", "tell", "hurry", "stop", "kill"])
    return st.builds(Plan, verb=verbs, to=st.sampled_from("abcp"), crash=st.booleans(), then=then)


@settings(deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.recursive(plans(st.just([])), lambda p: plans(st.lists(p, max_size=3))), max_size=6
    ),
    st.sampled_from(["one_for_one", "one_for_all", "rest_for_one"]),
)
def test_any_traffic_ends_and_accounts_for_every_message(traffic, strategy):
    sent, handled, book = [], [], {}

    async def perform(plan):
        actor = book[plan.to]
        if plan.verb in ("stop", "kill"):
            return await actor.stop(now=plan.verb == "kill")
        sent.append(message := plan.model_copy(update={"id": len(sent)}))
        if plan.verb == "tell":
            return await actor.tell(message)
        return await actor.ask(message, timeout=1e-6 if plan.verb == "hurry" else None)

    async def handler(plan):
        await asyncio.gather(*map(perform, plan.then), return_exceptions=True)
        if plan.crash:
            raise ValueError
        if not asyncio.current_task().cancelling():
            handled.append(plan.id)

    async def main():
        async with asyncio.timeout(60), actors(max_restarts=10**6, backoff=0) as system:
            group = system.supervisor("group", strategy=strategy, max_restarts=2, backoff=0)
            book.update({name: group.spawn(name, handler, mailbox=1) for name in "ab"})
            book["c"] = book["b"].spawn("c", handler, mailbox=1, restart=False)
            book["p"] = group.pool("p", handler, size=2, mailbox=1, backoff=0)
            await asyncio.gather(*map(perform, traffic), return_exceptions=True)
        assert len(asyncio.all_tasks()) == 1
        return [dead.message.id for dead in system.dead_letters]

    dead = asyncio.run(main())
    assert sorted([*handled, *dead]) == list(range(len(sent)))
