import json
import os
import stat
from pathlib import Path

import pytest

import cowo
from cowo import _masking, dag, events, step, task
from cowo._masking import masked, sealed_json, unsealed_json
from cowo._text import headline, shortened
from cowo.testing import Fault, shell
from tests.support import cowo_command


@pytest.mark.parametrize(
    "value", ["made-up-0001", 'q"uo\\te 0002', "zwölf-0003", "n0004\nline", "12345678900005"]
)
def test_a_sealed_value_comes_back_exactly(monkeypatch, value):
    monkeypatch.setenv("DB_PASSWORD", value)
    data = {value: [f"\n{value}!", json.dumps({"inner": value})], "number": 12345678900005}
    stored = sealed_json(json.dumps(data), environment_only=True)
    assert stored.count("[secret DB_PASSWORD #") == 3
    assert json.loads(unsealed_json(stored)) == data


def test_a_made_up_seal_gives_no_secret(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "made-up-0006")
    text = json.dumps("[secret A_TOKEN #0123456789ab] [secret A_TOKEN]")
    assert json.loads(unsealed_json(text)) == "[secret A_TOKEN] [secret A_TOKEN]"


def test_words_and_paths_are_left_alone_and_a_cut_shows_no_half(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("SSH_AUTH_SOCK", "/run/user/agent")
    monkeypatch.setenv("SERVICE_URL", "https://me:made-up-0007-long@host")
    assert masked("postgres /run/user/agent host") == "postgres /run/user/agent host"
    assert "made" not in headline("x" * 40 + "made-up-0007-long")
    assert "made" not in shortened("x" * 40 + "made-up-0007-long" + "y" * 100, 100)


def test_nothing_stored_or_shown_has_a_secret_and_a_resume_gives_the_same(model, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "made-up-0008")
    (model.codex_home / "auth.json").write_text('{"OPENAI_API_KEY": "made-up-0009"}')
    Path("leak").write_text("made-up-0008 made-up-0009 ")
    model.reply = lambda request: (request.tool_outputs or [shell("cat leak; echo $MY_TOKEN")])[0]
    graph = dag(
        task("made-up-0008 is the password", env={"MY_TOKEN": "made-up-0010"}),
        step(lambda _: os.environ["DB_PASSWORD"], once="password"),
    )
    heard = []
    with events.listen(heard.append):
        results = graph.run(run_id="r")
    assert list(results) == ["made-up-0008 made-up-0009 made-up-0010\n", "made-up-0008"]
    assert graph.run(run_id="r") == results and len(model.requests) == 2

    Path("r.html").touch(0o644)
    assert cowo_command("report", "r", model=model).returncode == 0
    assert stat.S_IMODE(Path("r.html").stat().st_mode) == 0o600
    files = [Path("r.html"), *Path(model.env["COWO_HOME"]).rglob("*.sqlite*")]
    shown = cowo_command("show", "r", "0", "--json", model=model).stdout
    assert "[secret MY_TOKEN]" in Path("r.html").read_text() and len(files) > 1
    for text in (*(file.read_text(errors="replace") for file in files), shown, repr(heard)):
        assert "made-up-00" not in text


def test_a_rotated_secret_outdates_only_the_results_that_held_it(model, monkeypatch):
    model.reply = lambda request: os.environ["API_KEY"] if "Tell" in request.prompt else "fine"
    results = []
    for value in ("made-up-0011", "made-up-0012"):
        monkeypatch.setenv("API_KEY", value)
        monkeypatch.setattr(_masking, "_known", _masking._KnownSecrets())  # As in a new process.
        rows = cowo.step(lambda ups: ["Tell", "Greet"]) >> cowo.map("Do it.")
        results += [cowo.dag(cowo.task("Tell"), cowo.task("Greet"), rows).run(run_id="r")]
    assert results[1] == ["made-up-0012", "fine", ["made-up-0012", "fine"]]
    assert len(model.requests) == 6


def test_a_step_whose_result_held_a_rotated_secret_is_not_repeated_unasked(monkeypatch):
    graph = cowo.dag(cowo.step(lambda ups: os.environ["API_KEY"], once="k"))
    monkeypatch.setenv("API_KEY", "made-up-0021")
    graph.run(run_id="r")
    monkeypatch.setenv("API_KEY", "made-up-0022")
    monkeypatch.setattr(_masking, "_known", _masking._KnownSecrets())
    with pytest.raises(cowo.OutdatedRun, match="held the secret API_KEY"):
        graph.run(run_id="r")
    assert graph.run(run_id="r", outdated="keep") == "[secret API_KEY]"
    assert graph.run(run_id="r", outdated="redo") == "made-up-0022"


async def test_a_providers_error_does_not_repeat_the_key(model, monkeypatch):
    monkeypatch.setenv("GATEWAY", "made-up-0013")
    model.reply = lambda _: Fault(400, message="bad key made-up-0013")
    with pytest.raises(cowo.RequestRejected, match=r"bad key \[secret GATEWAY\]"):
        await cowo.agent("q", provider=f"{model.url}#GATEWAY", lean=True)
