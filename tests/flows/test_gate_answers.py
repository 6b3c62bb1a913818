"""Gates that ask for a value, and gates that send work back."""

import asyncio
import contextlib
import functools
import os
import pty
import select
import shlex
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

import cowo
from cowo import SKIPPED, dag, each, gate, runs, step, task
from cowo.testing import Fault, shell
from tests.support import cowo_command, in_turn, python, until
from tests.views.common import command, json_of, script


class Rollout(BaseModel):
    where: Literal["staging", "production"]
    shares: dict[str, int] = {}

    @field_validator("shares")
    @classmethod
    def add_up(cls, shares):
        assert sum(shares.values()) == 100, "they must add up to 100"
        return shares


def stopped_at_gate(end):
    """Run until a gate has waited in vain. Returns its question."""
    with pytest.raises(cowo.WorkFailed, match="nobody answered"):
        dag(end).run(run_id="r")
    return runs.load("r").gates[0].question


def quick_gate(question=lambda ups: f"Ship {ups}?", **options):
    return gate(question, timeout=0.01, **options)


def test_the_printed_commands_work_and_every_view_has_the_whole_question(capsys, caplog):
    long = "\n".join(f"line {number}" for number in range(5000))
    labels = ["it's $(odd)\x1b", "-dashed", "same", "same"]
    gates = [quick_gate(lambda ups, n=n: f"{long}\nDrop {n}?", label=labels[n]) for n in range(4)]

    async def main():  # In graphs of their own, so that two have the same name.
        return [await dag(each).arun(return_exceptions=True) for each in gates]

    cowo.run(main(), run_id="r")
    views = ["show", "r"], ["show", "r", "4"], ["watch", "r"], ["approve", "r"]
    for arguments in views:
        shown = "".join(command(capsys, *arguments)[1:])
        assert "Drop 3?" in shown and "line 2500\n" in shown and "\x1b" not in shown
    assert json_of(capsys, "show", "r", "4")["transcript"][0]["text"] == f"{long}\nDrop 3?"

    printed = [line.partition("cowo ")[2] for line in caplog.text.splitlines()]
    for number, line in enumerate(line for line in printed if line.startswith("approve")):
        code, output, question = command(capsys, *shlex.split(line))
        assert (code, output[:9], question) == (0, "Approved:", f"{long}\nDrop {number}?\n")
    assert cowo.run(main(), run_id="r") == [True] * 4


async def test_a_value_from_python_is_validated_before_it_is_taken():
    graph = dag(gate("Where?", schema=Rollout), gate("Or?", schema=int | None), gate("Plain?"))
    running = asyncio.create_task(graph.arun())
    await until(lambda: list(graph.states.values()) == ["waiting"] * 3)
    for name, given, complaint in [
        ("Where?", {}, "asks for a value"),
        ("Where?", {"value": {"where": "moon"}}, "where: Input should be"),
        ("Where?", {"value": {"where": "staging", "shares": {"eu": 1}}}, "add up to 100"),
        ("Or?", {"value": object()}, "cannot be written as JSON"),
        ("Plain?", {"value": 1}, "takes no value"),
    ]:
        with pytest.raises(cowo.InvalidArgument, match=complaint):
            graph.approve(name, **given)
    graph.approve("Where?", value=(rollout := Rollout(where="staging", shares={"eu": 100})))
    graph.approve("Or?", value=None)
    graph.reject()
    assert await running == [rollout, None, SKIPPED]


def test_a_value_given_while_the_run_is_down_is_checked_then_and_on_resume(capsys, caplog):
    asking = quick_gate("Where?", schema=Rollout)
    stopped_at_gate(asking)
    for value, complaint in (("staging", "not JSON"), ("NaN", "not JSON"), ("{}", "required")):
        code, _, errors = command(capsys, "approve", "r", "Where?", "--value", value)
        assert code == 1 and complaint in errors
    cowo.approve("r", value={"where": "staging", "shares": {"eu": 1}})
    stopped_at_gate(asking)
    assert "add up to 100" in caplog.text
    assert command(capsys, "approve", "r", "--value", '\ufeff{"where": "production"}\r\n')[0] == 0
    assert dag(asking).run(run_id="r") == Rollout(where="production")
    stopped_at_gate(quick_gate("Where?", schema=str))


