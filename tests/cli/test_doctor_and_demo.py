import json
import os
from pathlib import Path

import pytest

from tests.support import cowo_command, python


def checks(result):
    return {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def test_doctor_passes_and_pings_only_when_asked(model):
    assert cowo_command("doctor", model=model).returncode == 0 and not model.requests
    result = cowo_command("doctor", "--json", "--ping", model=model)
    found = checks(result)
    assert result.returncode == 0 and len(found) == 13 and len(model.requests) == 1
    assert found["model"]["detail"] == "scripted" and "codex-cli 0." in found["binary"]["detail"]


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
