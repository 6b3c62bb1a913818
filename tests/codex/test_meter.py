"""The hooks around each request, on the real binary."""

import asyncio
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest

import cowo
from cowo import Usage, agent, parallel, spent
from cowo._codex.app_server import hooks
from cowo._runtime.runtime import current_runtime
from cowo.testing import Call, Fault, Reply, scripted_model, shell
from tests.support import (
    MODELS,
    NEVER,
    Held,
    add_config,
    ask_server,
    eventually,
    in_turn,
    processes,
    python,
    servers,
    until,
)

INCOMPLETE = {
    "type": "response.incomplete",
    "response": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
}


def waiting_hooks(model):
    return [
        each for each in processes("announcements", model) if "app-server" not in each.cmdline()
    ]


@pytest.mark.codex
@pytest.mark.parametrize("login", [None, "key"])
@pytest.mark.parametrize("name", MODELS)
def test_spent_is_the_bill_across_tools_forks_retries_and_compaction(name, login):
    def reply(request):
        usage = Usage(1_000 + len(model.requests), 300, 70, 20, cache_write=500)
        if len(model.requests) == 2:
            return Fault(503)
        if request.prompt == "grow":
            return Reply("big", usage=Usage(input=90_000, output=10))
        if request.prompt == "work" and not request.tool_outputs:
            return Reply(calls=[shell("true")], usage=usage)
        return Reply("done", usage=usage)

    async def main():
        config = {"model_auto_compact_token_limit": 50_000}
        async with cowo.session(config=config) as source:
            await source.send("work")
            await parallel([lambda: agent("work", context=source)] * 2)
            if not login:  # OpenAI's own compaction is another kind of response.
                await source.send("grow")
                await source.send("again")

    with scripted_model(reply, model=name, login=login) as model:
        spent.total = 10**7
        cowo.run(main())
        assert spent.usage == model.billed and len(model.requests) >= (7 if login else 10)


async def test_an_incomplete_response_is_billed_as_reported(model):
    model.reply = in_turn(Reply(ending=INCOMPLETE, usage=Usage(3_000, output=128_000)))
    with pytest.raises(cowo.RequestRejected):
        await agent("q")
    assert spent.usage == model.billed == Usage(3_000, output=128_000)


@pytest.mark.codex
@pytest.mark.parametrize("transport", ["http", "websocket"])
def test_a_cut_stream_is_charged_an_estimate_and_a_refusal_nothing(transport):
    replies = in_turn("first", Fault(503), Reply("half", cut=True), "second")
    with scripted_model(replies, transport=transport):
        assert [cowo.run(agent(prompt)) for prompt in "ab"] == ["first", "second"]
        assert spent.spent() - spent.usage.estimated == 2_000
        assert 900 <= spent.usage.estimated <= 1_500


@pytest.mark.codex
def test_a_request_that_codex_repeats_without_asking_is_charged_an_estimate():
    def serve(request, channel):
        if next(tries) in (1, 2):
            channel.close_connection = True
        else:
            type(model).serve(model, request, channel)

    with scripted_model(login="key", transport="http") as model:
        model.serve, tries, spent.total = serve, itertools.count(), 10**6
        for prompt in "ab":
            cowo.run(agent(prompt))
        assert spent.spent() - spent.usage.estimated == model.billed.total == 2_000
        assert spent.usage.estimated == 2_000


async def test_a_provider_that_is_never_reached_is_charged_nothing(model, dead_url):
    with pytest.raises(cowo.ProviderUnreachable):
        await agent("q", config={"model_providers.scripted.base_url": dead_url}, retries=0)
    assert not spent.spent()


async def test_a_request_that_dies_with_the_server_is_charged_an_estimate(model):
    model.reply = in_turn("first", NEVER, "second")
    await agent("a")
    working = asyncio.create_task(agent("b"))
    await until(lambda: len(model.requests) == 2)
    servers(model)[0].kill()
    assert await working == "second" and spent.usage.estimated >= 1_000


@pytest.mark.parametrize("cap", [None, 300_000])
@pytest.mark.only_on(model="scripted")
async def test_sub_agents_ask_and_are_billed_too(model, cap):
    def reply(request):
        outputs = request.tool_outputs
        if request.prompt == "child":
            usage = Usage(40_000)
            return (
                Reply("ok", usage=usage)
                if outputs[2:]
                else Reply(None, [shell("true")], 0.1, usage=usage)
            )
        if not outputs:
            return Reply(calls=[Call("spawn_agent", {"message": "child"}, "multi_agent_v1")] * 3)
        children = re.findall(r'"agent_id":\s*"([^"]+)"', " ".join(outputs[:3]))
        waits = [Call("wait_agent", {"targets": [each]}, "multi_agent_v1") for each in children]
        return "done" if outputs[3:] else Reply(calls=waits)

    model.reply, spent.total = reply, cap
    [outcome] = await parallel([lambda: agent("lead", subagents=True)], return_exceptions=True)
    assert spent.usage == model.billed
    if cap:
        assert isinstance(outcome, cowo.BudgetExceeded) and 240_000 <= spent.spent() <= cap
    else:
        assert outcome == "done" and spent.spent() >= 483_000


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
async def test_a_killed_hook_lets_nothing_out(model):
    def close() -> None:
        current_runtime().throttle.closed_until = time.time() + 3600

    model.reply = lambda request: "done" if request.tool_outputs else Call("close")
    working = asyncio.create_task(agent("q", tools=[close]))
    await until(lambda: current_runtime().budget.slots.takes_new_work is False)
    [hook] = waiting_hooks(model)
    hook.kill()
    await asyncio.sleep(0.5)
    assert len(model.requests) == 1

    current_runtime().throttle.closed_until = 0
    spent.total = 10**6  # Any change makes admission look again.
    assert await working == "done" and spent.usage == model.billed


