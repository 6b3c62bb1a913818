import asyncio
import threading

import pytest

import cowo
from cowo import agent, dag, events, step, task
from cowo._api import listeners as callbacks
from cowo._events import inbox
from cowo.testing import Fault, Reply, shell
from tests.support import NEVER, in_turn


def kinds(heard):
    return [type(event).__name__ for event in heard]


def test_a_callback_hears_a_whole_run(model):
    model.reply = in_turn(Fault(500), shell("echo hi"), Reply("one two three", deltas=3))
    heard, of_one = [], []
    with events.listen(heard.append), events.listen(of_one.append, task="then", text=False):
        dag(task("q") >> step(lambda ups: 1, label="then")).run(run_id="r", concurrency=3)

    assert kinds(heard)[0] == "RunStarted"
    assert set(kinds(heard)) == {
        *("RunStarted", "LimitChanged", "TaskAdded", "TaskChanged", "TurnStarted", "TurnEnded"),
        *("Retrying", "ToolCalled", "UsageReported", "TextReceived", "Returned", "RunEnded"),
        "Produced",
    }
    pieces = [event.text for event in heard if isinstance(event, events.TextReceived)]
    assert len(pieces) == 3 and "".join(pieces) == "one two three"
    assert 3 in [event.value for event in heard if isinstance(event, events.LimitChanged)]
    assert {event.run_id for event in heard} == {"r"} and heard[-1].status == "succeeded"
    assert kinds(of_one) == ["TaskAdded", "TaskChanged", "Produced", "TaskChanged"]


def test_a_stuck_or_failing_listener_neither_stalls_nor_breaks_the_run(monkeypatch, caplog):
    monkeypatch.setattr(inbox, "MOST_WAITING", 20)
    go_on, heard = threading.Event(), []

    def stuck(event):
        assert go_on.wait(60)
        heard.append(event)

    with events.listen(stuck), events.listen(lambda event: 1 / 0):
        assert dag([step(lambda ups: 1) for _ in range(50)]).run() == [1] * 50
        assert heard == []
        go_on.set()
    dropped = sum(event.count for event in heard if isinstance(event, events.EventsDropped))
    assert dropped + len(heard) - kinds(heard).count("EventsDropped") == 4 + 4 * 50
    assert dropped and kinds(heard)[-1] == "RunEnded"
    assert caplog.text.count("An event listener failed") == 1


def test_the_end_of_the_block_does_not_wait_for_ever(monkeypatch, caplog):
    monkeypatch.setattr(callbacks, "PATIENCE_SECONDS", 0.01)
    go_on = threading.Event()
    with events.listen(lambda event: go_on.wait(60)):
        dag(step(lambda ups: 1)).run()
    go_on.set()
    assert "still behind" in caplog.text


async def test_a_stream_of_work_has_only_its_events_and_then_its_result_or_error(model):
    model.reply = lambda request: Fault(400) if request.prompt == "bad" else request.prompt.upper()

    async def follow(prompt):
        async with events.stream(agent(prompt, label="same")) as stream:
            said = [event.text async for event in stream if isinstance(event, events.TextReceived)]
        return said, stream.result

    assert await asyncio.gather(follow("a"), follow("b")) == [(["A"], "A"), (["B"], "B")]
    with pytest.raises(cowo.RequestRejected):
        await follow("bad")

    async with events.stream(agent("c")) as stream:
        async for _ in stream:
            break
    assert stream.result == "C"

    model.reply = lambda request: NEVER
    with pytest.raises(KeyError):
        async with events.stream(agent("d")) as stream:
            async for event in stream:
                if isinstance(event, events.TurnStarted):
                    raise KeyError
    assert cowo.limiter.running == 0


async def test_a_stream_of_a_run_ends_with_it():
    async with events.stream(run_id="mine") as stream:
        for run_id in ("other", "mine"):
            await dag(step(lambda ups: 1)).arun(run_id=run_id)
        heard = [event async for event in stream]
    assert {event.run_id for event in heard} == {"mine"} and kinds(heard)[-1] == "RunEnded"


def test_misuse_is_named():
    async def callback(event):
        pass

    with pytest.raises(cowo.InvalidArgument, match=r"use stream\(\)"), events.listen(callback):
        pass
    with pytest.raises(cowo.InvalidArgument, match=r"graph\.arun\(\), not Dag"):
        events.stream(dag(task("q")))
    with pytest.raises(cowo.InvalidArgument, match="async with"):
        aiter(events.stream())
