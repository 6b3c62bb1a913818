"""Set-up that spares each test the work which it is not about.

With `--every-path`, every test has a server of its own, the whole sandbox and all the cores.
"""

import gc
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import trustme

from cowo._codex import obstacles
from cowo._codex.config import databases
from cowo._codex.config.binary import find_binary
from cowo._codex.sandbox import private_paths
from cowo._folders import remove
from cowo._runtime import base
from cowo.testing import ScriptedModel
from tests.shared_server import SharedServer
from tests.support import ROOT

# These keep their homes in the temp folder, which agents can write in, so that only cowo's own
# rules protect the homes. cowo also tries the sandbox before their first turn.
ABOUT_THE_SANDBOX = [
    "agents/test_safety.py",
    "cli/test_doctor_and_demo.py",
    "codex/test_commands.py",
    "codex/test_environment.py",
    "codex/test_permissions.py",
    "codex/test_preamble.py",
    "codex/test_project_docs.py",
    "codex/test_protocol.py",
    "codex/test_scratch.py",
    "codex/test_secret_files.py",
    "codex/test_server_folder.py",
    "codex/test_settings.py",
    "codex/test_surroundings.py",
    "flows/test_command.py",
    "soak",
]
# cowo hides files such as codex's login from agents, and codex then starts a sandbox on every turn,
# even one with no command. Only these tests hide files, though a `cowo` subprocess always does.
HIDING_FILES = [
    *ABOUT_THE_SANDBOX,
    "agents/test_worktrees.py",
    "jobs/test_review.py",
    "jobs/test_review_sources.py",
    "journal",
    "real_models",
    "temporal",
    "test_examples.py",
    "test_masking.py",
]
# These start servers of their own, as does any test with the mark `own_server`.
ABOUT_THE_SERVER = [
    "agents/test_faults.py",
    "codex",
    "concurrency",
    "gateway",
    "real_models",
    "runtime",
    "temporal",
    "test_masking.py",
    "testing",
]
# These test what cowo does between turns, so their agents have no sandbox unless they ask for one.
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
def one_core_each(request, worker_id):
    """With no core to spare, each pytest process keeps to one, as waking another core is slow."""
    is_default = request.config.option.markexpr == "not extended" and not takes_every_path(request)
    if is_default and worker_id != "master" and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if int(os.environ["PYTEST_XDIST_WORKER_COUNT"]) % len(cores) == 0:
            os.sched_setaffinity(0, [cores[int(worker_id.removeprefix("gw")) % len(cores)]])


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


@pytest.fixture(scope="session")
def out_of_reach():
    """A folder in which agents cannot write, as they cannot in a user's home.

    In the temp folder, every folder above a home needs mounts of its own to guard it, which makes
    each start of a sandbox slower.
    """
    folder = Path(tempfile.mkdtemp(prefix="cowo-tests-", dir="/var/tmp")).resolve()
    yield folder
    remove(folder)


@pytest.fixture(scope="session")
def shared_server(out_of_reach):
    server = SharedServer(out_of_reach / "shared")
    yield server
    server.stop()


@pytest.fixture
def homes(request, monkeypatch, tmp_path, out_of_reach, shared_server):
    """The folder for the test's HOME, CODEX_HOME and COWO_HOME, and for its models' homes."""
    if is_listed(request, ABOUT_THE_SANDBOX) or takes_every_path(request):
        yield tmp_path.with_name(f"{tmp_path.name}-homes")
        return
    monkeypatch.setattr(obstacles, "require_sandbox", mock.AsyncMock())
    if not is_listed(request, HIDING_FILES):
        find = private_paths.find
        monkeypatch.setattr(private_paths, "find", lambda *given: find(*given)._replace(hidden=[]))
    if shares_a_server(request):
        monkeypatch.setattr(base, "Engine", shared_server.engine)
        yield shared_server.homes
        shared_server.empty_homes()
    else:
        yield (folder := Path(tempfile.mkdtemp(dir=out_of_reach)))
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def prepared_models(request, monkeypatch, homes, blank_databases):
    """Every scripted model gets its homes, the blank databases, and the sandbox that it needs."""
    create = ScriptedModel.__init__

    def create_prepared(model, folder, reply, name, transport, login):
        create(model, folder, reply, name, transport, login)
        # A server signs in only when it starts, so a model with a login cannot share one.
        is_first = not (login or (homes / "model/codex/config.toml").exists())
        place = homes / ("model" if is_first else folder.name)
        model.codex_home = shutil.copytree(model.codex_home, place / "codex", dirs_exist_ok=True)
        model.env |= {"CODEX_HOME": str(model.codex_home), "COWO_HOME": str(place / "cowo")}
        if not (place / "cowo").exists():
            (place / "cowo").mkdir(0o700)
            shutil.copytree(blank_databases, place / "cowo" / blank_databases.name)
        if is_listed(request, UNSANDBOXED) and not takes_every_path(request):
            model.env["COWO_SANDBOX"] = "full-access"

    monkeypatch.setattr(ScriptedModel, "__init__", create_prepared)


def shares_a_server(request):
    if request.node.get_closest_marker("own_server") or is_listed(request, ABOUT_THE_SERVER):
        return False
    return "scripted_model" in request.fixturenames


def takes_every_path(request):
    return request.config.getoption("--every-path")


def is_listed(request, names):
    return any(request.path.is_relative_to(ROOT / "tests" / name) for name in names)
