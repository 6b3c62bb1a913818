"""A rebuilt thread begins as its original did, so that the prompt cache still matches."""

from pathlib import Path

import pytest

import cowo
from cowo.testing import shell
from tests.support import using_tool


def prefix(request, length=None):
    items = request.body["input"][:length]
    return [{key: value for key, value in item.items() if key != "id"} for item in items]


@pytest.mark.every_path
def test_a_resumed_session_and_its_forks_keep_the_prefix(scripted_model, checkout):
    async def converse(*, goes_on):
        async with cowo.session(effort="high") as chat:
            await chat.send("one")
            if goes_on:
                await cowo.agent("in a fork", context=chat)
                await chat.send("two")

    model = scripted_model
    model.reply = using_tool(shell("echo hi"))
    Path("AGENTS.md").write_text("House rules.")
    (model.codex_home / "sessions").mkdir()  # The preamble names it once it exists.
    config = (model.codex_home / "config.toml").read_text()
    cowo.run(converse(goes_on=False), run_id="r")
    cowo.run(converse(goes_on=True), run_id="r")

    assert model.prompts == ["one", "one", "in a fork", "in a fork", "two", "two"]
    original = prefix(model.requests[1])
    for request in model.requests[2:]:
        assert prefix(request, len(original)) == original
        assert str(request.body).count("House rules.") == 1 and "aborted" not in str(
            request.body["input"][2:]
        )
    assert (model.codex_home / "config.toml").read_text() == config
