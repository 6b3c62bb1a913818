"""cowo says so when codex is not what it was tested with."""

import importlib.metadata

import pytest

from cowo import agent
from cowo._codex.config import advice
from cowo._codex.protocol import server_log
from cowo.testing import scripted_model


@pytest.fixture(autouse=True)
def not_yet_warned():
    for warn in advice.warn_if_untested, advice.warn_of_silent_log, advice.warn_of_unknown_model:
        warn.cache_clear()


def test_the_tested_version_is_the_bundled_one():
    assert importlib.metadata.version("openai-codex").startswith(f"{advice.TESTED_CODEX}.")


@pytest.mark.codex
async def test_only_a_model_that_codex_does_not_know_is_warned_of(caplog):
    with scripted_model(login="key", model="gpt-6.2-sol"):
        await agent("q", lean=True)
        assert not caplog.messages
        for prompt in "ab":
            await agent(prompt, lean=True, model="gpt-9-future")
    (warning,) = caplog.messages
    assert "does not know the model 'gpt-9-future'" in warning


async def test_another_version_and_a_silent_log_are_each_warned_of_once(model, caplog, monkeypatch):
    monkeypatch.setattr(advice, "TESTED_CODEX", "0.17")
    monkeypatch.setitem(server_log.VARIABLES, "RUST_LOG", "error")
    for prompt in "ab":
        await agent(prompt, lean=True)
    version, log = caplog.messages
    assert "tested with codex 0.17, and this is 0.1" in version and "log no longer" in log
