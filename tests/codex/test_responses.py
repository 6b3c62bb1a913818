"""What providers send besides one message and its usage."""

import pytest

import cowo
from cowo import Usage, agent, dag, events, spent, task
from cowo.testing import Call, Fault, Reply, scripted_model, shell
from tests.codex.wire import message
from tests.support import NEVER, in_turn, using_tool

NO_USAGE = {"type": "response.completed", "response": {"id": "r", "usage": None}}


async def test_which_message_is_the_answer(model):
    async with cowo.session() as source:
        await source.send("read")
        for messages in (
            [message("draft"), message("answer")],
            [message("answer"), message(""), message("\n")],
            [message("answer", phase="final_answer"), message("postscript")],
            [message("answer"), message("aside", phase="commentary")],
        ):
            model.reply = in_turn(Reply(items=messages))
            assert [await agent("q"), await agent("q", context=source)] == ["answer"] * 2


async def test_partial_answers_are_part_of_the_answer(model):
    first, second = (message(text, phase="partial_answer") for text in ("Bug 1.", "Bug 2."))
    done = message("Nothing else.", phase="final_answer")
    after_a_call = Reply(items=[first, message("Looking.")], calls=[Call("no_such_tool")])
    async with cowo.session() as source:
        await source.send("read")
        for replies, expected in [
            ([Reply(items=[first, second, done])], "Bug 1.\n\nBug 2.\n\nNothing else."),
            ([Reply(items=[first, second])], "Bug 1.\n\nBug 2."),
            ([after_a_call, Reply(items=[done])], "Bug 1.\n\nNothing else."),
            ([after_a_call, Fault(429), Reply(items=[done])], "Bug 1.\n\nNothing else."),
            ([Reply(items=[first, message("Bug 1.\nBug 2.")])], "Bug 1.\nBug 2."),
        ]:
            for context in None, source:
                model.reply = in_turn(*replies)
                assert await agent("q", context=context) == expected


async def test_all_else_that_was_said_is_heard_in_order(model):
    thought = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": "Hm."}],
    }
    first = Reply(items=[thought, message("Looking.")], calls=[shell("seq 2000; exit 3")])
    async with cowo.session() as source:
        await source.send("read")
        for context in None, source:
            model.reply, heard = in_turn(first, Reply(items=[message("Aside."), message("A.")])), []
            with events.listen(heard.append):
                assert await agent("q", context=context) == "A."
            said = [it for it in heard if isinstance(it, events.Remarked | events.ToolCalled)]
            *before, _, ran, after = said
            assert [(it.kind, it.text) for it in (*before, after)] == [
                ("reasoning", "Hm."),
                ("message", "Looking."),
                ("message", "Aside."),
            ]
            assert ran.action.exit_code == 3 and "characters left out" in ran.action.output


async def test_a_tool_that_the_provider_ran_leaves_the_answer_standing(model):
    ran = {"execution": "server", "call_id": None, "status": "completed"}
    search = [
        {"type": "tool_search_call", "arguments": {"paths": ["rate"]}, **ran},
        {"type": "tool_search_output", "tools": [], **ran},
        {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "rate"}},
    ]
    model.reply = in_turn(Reply(items=[*search, message("found")]))
    assert await agent("q") == "found" and len(model.requests) == 1


def completed(**response):
    return {"ending": {"type": "response.completed", "response": response}, "usage": Usage(9, 0, 1)}


