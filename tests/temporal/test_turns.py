"""Turns on a healthy fleet. The caller has no credential and no provider."""

import asyncio
import json

import anyio
import pytest
from pydantic import BaseModel

import cowo
from cowo import _events as events
from cowo._runtime import commands
from cowo._runtime.runtime import current_runtime
from cowo.temporal import PayloadTooLarge, _fleet
from cowo.testing import Call, Fault, Reply, scripted_model, shell
from tests.reuse.support import obedient, paid
from tests.support import NEVER, Held, in_turn, processes, unique_sleep, until, using_tool
from tests.temporal.harness import Fleet
from tests.temporal.worker_tools import whoami

WORKER_SECRET = "made-up-secret-of-the-worker"
LARGE = cowo.Usage(input=9_000, output=1_000)


@pytest.fixture(scope="module")
def workers(temporal, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    options = "--concurrency", 2, "--tools", "tests.temporal.worker_tools", "--env", "SHOWN_KEY"
    options += "--config", "model_verbosity", "--provider", "scripted", "--folder", folder / "a"
    with scripted_model() as model, Fleet(temporal, model, folder) as fleet:
        fleet.start("a", "b", options=options, SHOWN_KEY="shown", HIDDEN_KEY=WORKER_SECRET)
        yield fleet


@pytest.fixture
def fleet(workers, monkeypatch):
    workers.model.requests.clear()
    workers.model.reply = lambda request: f"re: {request.prompt}"
    monkeypatch.setenv("COWO_TEMPORAL", workers.address)
    current_runtime().throttle.first_backoff = 0.02
    return workers


@pytest.fixture
def seen():
    found = []
    current_runtime().events.subscribe(found.append)
    return found


def of_kind(seen, kind):
    return [event for event in seen if isinstance(event, kind)]


async def test_a_graph_fills_the_slots_of_both_workers(fleet, monkeypatch):
    monkeypatch.delenv("COWO_TEMPORAL")
    fleet.model.reply = held = Held()
    parts = [cowo.task(f"part {n}") for n in range(6)]
    total = parts >> cowo.task(lambda answers: " + ".join(answers))
    graph = cowo.dag(total, fleet=fleet.address)
    running = asyncio.ensure_future(graph.arun())
    await until(lambda: fleet.model.in_flight == 4)
    assert sorted(map(fleet.worker_of, fleet.model.requests)) == ["a", "a", "b", "b"]
    held.let_go()
    assert await running == "re: " + " + ".join(f"re: part {n}" for n in range(6))
    assert graph.usage.total == cowo.spent.spent() == 7000


async def test_the_wait_for_a_slot_is_no_part_of_the_timeout(fleet):
    fleet.model.reply = held = Held()
    busy = asyncio.gather(*(cowo.agent(f"busy {n}") for n in range(4)))
    await until(lambda: fleet.model.in_flight == 4)
    waiting = asyncio.ensure_future(cowo.agent("waiting", timeout=0.5))
    await until(lambda: current_runtime().limiter.in_use == 5)
    await anyio.sleep(0.7)
    assert not waiting.done()
    fleet.model.reply = lambda request: NEVER
    held.let_go()
    await busy
    with pytest.raises(cowo.AgentTimeout):
        await waiting


async def test_schemas_and_checks_are_repaired_on_the_same_worker(fleet):
    class Count(BaseModel):
        n: int

    fleet.model.reply = in_turn("prose", {"n": 1}, {"n": 2})
    assert await cowo.agent("count", schema=Count, check=lambda c: c.n == 2) == Count(n=2)
    assert len({request.body["prompt_cache_key"] for request in fleet.model.requests}) == 1


async def test_commands_have_the_workers_folder_and_variables(fleet, tmp_path):
    (tmp_path / "sub").mkdir()
    fleet.model.reply = using_tool(shell("echo $SHOWN_KEY/$HIDDEN_KEY; pwd; touch made"))
    allowed = {"config": {"model_verbosity": "low"}, "provider": "scripted"}
    answer = await cowo.agent("look", cwd="sub", **allowed)
    folder = fleet.folder / fleet.worker_of(fleet.model.requests[0]) / "sub"
    assert answer == f"got: shown/\n{folder}\n"
    assert (folder / "made").exists() and not (tmp_path / "sub" / "made").exists()
    assert str(fleet.folder / "a") in await cowo.agent("look", cwd=fleet.folder / "a")

    records = await until(fleet.activities)
    payloads = [p for r in records for p in (*r.input.payloads, *r.outcome.result.payloads)]
    assert all(p.metadata["encoding"] == b"json/plain" and json.loads(p.data) for p in payloads)
    assert WORKER_SECRET not in str(records)


async def test_tools_run_on_the_worker(fleet):
    fleet.model.reply = using_tool(Call("whoami", {"greeting": "hello"}))
    answer = await cowo.agent("who?", tools=[whoami])
    worker = fleet.workers[fleet.worker_of(fleet.model.requests[0])]
    assert answer == f"got: hello from {worker.pid}"


async def test_sessions_and_forks_stay_on_their_worker(fleet):
    async with cowo.session() as chat:
        for n in range(3):
            await chat.send(f"turn {n}")
        thread = fleet.model.requests[0].body["prompt_cache_key"]
        [stored] = fleet.model.codex_home.rglob(f"rollout-*{thread}*")
        forks = [chat.fork() for _ in range(4)]
        await asyncio.gather(*(fork.send(f"fork {n}") for n, fork in enumerate(forks)))
        await cowo.agent("on top", context=chat)
    requests = fleet.model.requests
    assert len(set(map(fleet.worker_of, requests))) == 1
    assert len({request.body["prompt_cache_key"] for request in requests}) == 1
    assert requests[-1].prompts == ["turn 0", "turn 1", "turn 2", "on top"]
    await until(lambda: not stored.exists())


def test_a_resumed_session_goes_back_to_its_worker(fleet):
    async def talk(turns):
        async with cowo.session() as chat:
            for n in range(turns):
                await chat.send(f"turn {n}")

    for turns in range(1, 5):
        cowo.run(talk(turns), run_id="talk")
    assert fleet.model.requests[-1].prompts == fleet.model.prompts
    assert len(set(map(fleet.worker_of, fleet.model.requests))) == 1


def test_an_answer_rests_on_the_folder_of_its_worker(own_fleet, monkeypatch):
    def run(**options):
        """Return the reader's answer, and the first lines of the prompts that were paid for."""
        read = cowo.task("cat t", fleet=own_fleet.address)
        graph = cowo.dag(read, read >> cowo.task("echo sent >> mail", fleet=own_fleet.address))
        return graph.run(run_id="r", **options)[0], paid(own_fleet.model)

    own_fleet.start("a")
    own_fleet.model.reply = obedient
    monkeypatch.setattr(_fleet, "_REPORT_FRESH_SECONDS", 0)
    (source := own_fleet.folder / "a/t").write_text("old")
    assert run() == ("old", ["cat t", "echo sent >> mail"])
    assert run() == ("old", [])

    source.write_text("new")
    with pytest.raises(cowo.OutdatedRun, match="its worker's folder"):
        run()
    assert run(outdated="redo") == ("new", ["cat t", "echo sent >> mail"])
    assert run() == ("new", [])
    (own_fleet.folder / "a/mail").write_text("sent\n")
    with pytest.raises(cowo.OutdatedRun, match="echo sent"):
        run()
    assert run(outdated="keep") == run() == ("new", [])


async def test_usage_progress_steering_and_cancellation_cross_in_mid_turn(fleet, seen):
    command = unique_sleep()
    fleet.model.reply = using_tool(shell(command))
    running = asyncio.ensure_future(cowo.agent("wait"))
    await until(
        lambda: processes(command) and of_kind(seen, events.ToolCalled) and cowo.spent.spent()
    )
    assert command in of_kind(seen, events.ToolCalled)[0].action.summary
    assert cowo.spent.spent() == 1000

    [run] = current_runtime().runs
    [task] = run.tasks.live.values()
    engine = current_runtime().engine()
    assert await engine.call(lambda backend: backend.steer(task.conversation, "hurry"))

    running.cancel()
    await asyncio.wait([running])
    await until(lambda: not processes(command))
    assert len(fleet.model.requests) == 1


async def test_caps_stop_a_remote_turn_between_requests(fleet):
    fleet.model.reply = lambda request: shell("sleep 0.3")
    with pytest.raises(cowo.TokenCapExceeded):
        await cowo.agent("loop", max_tokens=2500)
    assert cowo.spent.spent() == 2000
    cowo.spent.total = 5500
    with pytest.raises(cowo.BudgetExceeded):
        await cowo.agent("loop")
    assert cowo.spent.spent() == 1000 * len(fleet.model.requests) == 5000


async def four_running_and_four_queued(fleet, reply):
    fleet.model.reply = reply
    graph = cowo.dag([cowo.task(f"part {n}") for n in range(8)])
    running = asyncio.ensure_future(graph.arun())
    await until(lambda: len(fleet.model.requests) == 4 and len(fleet.activities("RUNNING")) == 8)
    return running


@pytest.mark.parametrize("order", [("pause", {"paused": True}), ("set", {"concurrency": 0})])
async def test_queued_turns_wait_out_a_hold(fleet, seen, order):
    running = await four_running_and_four_queued(fleet, held := Held())
    [run] = current_runtime().runs
    assert sorted(task.state for task in run.tasks.live.values()) == 4 * ["pending"] + 4 * [
        "running"
    ]
    commands.obey(run, *order)
    held.let_go()
    await until(lambda: not current_runtime().limiter.in_use)
    assert len(fleet.model.requests) == 4
    commands.obey(run, "pause", {"paused": False})
    assert await running == [f"re: part {n}" for n in range(8)]
    assert len(fleet.model.requests) == len(of_kind(seen, events.TurnStarted)) == 8
    assert not of_kind(seen, events.Retrying)


async def test_queued_turns_keep_to_a_cap_set_meanwhile(fleet):
    held = Held()
    running = await four_running_and_four_queued(fleet, lambda r: Reply(held(r), usage=LARGE))
    cowo.spent.total = 50_000
    held.let_go()
    with pytest.raises(cowo.BudgetExceeded):
        await running
    assert cowo.spent.spent() == LARGE.total * len(fleet.model.requests) == 50_000


async def test_queued_turns_make_no_request_after_a_usage_limit(fleet):
    held = Held()
    fault = Fault.usage_limit(4_000_000_000)
    running = await four_running_and_four_queued(fleet, lambda request: held(request) and fault)
    held.let_go()
    with pytest.raises(cowo.UsageLimitReached):
        await running
    assert len(fleet.model.requests) == 4


@pytest.mark.parametrize(("unit", "cap"), [("total", 100_000), ("total_usd", 0.2)])
async def test_turns_together_send_only_what_the_cap_pays_for(fleet, unit, cap):
    fleet.model.reply = lambda request: Reply(calls=[shell("sleep 0.1")], usage=LARGE)
    cowo.spent.set_price("scripted", input=1, output=11)
    setattr(cowo.spent, unit, cap)
    with pytest.raises(cowo.BudgetExceeded):
        await cowo.dag([cowo.task(f"loop {n}") for n in range(4)]).arun()
    assert cowo.spent.spent() == LARGE.total * len(fleet.model.requests)
    assert len(fleet.model.requests) in (9, 10)


async def test_a_strict_cap_is_never_passed(fleet):
    def reply(request):
        return Reply("ok", usage=LARGE if fleet.model.requests[4:] else cowo.Usage(100))

    fleet.model.reply, cowo.spent.total, cowo.spent.strict = reply, 25_000, True
    cowo.spent.set_largest_request("scripted", input=9_000, output=1_000)
    before = fleet.model.billed.total
    with pytest.raises(cowo.BudgetExceeded, match="strict"):
        await cowo.dag([cowo.task(f"part {n}", lean=True) for n in range(10)]).arun()
    assert 15_000 < cowo.spent.spent() == fleet.model.billed.total - before <= 25_000


async def test_a_workers_gateway_bounds_a_request_under_a_strict_cap(fleet):
    cowo.spent.total, cowo.spent.strict = 10_000, True
    await cowo.agent("q", lean=True, temperature=0, max_output_tokens=500)
    body = fleet.model.requests[-1].body
    assert (body["temperature"], body["max_output_tokens"]) == (0, 500)


def test_a_reserve_goes_by_the_workers_login(temporal, tmp_path):
    def reply(request):
        model.account.used_percent += 5
        return "ok"

    with scripted_model(reply, login="chatgpt") as model, Fleet(temporal, model, tmp_path) as fleet:
        model.account.used_percent, current_runtime().reserve = 70, 0.2
        fleet.start("a")
        graph = cowo.dag([cowo.task(f"part {n}") for n in range(4)], fleet=fleet.address)
        with pytest.raises(cowo.UsageLimitReached, match="20% is to be left") as raised:
            graph.run(concurrency=1)
    assert len(model.requests) == 2 and raised.value.resets_at == int(model.account.resets_at)


@pytest.mark.parametrize("lifted", [False, True])
async def test_a_turn_that_grows_under_an_ample_cap_keeps_its_command(fleet, lifted):
    def reply(request):
        if lifted:
            cowo.spent.total = None
        dear = Reply(calls=[shell("sleep 1.5; echo ended")], usage=cowo.Usage(14_000, 0, 150_000))
        return request.tool_outputs[-1] if request.tool_outputs else dear

    fleet.model.reply, cowo.spent.total = reply, 1_000_000
    assert (await cowo.agent("think")).strip() == "ended"


async def test_an_ample_cap_interrupts_nothing(fleet, seen):
    again = Reply(calls=[shell("true")], usage=LARGE)
    fleet.model.reply = lambda request: again if len(request.tool_outputs) < 4 else "done"
    cowo.spent.total = 5_000_000
    assert await cowo.dag([cowo.task(f"loop {n}") for n in range(6)]).arun() == 6 * ["done"]
    assert len(fleet.model.requests) == 30 and not of_kind(seen, events.Retrying)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault.context_too_long(), cowo.ContextTooLong),
        (Fault(429), cowo.RateLimited),
        (Reply(), cowo.NoAnswer),
        (Fault.usage_limit(4_000_000_000), cowo.UsageLimitReached),
    ],
)
async def test_errors_keep_their_types(fleet, fault, kind):
    fleet.model.reply = lambda request: fault
    with pytest.raises(kind) as caught:
        await cowo.agent("fail", retries=1, label="it")
    assert type(caught.value) is kind and caught.value.agent == "it"
    assert getattr(caught.value, "resets_at", 4_000_000_000) == 4_000_000_000


