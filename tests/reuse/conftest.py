import pytest

from cowo._codex.backend import CodexBackend
from tests.reuse.support import obedient


@pytest.fixture
def model(scripted_model):
    scripted_model.reply = obedient
    return scripted_model


@pytest.fixture
def repeated(monkeypatch):
    """The scripts that were run with no model."""
    scripts, run_command = [], CodexBackend.run_command

    def counting(self, spec, command, **options):
        if str(command).startswith("shell="):
            assert (spec.sandbox, spec.network) == ("read-only", False)
            scripts.append(command)
        return run_command(self, spec, command, **options)

    monkeypatch.setattr(CodexBackend, "run_command", counting)
    return scripts
