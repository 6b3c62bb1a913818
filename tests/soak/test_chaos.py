"""Every fault at once, from fixed seeds, on the real binary."""

import asyncio
import random
import threading
from collections import Counter

import pytest

import cowo
from cowo import Usage, agent, parallel, session
from cowo._events import TurnEnded
from cowo._runtime.runtime import current_runtime
from cowo.testing import Fault, Reply, shell
from tests.support import NEVER, eventually, servers

AGENTS = 40


class Chaos:
    """Decides each request from its prompt and number, whatever the order they come in."""

    def __init__(self, model, seed):
        self.model, self.seed = model, seed
        self.tries, self.happened, self.answered = Counter(), Counter(), Counter()
        self.cancel = {}
        self._one_at_a_time = threading.Lock()
        self._promised = 0
        self._killed_threads = set()
        self._arrived = set()
        current_runtime().events.subscribe(self._note_answer)

    def __call__(self, request):
        with self._one_at_a_time:
            if request.headers["thread-id"] in self._killed_threads:
                return NEVER
            reply = self._decide(request)
            if isinstance(reply, Reply) and reply.usage:
                self._promised += reply.usage.total
            return reply

    def _note_answer(self, event):
        if isinstance(event, TurnEnded) and event.answer:
            self._arrived.add(event.name)

    def _decide(self, request):
        prompt = request.prompt
        self.tries[prompt] += 1
        chance = random.Random(f"{self.seed} {prompt} {self.tries[prompt]}")
        usage = Usage(chance.randrange(500, 900), chance.randrange(400), chance.randrange(99), 0)
        if '"request_kind":"compaction"' in request.headers["x-codex-turn-metadata"]:
            self.happened["compaction"] += 1
            return Reply("A summary.", usage=usage)

        kinds = ["answer", "tool", "429", "500", "cut", "overflow", "cancel", "kill"]
        [kind] = chance.choices(kinds, [45, 15, 8, 8, 8, 5, 7, 4])
        self.happened[kind] += 1
        match kind:
            case "answer":
                self.answered[prompt] += 1
                big = Usage(input=30_000 if prompt.startswith("chat") else 0)
                return Reply(prompt.upper(), usage=usage + big)
            case "tool":
                return Reply(calls=[shell("true")], usage=usage)
            case "429" | "500":
                return Fault(int(kind))
            case "cut":
                return Reply("half", deltas=2, cut=True)
            case "overflow":
                return Fault.context_too_long()
            case "cancel":
                self.cancel[prompt]()
            case "kill":
                self._kill()
        return NEVER

    def _kill(self):
        # A response that dies with the server is billed and never reported, so none may be on
        # its way. Other requests are waiting for the lock, and will get no reply.
        eventually(lambda: cowo.spent.spent() - cowo.spent.usage.estimated == self._promised)
        eventually(lambda: self._arrived >= self.answered.keys())
        [threads] = current_runtime()._engine.backend.pool.running
        [server] = servers(self.model)
        server.suspend()
        self._killed_threads |= {thread.id for thread in list(threads.by_conversation.values())}
        server.kill()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", [1, 2])
def test_no_result_is_lost_and_the_bill_is_exact(model, seed):
    model.reply = chaos = Chaos(model, seed)

    async def stubbornly(send, prompt):
        loop = asyncio.get_running_loop()
        while True:
            call = asyncio.create_task(send(prompt, retries=50))
            chaos.cancel[prompt] = lambda call=call: loop.call_soon_threadsafe(call.cancel)
            [outcome] = await asyncio.gather(call, return_exceptions=True)
            if not isinstance(outcome, asyncio.CancelledError | cowo.ContextTooLong):
                return outcome

    async def chat():
        async with session(config={"model_auto_compact_token_limit": 25_000}) as talk:
            return [await stubbornly(talk.send, f"chat {n}") for n in range(5)]

    async def everything():
        with cowo.defaults(sandbox="read-only"):
            return await parallel([chat(), *(stubbornly(agent, f"q{n}") for n in range(AGENTS))])

    talk, *answers = cowo.run(everything(), concurrency=6)
    assert talk == [f"CHAT {n}" for n in range(5)] and answers == [f"Q{n}" for n in range(AGENTS)]
    assert len(chaos.happened) == 9
    assert cowo.spent.spent() - cowo.spent.usage.estimated == model.billed.total
    assert set(chaos.answered.values()) == {1}
