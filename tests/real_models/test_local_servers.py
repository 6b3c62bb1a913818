"""The recipes for local servers, on the real programs with a real model.

The model is too small to be right, so the tests assert what it saw and the form of its answer.
"""

import csv
import os
import shutil
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

import cowo
from tests.real_models.servers import CONTEXT, PROGRAMS, serving
from tests.support import cowo_command

pytestmark = [pytest.mark.real_model, pytest.mark.codex, pytest.mark.timeout(600)]
CAPITAL = "What is the capital of France? Answer in one short sentence."


@pytest.fixture(scope="module", params=PROGRAMS)
def running(request, tmp_path_factory):
    gguf, program = os.environ.get("TEST_GGUF"), PROGRAMS[request.param]
    if not (gguf and shutil.which(program)):
        give_up = pytest.fail if os.environ.get("REQUIRE_REAL_MODELS") else pytest.skip
        give_up(f"needs `{program}` on PATH and a model in TEST_GGUF; see docs/providers.md")
    with serving(request.param, Path(gguf), tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server(running, model):
    """The scripted model is only there to show that nothing goes to the default provider."""
    options = {"lean": True, "temperature": 0, "max_output_tokens": 200, "retries": 0}
    with cowo.defaults(provider=running.url, model=running.model, **options):
        yield running
    assert not model.requests


async def test_an_agent_is_heard_whole_and_is_repeatable_at_temperature_0(server):
    answers = [await cowo.agent(CAPITAL, instructions="Be brief.") for _ in range(2)]
    assert answers[0] == answers[1] != ""
    turns = "system\nBe brief.<|im_end|>", f"user\n{CAPITAL}<|im_end|>", "assistant"
    assert server.last_prompt() == "".join(f"<|im_start|>{turn}\n" for turn in turns)
    assert cowo.spent.usage.input and cowo.spent.usage.output and not cowo.spent.usage.estimated


async def test_a_schema_is_shown_and_enforced(server):
    class Tone(BaseModel):
        mood: Literal["sunny", "gloomy"]
        is_sure: bool

    tone = await cowo.agent("How does 'I love it' sound?", schema=Tone, repairs=0)
    assert isinstance(tone, Tone) and "gloomy" in server.last_prompt()


async def test_a_session_sends_its_history(server):
    async with cowo.session() as chat:
        first = await chat.send(CAPITAL)
        assert await chat.send("And of Italy? One short sentence.")
    seen = server.last_prompt()
    assert seen.index(CAPITAL) < seen.rindex(f"assistant\n{first}") < seen.index("And of Italy?")


async def test_a_tool_is_called_and_its_result_is_shown(server):
    def double(n: int) -> int:
        calls.append(n)
        return 2 * n

    calls = []
    assert await cowo.agent("Double 21.", tools=[double])
    assert calls == [21]
    assert server.last_prompt().endswith("tool\n42<|im_end|>\n<|im_start|>assistant\n")


def test_cowo_map_labels_every_row(server, model):
    rows = ["a charming journey", "bleak and desperate", "simply dull"]
    Path("in.csv").write_text("\n".join(["text", *rows]))
    job = "map", "in.csv", "How does the writer feel?", "--field", "mood:good|bad", "-o", "out.csv"
    ran = cowo_command(*job, "--provider", server.url, "--model", server.model, model=model)
    assert ran.returncode == 0, ran.stderr
    labelled = list(csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["text"] for row in labelled if row["mood"] in ("good", "bad")] == rows
    seen = server.last_prompt()
    assert "How does the writer feel?" in seen and sum(row in seen for row in rows) == 1


async def test_a_cut_answer_and_a_prompt_that_does_not_fit_are_errors(server):
    with pytest.raises(cowo.RequestRejected, match="max_output_tokens"):
        await cowo.agent("Write a long story.", max_output_tokens=4)
    with pytest.raises(cowo.ContextTooLong):
        await cowo.agent("The cat sat on the mat. " * (CONTEXT // 7 + 5))