@pytest.mark.slow
def test_a_live_run_in_another_process_applies_its_own_validators(capsys):
    source = """
        from typing import Annotated
        from pydantic import AfterValidator
        import cowo
        def even(n):
            assert n % 2 == 0, "it is odd"
            return n
        asking = cowo.gate("How many?", schema=Annotated[int, AfterValidator(even)])
        print(cowo.dag(asking).run(run_id="r"))
    """
    with python(source) as process:
        assert process.stderr.readline() == "How many?\n"
        assert "it is odd" in command(capsys, "approve", "r", "--value", 3)[2]
        assert command(capsys, "approve", "r", "--value", 4)[0] == 0
        assert process.communicate()[0] == "4\n"


def reviser(request):
    """Answers with how many prompts its conversation has had."""
    return Fault(400) if "impossible" in request.prompt else f"draft {len(request.prompts)}"


def test_a_value_and_feedback_at_the_terminal(model):
    model.reply = reviser
    leader, follower = pty.openpty()
    source = f"""
        import os, typing, cowo
        os.login_tty(os.open({os.ttyname(follower)!r}, os.O_RDWR))
        asking = cowo.gate(lambda ups: f"Send {{ups[0]}} where?", schema=typing.Literal["a", "no"])
        print("got", repr(cowo.dag(cowo.task("Draft") >> asking).run(live=False)))
    """

    def reply_to(text, typed):
        seen = ""
        while text not in seen or not seen.endswith(("Value: ", "'no'\r\n")):
            assert select.select([leader], [], [], 60)[0], seen
            seen += os.read(leader, 65536).decode(errors="replace")
        os.write(leader, typed)

    with python(source, model) as process:
        reply_to("Send draft 1 where?", b"/reject Shorter.\n")
        reply_to("Send draft 2 where?", b"b\n")
        reply_to("does not fit", b"no\n")
        reply_to("got 'no'", b"")
        assert process.wait() == 0
    assert "Shorter." in model.requests[-1].prompt
    os.close(leader)
    os.close(follower)


def test_feedback_continues_the_conversation_and_survives_restarts(model, capsys):
    model.reply = reviser
    draft = task("Draft")
    approval = draft >> quick_gate()
    publish = draft >> step(lambda ups: ups[0]).after(approval)
    assert stopped_at_gate(publish) == "Ship ['draft 1']?"
    assert (
        command(capsys, "reject", "r", "--feedback", "Shorter.")[1] == "Sent back to Draft: gate\n"
    )
    assert stopped_at_gate(publish) == "Ship ['draft 2']?"
    cowo.reject("r", feedback="Kinder.")
    assert stopped_at_gate(publish) == "Ship ['draft 3']?"
    cowo.approve("r")

    beside = draft >> step(lambda ups: ups[0])
    assert dag(approval, publish, beside).run(run_id="r") == ["draft 3", "draft 3", "draft 1"]
    assert len(model.requests) == 3
    assert ["Shorter." in prompt for prompt in model.requests[-1].prompts] == [False, True, False]
    told = [(entry.title, entry.text) for entry in runs.transcript(runs.load("r").task("gate"))]
    assert told[1:3] == [("Sent back", "Shorter."), ("Question", "Ship ['draft 2']?")]


def test_feedback_goes_on_in_the_worktree_and_the_question_shows_the_diff(model, checkout):
    def reply(request):
        word = "second" if "Again." in request.prompt else "first"
        return "Done." if request.tool_outputs else shell(f"echo {word} >> shared.txt")

    model.reply = reply
    approval = task("Edit", worktree=True) >> quick_gate("Merge?")
    assert stopped_at_gate(approval).endswith(" original\n+first\n\nMerge?")
    cowo.reject("r", feedback="Again.")
    assert "+first\n+second\n" in stopped_at_gate(approval)
    cowo.approve("r")
    changes = dag(approval).run(run_id="r")
    assert checkout("show", f"{changes.branch}:shared.txt") == "original\nfirst\nsecond"