@pytest.mark.parametrize(("login", "transport"), [("key", "http"), ("chatgpt", "websocket")])
@pytest.mark.codex
async def test_half_an_answer_or_a_refusal_is_no_answer(login, transport):
    cut = completed(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    failed = completed(status="failed", error={"code": "server_error", "message": "it broke"})
    refusal = message("", id="msg_1", content=[{"type": "refusal", "refusal": "Not that, désolé."}])
    with scripted_model(login=login, transport=transport) as model:
        async with cowo.session(lean=True) as source:
            await source.send("read")
            for reply, kind, words in [
                (Reply(items=[refusal]), cowo.NoAnswer, "refused: Not that, désolé."),
                (Reply(items=[message("half", id="msg_2", status="incomplete")]), None, "incompl"),
                (Reply("half", **cut), None, "incomplete: max_output_tokens"),
                (Reply("half", **failed), cowo.ProviderError, "failed: it broke"),
            ]:
                for context in None, source:
                    model.reply = in_turn(reply)
                    with pytest.raises(kind or cowo.RequestRejected, match=words):
                        await agent("q", context=context, lean=True, retries=0)

        model.reply = in_turn(Reply("HALF", **failed), "whole")
        assert await agent("q", lean=True) == "whole"
        assert "HALF" not in str(model.requests[-1].body["input"])
        assert spent.usage == model.billed


async def test_only_a_real_memory_citation_is_left_out(model):
    async with cowo.session() as source:
        await source.send("read")
        for text in (
            "The tag <oai-mem-citation> is codex's.",
            "<oai-mem-citation>a</oai-mem-citation>",
        ):
            model.reply = in_turn(text)
            assert [await agent("q"), await agent("q", context=source)] == [text] * 2
    entries = "<citation_entries>\nMEMORY.md:1-2|note=[why]\n</citation_entries>"
    model.reply = in_turn(f"answer<oai-mem-citation>{entries}</oai-mem-citation>")
    assert await agent("q") == "answer"


@pytest.mark.only_on(model="scripted", transport="http")  # The warning comes once a process.
def test_a_cap_holds_where_no_usage_is_reported(model, caplog):
    model.reply = in_turn(Reply("word " * 300, ending=NO_USAGE), Reply("a", usage=Usage()))
    spent.total = 10_000
    graph = dag([task(f"{n} " + "word " * 2_000, lean=True, model="silent") for n in range(9)])
    with pytest.raises(cowo.BudgetExceeded):
        graph.run()
    assert len(model.requests) == 2 and 500 <= spent.usage.output <= 600
    assert sum(request.size for request in model.requests) / 4 < spent.spent() <= 10_000
    assert caplog.text.count("no usage for a request to 'silent'") == 1


def test_context_keeps_to_its_cap_where_no_usage_is_reported(model):
    loop = Reply(calls=[Call("no_such_tool")], ending=NO_USAGE)
    replies = {"read": Reply("read", ending=NO_USAGE), "live": loop, "replayed": loop}
    model.reply = lambda request: NEVER if request.tool_outputs else replies[request.prompt]
    for prompt in ("live", "replayed"):
        graph = dag(task(prompt, context=task("read", lean=True), max_tokens=1_000))
        outcome = graph.run(run_id="r", return_exceptions=True)
        assert isinstance(outcome, cowo.TokenCapExceeded)


async def test_a_fork_that_alone_has_no_usage_is_counted(model):
    async with cowo.session() as source:
        await source.send("read")
        model.reply = in_turn(Reply("answer", ending=NO_USAGE))
        assert await agent("q", context=source) == "answer"
    assert spent.spent() > model.billed.total + model.requests[-1].size / 4


def incomplete(reason):
    response = {"id": "r", "incomplete_details": {"reason": reason}}
    return {"type": "response.incomplete", "response": response}


async def test_an_unusable_response_is_counted_and_never_retried(model):
    config = model.codex_home / "config.toml"
    config.write_text(config.read_text().replace("stream_max_retries = 0", ""))
    is_socket = model.transport == "websocket"
    unreadable = {"type": "response.completed", "response": {"id": "r", "usage": {}}}
    for ending, complaint in [
        (incomplete("content_filter"), "content_filter"),
        (incomplete("max_output_tokens"), "max_output_tokens"),
        (unreadable, "failed to parse"),
    ]:
        # On a WebSocket, codex makes its first retry unannounced.
        model.reply = in_turn(*[Reply("half", ending=ending)] * (1 + is_socket), NEVER)
        with pytest.raises(cowo.RequestRejected, match=complaint):
            await agent("q", label=complaint)
        assert spent.by_label[complaint].total > model.requests[0].size / 4


def test_a_403_fails_that_agent_alone_while_others_succeed(model):
    blocked = Fault(403, "Request blocked by the web application firewall")
    model.reply = lambda request: blocked if request.prompt.endswith("3") else "fine"
    graph = dag([task(f"q{n}", lean=True) for n in range(15)])
    outcomes = graph.run(concurrency=2, return_exceptions=True)
    assert outcomes.count("fine") == 13
    assert [type(each) for each in outcomes[3::10]] == [cowo.RequestRejected] * 2


def test_403s_that_come_before_any_answer_do_not_end_the_run(model):
    def reply(request):
        if request.prompt.startswith("blocked"):
            model.wait_until(lambda: "slow" in model.prompts)
            return Fault(403)
        if request.prompt == "slow":
            model.wait_until(lambda: "last" in model.prompts, timeout=30)
        return "fine"

    model.reply = reply
    prompts = "slow", "blocked 1", "blocked 2", "blocked 3", "last"
    graph = dag([task(prompt, lean=True) for prompt in prompts])
    assert graph.run(concurrency=2, return_exceptions=True).count("fine") == 2


def test_a_403_for_everyone_spares_the_queue(model):
    model.reply = in_turn(Fault(403, "Your input was flagged"))
    with pytest.raises(cowo.AuthError, match="forbids every request"):
        dag([task(f"q{n}", lean=True) for n in range(25)]).run(concurrency=1)
    assert len(set(model.prompts)) < 8


def test_commands_do_not_inherit_the_servers_log_settings(model, monkeypatch):
    monkeypatch.setenv("RUST_LOG", "mine")
    model.reply = using_tool(shell('echo "$RUST_LOG,$LOG_FORMAT"'))
    assert cowo.run(agent("q")) == "got: mine,\n"
