"""AGENTS.md as cowo sends it, against codex's own reading."""

import json
import re
from pathlib import Path

import pytest

import cowo
from cowo import agent
from cowo._codex.config import project_docs
from cowo.testing import Reply, shell
from tests.codex.sandboxed import plant
from tests.support import add_config


def instructions_in(request):
    parts = [part for item in request.body["input"] for part in item.get("content") or ()]
    said = "".join(part.get("text", "") for part in parts)
    return re.findall(r"# AGENTS.md instructions for .*?</INSTRUCTIONS>", said, re.DOTALL)


def is_from_cowo(request):
    return "First come the project's instructions" in str(request.body)


async def test_cowo_sends_what_codex_would_have_read(model, checkout):
    plant("CLAUDE.md", "TOP é\r\n")
    Path("AGENTS.md").symlink_to("CLAUDE.md")
    plant("a/AGENTS.md", "OVERRIDDEN")
    plant("a/AGENTS.override.md", "OVERRIDE")
    plant("a/b/AGENTS.md", " \n")
    plant("a/b/c/NOTES.md", "FALLBACK, which is cut short")
    config = {"project_doc_fallback_filenames": ["NOTES.md"], "project_doc_max_bytes": 30}
    for subagents in (False, True):
        assert await agent("q", cwd="a/b/c", config=config, subagents=subagents) == "re: q"
    checkout("add", "--all")
    checkout("commit", "-m", "Notes")
    await agent("q", cwd="a", worktree=True)

    ours, theirs, in_worktree = model.requests
    assert is_from_cowo(ours) and not is_from_cowo(theirs)
    assert instructions_in(ours) == instructions_in(theirs)
    assert re.search("TOP.*OVERRIDE.*FALLBACK", instructions_in(ours)[0], re.DOTALL)
    assert "TOP" in instructions_in(in_worktree)[0]


async def test_a_link_to_a_hidden_file_is_not_followed(model):
    Path("AGENTS.md").symlink_to(plant("~/.ssh/notes.md"))
    with pytest.raises(cowo.CowoError):
        await agent("q", retries=0)
    assert "CANARY" not in str([request.body for request in model.requests])


def test_codex_keeps_the_job_wherever_the_effect_could_differ(tmp_path):
    def text(config=None, can_read=True):
        return project_docs.find(tmp_path, config or {}, lambda _: can_read).text

    plant("AGENTS.md", "Use tabs.")
    assert text() and not text(can_read=False)
    assert not text({"projects": {str(tmp_path): {"trust_level": "untrusted"}}})
    assert not text({"hooks": {"state": {"/hooks.json:user_prompt_submit:0:0": {}}}})
    plant("AGENTS.md", "To release, use $release.")
    assert not text()
    Path("AGENTS.md").unlink()
    Path("AGENTS.md").symlink_to(plant("settings.ini"))
    assert not text()


def test_later_turns_forks_and_resumes_have_the_instructions_once(model):
    plant("AGENTS.md", "RULES")

    async def talk(*prompts):
        async with cowo.session() as chat:
            for prompt in prompts:
                await chat.send(prompt)
            await agent("fork", context=chat)

    cowo.run(talk("one", "two"), run_id="r")
    cowo.run(talk("one", "two", "three"), run_id="r")
    assert [request.prompt for request in model.requests] == ["one", "two", "fork", "three", "fork"]
    assert [json.dumps(request.body).count("RULES") for request in model.requests] == [1] * 5


async def test_the_instructions_outlast_compaction(model):
    def reply(request):
        if len(model.requests) == 1:
            return Reply(calls=[shell("echo")], usage=cowo.Usage(input=90_000))
        return "ok"

    plant("AGENTS.md", "RULES")
    add_config(model, "model_auto_compact_token_limit = 50000")
    model.reply = reply
    async with cowo.session() as chat:
        await chat.send("TASK")
        after_compaction = str(model.requests[2].body)
        await chat.send("long " * 8000)
    assert "RULES" in after_compaction and "TASK" in after_compaction
    assert len(instructions_in(model.requests[-1])) == 2
