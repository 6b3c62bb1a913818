import asyncio
import shutil
import signal
import threading
import time

import psutil
import pytest

import cowo
from cowo import agent, dag, parallel, session, task
from cowo._codex.app_server import rpc
from cowo._codex.turns import turn
from cowo._codex.turns.transcript import Transcript
from cowo._runtime.runtime import current_runtime
from cowo.testing import Fault, Reply, _wire, shell
from tests.support import (
    NEVER,
    Held,
    all_threads_unload,
    in_turn,
    processes,
    servers,
    unique_sleep,
    until,
)


def tries_by_cowo(model):
    """After most faults on a WebSocket, codex itself tries once more, over HTTP."""
    latest, tries = {}, []
    for request in model.requests:
        if (
            latest.get(thread := request.headers["thread-id"], request.transport)
            == request.transport
        ):
            tries.append(request)
        latest[thread] = request.transport
    return tries


def kill_server(model):
    [server] = servers(model)
    server.kill()


async def test_transient_faults_are_retried_on_the_same_thread(model):
    overloaded = Fault(503, error={"code": "server_is_overloaded"})
    faults = [Fault(429), Fault(500), Fault(502), overloaded, Reply("half", deltas=2, cut=True)]
    model.reply = in_turn(*faults, "whole")
    assert await agent("q") == "whole"
    assert len({request.headers["thread-id"] for request in model.requests}) == 1
    assert [request.prompts for request in model.requests] == [["q"]] * 6


@pytest.mark.every_path
async def test_each_fault_has_its_type_and_only_transient_ones_are_retried(model):
    for fault, kind, tries in [
        (Fault(429), cowo.RateLimited, 3),
        (Fault(500), cowo.ProviderError, 3),
        (Reply(cut=True), cowo.ProviderError, 3),
        (Fault(400), cowo.RequestRejected, 1),
        (Fault.context_too_long(), cowo.ContextTooLong, 1),
        (Fault.unknown_model(), cowo.UnknownModel, 1),
        (Fault(401), cowo.AuthError, 1),
        (Fault.usage_limit(), cowo.UsageLimitReached, 1),
    ]:
        model.reply = in_turn(fault)
        model.requests.clear()
        with pytest.raises(kind, match="'mine'") as raised:
            await agent("q", label="mine", retries=2)
        assert (type(raised.value), len(tries_by_cowo(model))) == (kind, tries)
        assert raised.value.run_id


async def test_a_retry_holds_no_slot_while_it_waits(model):
    cowo.limiter.limit, current_runtime().throttle.first_backoff = 1, 60
    model.reply = in_turn(Fault(500), "fine")
    waiting = asyncio.create_task(agent("a"))
    await until(lambda: model.requests)
    assert await agent("b") == "fine"
    waiting.cancel()


def test_an_unreachable_provider_ends_the_run(model, dead_url):
    config = model.codex_home / "config.toml"
    config.write_text(config.read_text().replace(model.url, dead_url))
    with pytest.raises(cowo.ProviderUnreachable, match="base URL"):
        dag([task(f"q{n}") for n in range(50)]).run(concurrency=2)


def test_rate_limits_lower_concurrency_and_it_climbs_back(model):
    wave, after_cut, recovered = threading.Barrier(8), [], threading.Event()

    def reply(request):
        number = model.requests.index(request)
        if number < 8:
            wave.wait(60)
            return Fault(429)
        if number < 11:
            after_cut.append((model.in_flight, current_runtime().throttle.limit))
        if number >= 50:
            if model.in_flight == 8:
                recovered.set()
            assert recovered.wait(60)
        return Reply("fine", delay=0.1)

    model.reply = reply
    assert dag([task(f"q{n}") for n in range(60)]).run(concurrency=8) == ["fine"] * 60
    assert all(in_flight <= 4 <= limit < 5 for in_flight, limit in after_cut)
    assert model.peak == 8