async def test_a_turn_may_say_more_than_one_payload_holds(fleet, seen):
    pieces = [letter * 300_000 for letter in "abcd"]  # Each travels twice: as text and as history.
    messages = [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        for text in pieces
    ]
    fleet.model.reply = lambda request: Reply("done", items=messages)
    await cowo.agent("talk", lean=True)
    assert {event.text for event in of_kind(seen, events.TextReceived)} == {*pieces, "done"}
    assert cowo.spent.spent() == 1000


async def test_what_temporal_cannot_carry_is_named(fleet):
    with pytest.raises(PayloadTooLarge, match=r"the prompt .* 2,1\d\d,\d+ bytes.* 2,000,000"):
        await cowo.agent("字" * 700_000)
    assert not fleet.model.requests
    fleet.model.reply = lambda request: "x" * 2_000_000
    with pytest.raises(PayloadTooLarge, match="one message"):
        await cowo.agent("talk", lean=True)


def test_a_worker_refuses_by_name_before_anything_runs(fleet, tmp_path):
    def stranger() -> str: ...
    def whoami(other: int) -> str: ...

    for name in ("absent", "link"):
        (tmp_path / name).mkdir()
    for name in fleet.workers:
        (fleet.folder / name / "link").symlink_to(tmp_path)
    ran = []
    for options, complaint in [
        ({"sandbox": "full-access"}, "sandbox 'full-access'"),
        ({"network": True}, "--network"),
        ({"cwd": tmp_path.parent}, "outside its --root"),
        ({"cwd": "link"}, "outside its --root"),
        ({"cwd": "absent"}, "has no folder"),
        ({"provider": "other"}, "provider 'other'"),
        ({"mcp": ["docs"]}, "mcp 'docs'"),
        ({"config": {"sandbox_workspace_write": {"network_access": True}}}, "write.network_access"),
        ({"config": {"model_verbosity_too": 1}}, "config 'model_verbosity_too'"),
        ({"tools": [stranger]}, "'stranger', which is in none"),
        ({"tools": [whoami]}, "another signature"),
    ]:
        first = cowo.step(ran.append) >> cowo.task("first")
        with pytest.raises(cowo.InvalidArgument, match=complaint) as caught:
            cowo.dag(first >> cowo.task("second", label="late", **options)).run()
        assert caught.value.agent == "late"
    assert not ran and not fleet.model.requests
