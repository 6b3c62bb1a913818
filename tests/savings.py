"""Set-up that spares the tests work which none of them is about."""

import gc
import os
import shutil
from pathlib import Path

import pytest
import trustme

from cowo._codex.config import databases
from cowo._codex.config.binary import find_binary
from cowo.testing import ScriptedModel
from tests.support import ROOT

# Codex starts its sandbox on every turn, even one with no command, and that is over half of what
# an agent costs. These files test what cowo does between turns, so their agents have none unless
# they ask for one. With `--every-path` they have the default sandbox, as all other tests do.
UNSANDBOXED = [
    "actors/test_examples.py",
    "actors/test_resume.py",
    "admission",
    "agents/test_tools.py",
    "cli/test_caps.py",
    "cli/test_detach.py",
    "cli/test_pilot.py",
    "codex/test_errors.py",
    "codex/test_meter.py",
    "codex/test_responses.py",
    "flows/test_dag.py",
    "flows/test_gate_answers.py",
    "flows/test_gates.py",
    "flows/test_map.py",
    "flows/test_parallel.py",
    "flows/test_properties.py",
    "flows/test_races.py",
    "flows/test_steps.py",
    "procedures",
    "runs",
    "schemas",
    "views",
]


@pytest.fixture(autouse=True, scope="session")
def frozen_modules():
    """Each full garbage collection would otherwise walk all that the test files have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def one_trusted_authority(tmp_path_factory):
    """Codex parses every trusted certificate for each request, and no test needs a public one.

    cowo cannot do the same for its users, since SSL_CERT_FILE also changes codex's TLS library.
    """
    folder = tmp_path_factory.mktemp("authorities")
    trustme.CA().cert_pem.write_to_path(folder / "unused.pem")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(folder / "unused.pem"))
        patch.setenv("SSL_CERT_DIR", str(folder))
        yield


@pytest.fixture(autouse=True, scope="session")
def no_lsb_release(tmp_path_factory):
    """Codex starts 14 programs through `lsb_release`, only to name the system in a header."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "lsb_release").symlink_to(shutil.which("false"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def blank_databases(tmp_path_factory):
    """In a new COWO_HOME, cowo starts codex an extra time to make these."""
    home = tmp_path_factory.mktemp("prepared-home")
    env = {"PATH": os.defpath, "HOME": str(home), "COWO_HOME": str(home)}
    databases.install(home, find_binary({}), env)
    return home / "blanks"


@pytest.fixture(autouse=True)
def prepared_models(request, monkeypatch, blank_databases):
    """Every scripted model gets the blank databases, and the sandbox that the test's file needs."""
    create = ScriptedModel.__init__

    def create_prepared(model, *arguments):
        create(model, *arguments)
        home = Path(model.env["COWO_HOME"])
        home.mkdir(0o700)
        shutil.copytree(blank_databases, home / blank_databases.name)
        is_listed = any(request.path.is_relative_to(ROOT / "tests" / each) for each in UNSANDBOXED)
        if is_listed and not request.config.getoption("--every-path"):
            model.env["COWO_SANDBOX"] = "full-access"

    monkeypatch.setattr(ScriptedModel, "__init__", create_prepared)