@pytest.mark.parametrize(
    ("fault", "kind"), [(Fault.usage_limit(), cowo.UsageLimitReached), (Fault(401), cowo.AuthError)]
)
def test_a_fatal_fault_spares_the_queue_and_the_run_resumes(model, fault, kind):
    graph = dag([task(f"q{n}") for n in range(12)])
    model.reply = in_turn("a", "b", "c", fault)
    with pytest.raises(kind) as raised:
        graph.run(concurrency=2)
    assert sorted(raised.value.results.values()) == ["a", "b", "c"]
    assert len(tries_by_cowo(model)) <= 5

    model.reply = in_turn("later")
    assert graph.run(run_id=raised.value.run_id).count("later") == 9


async def test_waiting_for_the_reset(model):
    resets_at = int(time.time()) + 2
    model.reply = lambda request: Fault.usage_limit(resets_at) if time.time() < resets_at else "ok"
    cowo.limiter.limit = 1
    assert await parallel([lambda: agent("q", wait_for_reset=True)] * 3) == ["ok"] * 3
    assert len(model.requests) <= 4


async def test_a_timeout_ends_the_command_and_excludes_the_queue(model):
    command, cowo.limiter.limit = unique_sleep(), 0
    model.reply = in_turn(shell(command))
    async with session(timeout=2, sandbox="full-access") as chat:
        sending = asyncio.create_task(chat.send("q"))
        await asyncio.wait([sending], timeout=2.5)
        cowo.limiter.limit = 1
        with pytest.raises(cowo.AgentTimeout, match="2 s"):
            await sending
        assert len(model.requests) == 1
        await until(lambda: not processes(command))


@pytest.mark.skipif(not shutil.which("unshare"), reason="needs Linux's unshare command")
async def test_a_sandbox_that_has_lost_its_parent_is_ended(model):
    model.reply = lambda request: shell(request.prompt)
    stray, healthy = unique_sleep(), unique_sleep()
    cut, other = (asyncio.create_task(agent(command)) for command in (stray, healthy))
    await until(lambda: processes(stray) and processes(healthy))
    [server] = servers(model)
    # As bubblewrap is left when it is killed in its first moments, which no test can time.
    isolated = ["unshare", "--user", "--pid", "--fork", *stray.split()]
    with psutil.Popen(isolated, env=server.environ()) as parent:
        await until(lambda: [child for child in parent.children() if child.name() == "sleep"])
        parent.kill()
    cut.cancel()
    await until(lambda: not processes(stray))
    assert processes(healthy) and not other.done()
    other.cancel()
    await asyncio.wait([cut, other])


async def test_a_silent_turn_is_tried_again(model):
    model.reply = in_turn(NEVER, "fine", NEVER)
    assert await agent("q", idle_timeout=1) == "fine"
    with pytest.raises(cowo.TurnStalled):
        await agent("q", idle_timeout=0.2, retries=0)


def stream_slowly(monkeypatch, pause):
    events = _wire._message_events

    def slowly(*arguments):
        for event in events(*arguments):
            yield event
            time.sleep(pause)

    monkeypatch.setattr(_wire, "_message_events", slowly)


@pytest.mark.parametrize("server_is_running", [False, True])
async def test_a_turn_that_streams_is_not_silent(model, monkeypatch, server_is_running):
    if server_is_running:
        await agent("first")
    stream_slowly(monkeypatch, 0.1)
    ticking = shell("for n in $(seq 20); do echo $n; sleep 0.1; done")
    model.reply = in_turn(ticking, Reply("a long answer", deltas=20))
    assert await agent("q", idle_timeout=1.5, retries=0) == "a long answer"


async def test_a_stream_that_stops_in_mid_message_is_silent(model, monkeypatch):
    stream_slowly(monkeypatch, 2)
    model.reply = lambda request: Reply("late", deltas=1)
    with pytest.raises(cowo.TurnStalled):
        await agent("q", idle_timeout=0.5, retries=0)