def test_nothing_gets_out_when_cowo_is_killed(model):
    script = """
        import time, cowo
        from cowo._runtime.runtime import current_runtime

        def close() -> None:
            current_runtime().throttle.closed_until = time.time() + 3600

        cowo.run(cowo.agent("q", tools=[close]))
    """
    model.reply = in_turn(Call("close"))
    with python(script, model):
        eventually(lambda: model.billed.total and time.sleep(0.3) is None and waiting_hooks(model))
    eventually(lambda: not processes("announcements", model))
    assert len(model.requests) == 1


async def test_without_hooks_a_cap_is_refused_and_spend_is_still_counted(model):
    add_config(model, "features.hooks = false")
    model.reply = lambda request: "done" if request.tool_outputs else shell("true")
    async with cowo.session() as source:
        await source.send("a")
        await agent("b", context=source)
    assert spent.usage == model.billed
    spent.total, sent = 10**6, len(model.requests)
    with pytest.raises(cowo.CodexUnavailable, match=r"a cap cannot be kept.*features\.hooks"):
        await agent("c")
    assert len(model.requests) == sent


@pytest.mark.parametrize(("cap", "during"), [(None, "tool"), (10**7, "tool"), (10**7, "request")])
async def test_a_hook_that_cannot_start_ends_a_capped_agent(model, tmp_path, cap, during):
    def remove() -> None:
        shutil.rmtree(folder)

    def reply(request):
        if request.tool_outputs:
            return Reply("done", delay=30 if cap else 0)
        return Call("remove") if during == "tool" else remove() or shell("true")

    (folder := tmp_path / "folder").mkdir()
    model.reply, spent.total, spent.strict = reply, cap, True
    work = [lambda: agent("q", cwd=folder, tools=[remove])]
    [outcome] = await parallel(work, return_exceptions=True)
    if during == "request":
        assert "the hook that asks before a request failed" in str(outcome)
        assert 0 < spent.usage.estimated < 10_000
    elif cap:
        assert "no longer exists" in str(outcome) and len(model.requests) == 1
    else:
        assert outcome == "done" and spent.usage == model.billed


async def test_spent_is_the_bill_while_the_server_and_the_engine_are_starved(model):
    def reply(request):
        usage = Usage(1_000 + len(model.requests), 300, 70)
        return Reply("ok", [] if request.tool_outputs[1:] else [shell("true")], usage=usage)

    def hold_the_loop():
        end = time.monotonic() + 0.1
        while time.monotonic() < end:
            pass

    async def starve():
        server = min(servers(model), key=lambda each: each.create_time())  # Not one of its forks.
        for turn in itertools.count():
            await asyncio.sleep(0.02)
            if turn % 2:
                current_runtime().engine().soon(hold_the_loop)
            else:
                server.suspend()
                await asyncio.to_thread(lambda: (time.sleep(0.06), server.resume()))

    model.reply, spent.total = reply, 10**7
    work = asyncio.ensure_future(parallel([lambda: agent("q")] * 4))
    await until(lambda: model.requests)
    starving = asyncio.create_task(starve())
    assert await work == ["ok"] * 4 and starving.cancel()
    assert spent.usage == model.billed and len(model.requests) == 12


def test_the_users_own_hooks_run_only_if_they_are_trusted(model, tmp_path):
    for name in ("trusted", "untrusted"):
        handler = f'{{type = "command", command = "touch {name}"}}'
        add_config(model, f"[[hooks.PreModelRequest]]\nhooks = [{handler}]")
    listed = cowo.run(ask_server("hooks/list"))["data"][0]["hooks"]
    [hook] = [each for each in listed if each["command"] == "touch trusted"]
    add_config(
        model, f'[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"'
    )
    config, spent.total = (model.codex_home / "config.toml").read_text(), 10**6

    assert cowo.run(agent("q")) == "re: q"
    assert [path.name for path in tmp_path.glob("*trusted")] == ["trusted"]
    assert (model.codex_home / "config.toml").read_text() == config


async def test_time_spent_held_counts_towards_no_timeout(model):
    model.reply, spent.total = (held := Held()), 100_000
    first = asyncio.create_task(agent("first"))
    await until(lambda: model.in_flight)
    second = asyncio.create_task(agent("second", timeout=1.5, idle_timeout=1.5))
    await asyncio.sleep(1.7)
    held.let_go()
    assert await asyncio.gather(first, second) == ["re: first", "re: second"]
    assert model.peak == 1


@pytest.mark.parametrize("shell_name", ["sh", "bash", "zsh"])
def test_a_hook_ends_if_cowo_and_codex_died_before_it_reached_its_gate(tmp_path, shell_name):
    os.mkfifo(tmp_path / "thread")
    (tmp_path / "input").write_text('{"thread_id":"thread","turn_id":"turn","model":"m"}')
    hook = shlex.join([shell_name, "-c", f"folder={tmp_path}; {hooks._BEFORE}"])
    dying_parent = f"{hook} <input & until [ -s announcements ]; do sleep 0.01; done"
    with subprocess.Popen(["sh", "-c", dying_parent], stdout=subprocess.PIPE) as parent:
        parent.wait()
        parent.communicate(timeout=20)  # The hook holds that pipe until it ends.
    assert (tmp_path / "announcements").read_text().startswith("turn ")
