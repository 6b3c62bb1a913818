"""Runs every code block of the README and the docs against a scripted model.

The blocks of a page run in order, in one git repository. A `python` block is a script of its own,
with top-level await. With `title="name"`, a block of any language is saved as that file instead.
A `sh` block runs in bash, less its `uv` lines, which .ci/run covers.
"""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

from cowo.testing import scripted_model
from tests.support import ROOT

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SHOWN_ONLY = {"text", "json", "toml", "mermaid"}


def run_python(source, name, monkeypatch):
    module = types.ModuleType("__docs__")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    code = compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(waiting := eval(code, vars(module))):
        asyncio.run(waiting)


def run_shell(source, model):
    script = "\n".join(line for line in source.splitlines() if not line.startswith("uv "))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, **model.env, "PATH": path}
    ran = subprocess.run(
        ["bash", "-ec", script], env=env, input="", capture_output=True, text=True, check=False
    )
    assert ran.returncode == 0, f"{source}\n{ran.stdout}\n{ran.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.codex
def test_code_blocks_run(page, checkout, monkeypatch, tmp_path_factory):
    home = {"COWO_HOME": str(tmp_path_factory.mktemp("home"))}
    for language, title, source in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(source)
        elif language in ("python", "sh"):
            with scripted_model(env=home) as model:
                if language == "python":
                    run_python(source, page.name, monkeypatch)
                else:
                    run_shell(source, model)
        else:
            assert language in SHOWN_ONLY


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