@pytest.mark.parametrize("times", [1, 2])
async def test_cancelling_ends_the_command(model, times):
    model.reply = in_turn(shell(command := unique_sleep()))
    working = asyncio.create_task(agent("q"))
    await until(lambda: processes(command))
    for _ in range(times):
        working.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await working
    await until(lambda: not processes(command))
    assert await all_threads_unload() and cowo.limiter.running == 0


@pytest.mark.parametrize("method", ["initialize", "thread/start", "turn/start"])
async def test_cancelling_while_a_request_is_out(model, monkeypatch, method):
    model.reply, loop, send = in_turn(NEVER), asyncio.get_running_loop(), rpc.Connection.send

    def cancel_first(connection, message):
        if message.get("method") == method:
            loop.call_soon_threadsafe(working.cancel)
            time.sleep(0.05)
        send(connection, message)

    monkeypatch.setattr(rpc.Connection, "send", cancel_first)
    working = asyncio.create_task(agent("q"))
    with pytest.raises(asyncio.CancelledError):
        await working
    assert await all_threads_unload()
    await until(lambda: not model.in_flight)


async def test_work_goes_on_when_the_server_dies(model):
    cowo.limiter.limit = 2
    async with session() as chat:
        await chat.send("before")
        model.reply = held = Held()
        working = asyncio.create_task(parallel(lambda n=n: agent(f"q{n}") for n in range(5)))
        await until(lambda: model.in_flight == 2)
        kill_server(model)
        held.let_go()
        assert await working == [f"re: q{n}" for n in range(5)]
        await chat.send("after")
    assert model.requests[-1].prompts == ["before", "after"]
    assert "re: before" in str(model.requests[-1].body)
    assert not list(model.codex_home.rglob("rollout-*"))


@pytest.mark.parametrize(
    ("options", "restarted"),
    [
        ({"sandbox": "full-access"}, False),
        ({"sandbox": "read-only"}, True),
        ({"idempotent": True}, True),
    ],
)
async def test_an_agent_that_may_have_written_is_not_restarted(model, options, restarted):
    command = unique_sleep()
    model.reply = in_turn(shell(f"{command} & {command}"), "fine")
    working = asyncio.create_task(agent("q", **options))
    await until(lambda: len([p for p in processes(command) if p.name() == "sleep"]) == 2)
    kill_server(model)
    if restarted:
        assert await working == "fine"
    else:
        with pytest.raises(cowo.ServerDied, match="idempotent=True"):
            await working
    await until(lambda: not processes(command))


async def test_a_frozen_server_is_replaced(model, monkeypatch):
    await agent("warm")
    monkeypatch.setattr(rpc, "REPLY_TIMEOUT", 3)
    monkeypatch.setattr(turn, "INTERRUPT_TIMEOUT", 1)
    [server] = servers(model)
    server.send_signal(signal.SIGSTOP)
    assert await agent("q") == "re: q"
    assert not server.is_running()


async def test_a_rebuilt_thread_has_the_compacted_history(model):
    model.reply = in_turn(Reply("VERBOSE", usage=cowo.Usage(input=9_000)), "SUMMARY", "fine")
    async with session(lean=True, config={"model_auto_compact_token_limit": 8_000}) as chat:
        await chat.send("a")
        assert await chat.send("b") == "fine"
        assert cowo.spent.usage == model.billed and len(model.requests) == 3
        kill_server(model)
        await chat.send("c")
    history = str(model.requests[-1].body)
    assert "SUMMARY" in history and "VERBOSE" not in history


async def test_a_prompt_is_not_sent_twice_if_codex_dies_before_it_confirms_it(model, monkeypatch):
    def reply(request):
        if len(model.requests) > 1:
            return "Done"
        for server in servers(model):
            server.kill()
        return NEVER

    def without_confirmation(transcript, item):
        if item["type"] != "userMessage":
            complete(transcript, item)

    complete = Transcript._item_completed
    monkeypatch.setattr(Transcript, "_item_completed", without_confirmation)
    model.reply = reply
    assert await agent("q") == "Done" and model.requests[-1].prompts == ["q"]
