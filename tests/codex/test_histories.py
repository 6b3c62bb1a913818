"""A history must still be of use on another thread: after a compaction, or under another key."""

import itertools
import threading

import pytest

import cowo
from cowo import Usage, agent, session
from cowo._codex.protocol.responses import Responses
from cowo._codex.thread_setup import history
from cowo.testing import Call, Fault, Reply, scripted_model
from tests.codex.wire import message, sent
from tests.support import in_turn

COMPACTING = {"lean": True, "config": {"model_auto_compact_token_limit": 8_000}}
LONG = Usage(input=9_000, output=10)


def summary(text):
    return {"type": "compaction", "id": "cmp_1", "encrypted_content": text}


def summaries(request):
    return [item["encrypted_content"] for item in sent(request, "compaction")]


def compacting(request):
    """As OpenAI, or as another provider, for which codex writes a prompt."""
    if sent(request, "compaction_trigger"):
        return Reply(items=[summary(f"SUMMARY of {request.prompt}")])
    if "COMPACTION" in request.prompt:
        return f"SUMMARY of {request.prompts[-2]}"
    return Reply("VERBOSE", usage=LONG) if request.prompt.startswith("long") else "short"


@pytest.mark.parametrize("forked", [False, True])
@pytest.mark.parametrize(
    ("login", "transport"), [("key", "http"), ("chatgpt", "websocket"), (None, "http")]
)
@pytest.mark.codex
def test_a_resume_goes_on_from_the_summary(login, transport, forked):
    async def talk(*prompts):
        async with session(**COMPACTING) as source:
            await source.send("read")
            async with source.fork() as fork:
                for prompt in prompts:
                    await (fork if forked else source).send(prompt)

    with scripted_model(compacting, login=login, transport=transport) as model:
        cowo.run(talk("long", "next"), run_id="r")
        cowo.run(talk("long", "next", "resumed"), run_id="r")
    assert len(model.requests) == 5
    last = model.requests[-1]
    assert last.prompts == ["read", "long", "next", "resumed"]
    assert "SUMMARY of long" in str(last.body["input"]) and "VERBOSE" not in str(last.body["input"])


@pytest.mark.codex
async def test_forks_that_compact_together_each_keep_their_own_summary():
    together = threading.Barrier(6)

    def reply(request):
        if sent(request, "compaction_trigger"):
            together.wait(60)
        return compacting(request)

    async def branch(name):
        async with source.fork() as fork:
            await fork.send(name)
            await fork.send("next")
            await agent(f"after {name}", context=fork)

    with scripted_model(reply, login="key") as model:
        async with session(**COMPACTING) as source:
            await source.send("read")
            await cowo.parallel([lambda n=n: branch(f"long {n}") for n in range(6)])
    kept = {r.prompt: summaries(r) for r in model.requests if r.prompt.startswith("after")}
    assert kept == {f"after long {n}": [f"SUMMARY of long {n}"] for n in range(6)}


def test_a_summary_that_may_be_anothers_is_never_taken():
    """In every order in which three turns' events can come, with no output in the last event."""
    steps = set(itertools.permutations("aaabbbccc"))
    found = 0
    for order in steps:
        responses, stage = Responses(), dict.fromkeys("abc", 0)
        for turn in order:
            stage[turn] += 1
            if stage[turn] == 1:
                responses.add({"type": "response.output_item.done", "item": summary(turn)})
            elif stage[turn] == 2:
                responses.add({"type": "response.completed", "response": {"id": turn}})
            else:
                taken = responses.take_compaction(responses.take(turn, ()))
                assert taken in (summary(turn), None)
                found += taken is not None
    assert found


def test_a_forks_summary_is_found_though_the_last_event_leaves_it_out():
    def taken(*texts, claimed=()):
        responses = Responses()
        for text in texts:
            responses.add({"type": "response.output_item.done", "item": message(text, id=text)})
        responses.add({"type": "response.completed", "response": {"id": "r"}})
        responses.add({"type": "response.output_item.done", "item": message("later", id="later")})
        for message_id in claimed:
            responses.claim_message(message_id)
        return responses.take_summary(responses.take("r", ()))

    assert taken("answer", "summary", claimed=["answer"]) == message("summary", id="summary")
    assert taken("another's summary", "summary") is None


def test_only_the_latest_prompts_outlast_a_compaction():
    prompts = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
        for text in ("first", "x" * 900_000, "last")
    ]
    long, last, kept = history.compacted(prompts, [summary("s")])
    assert len(long["content"][0]["text"]) < 260_000 and [last, kept] == [prompts[2], summary("s")]


@pytest.mark.codex
def test_another_account_goes_on_without_what_was_encrypted():
    account = "A"

    def reply(request):
        secrets = [item.get("encrypted_content") for item in request.body["input"]]
        if any(secret and secret != account for secret in secrets):
            return Fault(400, "It could not be verified.", {"code": "invalid_encrypted_content"})
        if sent(request, "compaction_trigger"):
            return Reply(items=[summary(account)])
        thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": account}
        said = message(f"re: {request.prompt}", id="msg_1")
        return Reply(items=[thought, said], usage=LONG if request.prompt == "long" else None)

    async def talk(*prompts):
        async with session(retries=0, **COMPACTING) as chat:
            answers = [await chat.send(prompt) for prompt in prompts]
            return answers[-1], await agent("fork", context=chat)

    with scripted_model(reply, login="key") as model:
        for run_id, prompts in ("plain", ["first"]), ("compacted", ["long", "first"]):
            account = "A"
            cowo.run(talk(*prompts), run_id=run_id)
            account = "B"
            assert cowo.run(talk(*prompts, "second"), run_id=run_id) == ("re: second", "re: fork")
            last = model.requests[-1]
            assert last.prompts == [*prompts, "second", "fork"]
            assert "re: first" in str(last.body["input"])
            assert ("no longer available" in last.instructions) == (run_id == "compacted")


async def test_a_refusal_that_nothing_can_mend_is_not_tried_for_ever(model):
    model.reply = in_turn(Fault(400, "It is invalid.", {"code": "invalid_encrypted_content"}))
    with pytest.raises(cowo.RequestRejected, match="It is invalid"):
        await agent("q")
    assert len(model.requests) <= 2


async def test_a_rebuilt_fork_keeps_each_messages_phase(model):
    looking = Reply(items=[message("Looking.", phase="commentary")], calls=[Call("no_such_tool")])
    done = Reply(items=[message("Done.", phase="final_answer")])
    model.reply = in_turn(done, looking, done)
    async with session() as source:
        await source.send("read")
        async with source.fork() as fork:
            await fork.send("forked")
            await agent("next", context=fork)
    said = [item for item in sent(model.requests[-1], "message") if item["role"] == "assistant"]
    assert [item["phase"] for item in said] == ["final_answer", "commentary", "final_answer"]
