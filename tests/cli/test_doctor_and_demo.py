import json
import os
from pathlib import Path

import pytest

from cowo._cli import doctor
from cowo._codex.app_server import process as codex_process
from cowo._codex.config import databases
from tests.support import add_config, cowo_command, python


def checks(result):
    return {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def test_doctor_passes_and_pings_only_when_asked(model):
    assert cowo_command("doctor", model=model).returncode == 0 and not model.requests
    result = cowo_command("doctor", "--json", "--ping", model=model)
    found = checks(result)
    assert result.returncode == 0 and len(found) == 14 and len(model.requests) == 1
    assert (
        found["model"]["detail"] == model.requests[0].model
        and "codex-cli 0." in found["binary"]["detail"]
    )


@pytest.mark.codex
def test_doctor_names_each_failure_and_its_fix(tmp_path):
    def failed(**env):
        result = cowo_command("doctor", "--json", **env)
        assert result.returncode == 1
        return {name: check["fix"] for name, check in checks(result).items() if not check["ok"]}

    assert "cowo login" in failed()["credential"]
    assert list(failed(COWO_CODEX_BIN="no-such-codex")) == ["binary"]
    Path(os.environ["CODEX_HOME"], "config.toml").write_text("model = [")
    assert "config.toml" in str(failed())


def test_doctor_names_every_bad_setting(model):
    names = "BUDGET", "CONCURRENCY", "FLEET_PATIENCE", "JOURNAL", "LIVE", "RUN_ID", "SANDBOX"
    bad = {f"COWO_{name}": "../junk" for name in names}
    result = cowo_command("doctor", "--json", "--ping", model=model, **bad)
    assert result.returncode == 1 and not model.requests
    assert all(name in checks(result)["settings"]["detail"] for name in bad)


def test_doctor_sees_a_low_descriptor_limit(model):
    script = """
        import resource, cowo._cli
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        cowo._cli.main(["doctor"])
    """
    with python(script, model) as process:
        assert "FAIL descriptors  only 200" in process.communicate()[0]
    assert process.returncode == 1


@pytest.mark.codex
def test_the_demo_without_credentials_finds_what_is_in_the_files(tmp_path):
    (tmp_path / "it's $(odd).py").write_bytes(b"\xef\xbb\xbfx = 1\r\n\r\neval(x)\r\n")
    (tmp_path / "clean.py").write_text("x = 1\n")
    result = cowo_command("demo", tmp_path)
    assert result.returncode == 0 and "scripted model" in result.stdout.splitlines()[0]
    assert "it's $(odd).py:3  runs text as code" in result.stdout
    assert "2 files (4 lines)" in result.stdout


def test_the_demo_with_credentials_uses_that_model(scripted_model):
    result = cowo_command("demo", model=scripted_model)
    assert result.returncode == 0 and result.stdout.startswith("Using the model scripted.")
    assert len(scripted_model.requests) == 6


def test_the_demo_needs_source_files(tmp_path):
    result = cowo_command("demo", tmp_path)
    assert result.returncode == 1 and result.stderr.startswith("cowo: there are no source files")


def test_doctor_tries_what_an_agent_can_do(model):
    (Path.home() / ".ssh").mkdir()
    found = checks(cowo_command("doctor", "--json", model=model, DB_PW="made-up"))
    can, cannot = found["reads"]["detail"].split("; ")
    assert can.startswith("can read ., ~") and "~/.ssh" in cannot and "config.toml" in cannot
    assert found["writes"]["detail"].startswith("can write to ., /tmp")
    assert found["network"]["detail"].startswith("cannot") and "DB_PW" in str(found["variables"])
    assert not list(Path().iterdir())

    add_config(model, 'sandbox_mod = "read-only"')
    found = checks(cowo_command("doctor", "--json", model=model, COWO_SANDBOX="full-access"))
    assert "cannot" not in found["reads"]["detail"] and found["network"]["detail"] == "can connect"
    assert not found["config"]["ok"] and "sandbox_mod" in found["config"]["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(("stuck", "answers"), [("binary", "none"), ("handshake", "--version")])
def test_doctor_gives_up_on_a_check_that_hangs(tmp_path, monkeypatch, capsys, stuck, answers):
    codex = tmp_path / "codex"
    codex.write_text(f'#!/bin/sh\n[ "$1" = {answers} ] || exec sleep 3600\n')
    codex.chmod(0o700)
    monkeypatch.setenv("COWO_CODEX_BIN", str(codex))
    monkeypatch.setattr(doctor, "TIME_LIMIT", 0.5)
    monkeypatch.setattr(codex_process, "_GRACE_SECONDS", 0.1)
    monkeypatch.setattr(databases, "_START_SECONDS", 0.5)
    assert doctor.doctor() == 1
    assert f"FAIL {stuck:<13}no answer in 0.5 s" in capsys.readouterr().out


def test_doctor_checks_the_provider_that_it_is_given(model, monkeypatch):
    def checks(*flags):
        ran = cowo_command("doctor", "--json", "--ping", *flags, model=model)
        return {check["name"]: check for check in json.loads(ran.stdout)["checks"]}

    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    found = checks("--provider", model.url, "--model", "local")
    assert found["ping"]["ok"] and model.url in found["credential"]["detail"]
    assert [request.model for request in model.requests] == ["local"]
    found = checks("--provider", "anthropic", "--model", "claude-haiku-4-5")
    assert "ANTHROPIC_API_KEY" in found["credential"]["detail"] and "ping" not in found