async def test_feedback_reaches_agents_through_a_fan_out_and_a_step(model):
    model.reply = reviser
    drafts = step(lambda ups: ["a", "b"]) >> each(task) >> step(lambda ups: "+".join(ups[0]))
    graph = dag(drafts >> gate(lambda ups: ups[0]))
    running = asyncio.create_task(graph.arun(run_id="r"))

    async def asked(question):
        await until(
            lambda: graph.run_id and [g.question for g in runs.load("r").gates] == [question]
        )

    await asked("draft 1+draft 1")
    with pytest.raises(cowo.InvalidArgument, match="not one of the gate's agents: 'a', 'b'"):
        graph.reject(feedback="More.", to="c")
    graph.reject(feedback="More.", to="b")
    await asked("draft 1+draft 2")
    graph.reject(feedback="More.")
    await asked("draft 2+draft 3")
    graph.approve()
    assert await running == "draft 2+draft 3"


def test_feedback_that_fails_leaves_the_question_open(model, caplog):
    model.reply = reviser
    approval = task("Draft") >> quick_gate()
    stopped_at_gate(approval)
    cowo.reject("r", feedback="Do the impossible.")
    assert stopped_at_gate(approval) == "Ship ['draft 1']?"
    assert "could not be acted on" in caplog.text
    cowo.approve("r")
    assert dag(approval).run(run_id="r") == "draft 1"


def test_feedback_never_repeats_a_step_that_is_once_only_or_guarded(model):
    draft = task("Draft")
    first = draft >> quick_gate("First?")
    stopped_at_gate(first)
    with pytest.raises(cowo.InvalidArgument, match="feedback is empty"):
        cowo.reject("r", feedback=" ")
    cowo.approve("r")
    for between in (draft >> step(len, once="sent"), draft >> step(len).after(first), first):
        stopped_at_gate(between >> quick_gate("Second?"))
        with pytest.raises(cowo.InvalidArgument, match="no agent can take feedback"):
            cowo.reject("r", feedback="Again.")


def test_two_gates_that_approved_different_versions_stop_what_needs_both(model):
    model.reply = reviser
    draft = task("Draft")
    gates = [draft >> quick_gate(label=name) for name in ("legal", "style")]
    publish = draft >> step(pytest.fail).after(gates)
    stopped_at_gate(publish)
    cowo.approve("r", "legal")
    cowo.reject("r", "style", feedback="Bolder.")
    stopped_at_gate(publish)
    cowo.approve("r")
    with pytest.raises(cowo.WorkFailed, match="approved different versions of 'Draft'"):
        dag(publish).run(run_id="r")
    with pytest.raises(cowo.WorkFailed, match="approved different versions of 'Draft'"):
        dag(gates[0] >> step(list).after(gates[1])).run(run_id="r")


@pytest.mark.codex
def test_a_rehearsal_invents_the_value():
    source = """
        import typing, cowo
        asking = cowo.gate("Where?", schema=typing.Literal["staging"])
        print("got", cowo.dag(asking).run())
    """
    rehearsal = cowo_command("run", script(source), "--rehearse", "--approve-gates")
    assert rehearsal.stdout.startswith("got staging\n"), rehearsal.stderr


@pytest.mark.anyio
async def test_an_approval_after_a_failed_revision_survives_a_resume(model):
    model.reply = in_turn("first", Fault(400), "second", "unwanted")
    graph = cowo.dag(cowo.task("Draft.", lean=True) >> cowo.gate("Good?", timeout=30))
    running = asyncio.create_task(graph.arun(run_id="r"))

    def answered(how):
        with contextlib.suppress(cowo.InvalidArgument):  # It is not waiting yet.
            return how() or True

    for _ in range(2):
        await until(lambda: answered(lambda: graph.reject(feedback="More.")))
    await until(lambda: answered(graph.approve))
    assert await running == await graph.arun(run_id="r") == "second"
    assert len(model.requests) == 3


