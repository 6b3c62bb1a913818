"""The tests of the leaf, the budget, faults and resuming take each path to a model.

A path is a transport and a kind of model name. Each test takes one, by a hash of its name, or
with `--every-path` all four. The mark `every_path` asks for all four always, and
`only_on(transport=..., model=...)` rules some out.
"""

import zlib

from tests.support import MODELS, ROOT

PATHS = [{"model": name, "transport": way} for name in MODELS for way in ("http", "websocket")]
SPREAD = [
    "admission/test_budget.py",
    "admission/test_limits.py",
    "agents/test_agent.py",
    "agents/test_content.py",
    "agents/test_faults.py",
    "agents/test_resume.py",
    "agents/test_session.py",
    "agents/test_tools.py",
    "codex/test_forks.py",
    "codex/test_histories.py",
    "codex/test_meter.py",
    "codex/test_responses.py",
]


def pytest_addoption(parser):
    parser.addoption("--every-path", action="store_true", help=__doc__.partition("\n")[0])


def pytest_configure(config):
    config.addinivalue_line("markers", "every_path: runs on both transports and kinds of model")
    config.addinivalue_line("markers", "only_on(transport, model): runs on no other path")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    is_spread = any(test.path.is_relative_to(ROOT / "tests" / each) for each in SPREAD)
    asks_for_all = test.get_closest_marker("every_path")
    chooses = any("scripted_model" in mark.args[0] for mark in test.iter_markers("parametrize"))
    if "scripted_model" not in metafunc.fixturenames or chooses or not (is_spread or asks_for_all):
        return
    only = test.get_closest_marker("only_on")
    paths = [path for path in PATHS if not only or only.kwargs.items() <= path.items()]
    if not (asks_for_all or metafunc.config.getoption("--every-path")):
        paths = [paths[zlib.crc32(test.name.encode()) % len(paths)]]
    names = ["-".join(path.values()) for path in paths]
    metafunc.parametrize("scripted_model", paths, indirect=True, ids=names)