async def test_feedback_sent_again_pays_only_for_the_revision_that_failed(model):
    faults = [Fault(400)]

    def reply(request):
        is_second_revision = request.prompts[0] == "b" and len(request.prompts) > 1
        return faults.pop() if is_second_revision and faults else reviser(request)

    def answered(how):
        with contextlib.suppress(cowo.InvalidArgument):  # It is not waiting yet.
            return how() or True

    model.reply = reply
    graph = dag([task(name, lean=True) for name in "ab"] >> gate("Good?", timeout=30))
    running = asyncio.create_task(graph.arun(run_id="r"))
    for _ in range(2):
        await until(lambda: answered(lambda: graph.reject(feedback="More.")))
    await until(lambda: answered(graph.approve))
    assert await running == await graph.arun(run_id="r") == ["draft 2", "draft 2"]
    assert sorted(request.prompts[0] for request in model.requests) == list("aabbb")


def ending_in_order(names):
    """Steps that give [name], and end in this order."""

    async def wait(seconds, name, ups):
        await asyncio.sleep(seconds)
        return [name]

    return {
        name: step(functools.partial(wait, 0.1 * at, name), label=name)
        for at, name in enumerate(names)
    }


def test_feedback_stays_with_its_agent_when_a_resume_numbers_them_otherwise(model):
    def approval(order):
        lists = ending_in_order(order)
        fans = [lists[name] >> each(lambda it: task(it, label="fix", lean=True)) for name in "ab"]
        return fans >> quick_gate()

    model.reply = reviser
    stopped_at_gate(approval("ab"))
    cowo.reject("r", feedback="More.", to="fix #2")
    for order in "ab", "ba", "ab":
        assert stopped_at_gate(approval(order)) == "Ship [['draft 1'], ['draft 2']]?"
    assert len(model.requests) == 3


def test_gates_that_ask_the_same_keep_their_own_answers_in_any_order():
    def graph(order):
        builds = ending_in_order(order)
        return dag([quick_gate("Deploy?").after(builds[name]) for name in "ab"])

    graph("ab").run(run_id="r", return_exceptions=True)
    cowo.approve("r", "Deploy?")
    cowo.reject("r", "Deploy? #2")
    assert graph("ba").run(run_id="r") == graph("ab").run(run_id="r") == [True, SKIPPED]


def test_a_gate_that_was_never_reached_does_not_take_the_approval_of_its_like():
    def graph(builds):
        return dag([quick_gate("Deploy?").after(builds[name]) for name in "ab"])

    broken = ending_in_order("b") | {"a": step(lambda ups: 1 / 0, label="a")}
    graph(broken).run(run_id="r", return_exceptions=True)
    cowo.approve("r")
    unasked, approved = graph(ending_in_order("ab")).run(run_id="r", return_exceptions=True)
    assert isinstance(unasked, cowo.GateTimeout) and approved is True


def approve_second_draft(end):
    stopped_at_gate(end)
    cowo.reject("r", feedback="More.")
    stopped_at_gate(end)
    cowo.approve("r")


def test_a_resume_that_fails_to_repeat_a_round_keeps_its_feedback_until_told_otherwise(model):
    model.reply, refused = reviser, []
    render = step(lambda ups: 1 / 0 if ups[0] in refused else ups[0])
    approval = task("Draft", lean=True) >> render >> quick_gate()

    def fail_to_render():
        refused.append("draft 2")
        with pytest.raises(cowo.WorkFailed, match="ZeroDivisionError"):
            dag(approval).run(run_id="r")
        refused.clear()

    approve_second_draft(approval)
    fail_to_render()
    assert dag(approval).run(run_id="r") == "draft 2"
    fail_to_render()
    cowo.approve("r", "gate")
    assert dag(approval).run(run_id="r") == "draft 1" and len(model.requests) == 2


def test_an_approval_does_not_let_through_what_was_made_of_the_version_sent_back(model):
    model.reply = reviser
    draft = task("Draft", lean=True)
    approval = draft >> quick_gate()

    def publish(rendered):
        return draft >> rendered >> step(lambda ups: ups[0]).after(approval, step(len))

    approve_second_draft(approval)
    with pytest.raises(cowo.WorkFailed, match="'render' was made from a version of 'Draft'"):
        dag(publish(step(str, label="render"))).run(run_id="r")
    assert dag(publish(step(str).after(approval))).run(run_id="r") == "['draft 2']"
    assert len(model.requests) == 2
