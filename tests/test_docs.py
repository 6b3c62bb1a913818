"""Runs every code block of the README and the docs against a scripted model.

The blocks of a page run in order, in one git repository. A `python` block is a script of its own,
with top-level await. With `title="name"`, a block of any language is saved as that file instead.
A `sh` block runs in bash, less its `uv` lines, which .ci/run covers.
"""

import ast
import asyncio
import inspect
import json
import os
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest
import yaml

import cowo
from cowo.testing import scripted_model, shell
from tests.support import ROOT

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
LINK = r"\]\((?!https?:)([^)#]*)#?([^)]*)\)"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "src/cowo/_cli/SKILL.md"])
SHOWN_ONLY = {"text", "json", "toml", "mermaid", "yaml"}


def reply(request):
    """Answers are invented, except that the jobs need a real file and a real change."""
    if "claims" in (request.schema or {}).get("properties", ()):
        place = {"file": "shared.txt", "line": 1, "end_line": 1}
        return {"claims": [{**place, "title": "Wrong", "detail": "Why.", "suggestion": None}]}
    if request.prompt.startswith("Make this change") and not request.tool_outputs:
        return shell("sed -i s/os.path/pathlib/ test_app.py")
    return None


def run_python(source, name, monkeypatch):
    module = types.ModuleType("__docs__")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    code = compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(waiting := eval(code, vars(module))):
        asyncio.run(waiting)


def run_shell(source, model, **variables):
    script = "\n".join(line for line in source.splitlines() if not line.startswith("uv "))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, **model.env, "PATH": path, **variables}
    ran = subprocess.run(
        ["bash", "-ec", script], env=env, input="", capture_output=True, text=True, check=False
    )
    assert ran.returncode == 0, f"{source}\n{ran.stdout}\n{ran.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.codex
def test_code_blocks_run(page, checkout, monkeypatch, tmp_path_factory):
    home = {"COWO_HOME": str(tmp_path_factory.mktemp("home"))}
    if page.name == "migrate.md":
        Path("test_app.py").write_text("import os.path\ndef test_app(): pass\n")
        checkout("add", ".")
        checkout("commit", "--message", "Add something to migrate")
    for language, title, source in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(source)
        elif language in ("python", "sh"):
            with scripted_model(reply, env=home) as model:
                if language == "python":
                    run_python(source, page.name, monkeypatch)
                else:
                    run_shell(source, model)
        else:
            assert language in SHOWN_ONLY


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(LINK, BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors_of(path), f"{target}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
def test_the_api_page_follows_the_docstrings():
    made = runpy.run_path(str(ROOT / "docs/make_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == made, "run: python docs/make_api.py"
    assert [name for name in cowo.__all__ if not re.search(rf"`(cowo\.)?{name}`", made)] == []


@pytest.mark.codex
def test_the_ci_job_posts_its_review_and_pays_once(checkout, tmp_path_factory, monkeypatch):
    [(_, _, workflow)] = BLOCK.findall((ROOT / "docs/guides/ci.md").read_text())
    steps = {step.get("name"): step for step in yaml.safe_load(workflow)["jobs"]["review"]["steps"]}
    runner = tmp_path_factory.mktemp("runner")
    variables = {"GITHUB_BASE_REF": "main", "RUNNER_TEMP": str(runner), "NUMBER": "7"}
    variables |= {"GITHUB_REPOSITORY": "a/b", "GITHUB_STEP_SUMMARY": str(runner / "summary")}
    checkout("switch", "--create", "feature")
    Path("shared.txt").write_text("changed\n")
    checkout("commit", "--all", "--message", "Change")
    gh = 'gh() { test "$1 $2" = "api repos/a/b/pulls/7/reviews" && cp "$4" posted.json; }\n'

    for requests in (2, 0):
        checkout("clone", "--quiet", ".", clone := tmp_path_factory.mktemp("clone"))
        monkeypatch.chdir(clone)
        with scripted_model(reply, login="key") as model:
            run_shell(f"{steps['Review']['run'].strip()} || test $? = 4", model, **variables)
            run_shell(gh + steps["Post"]["run"], model, **variables)
        assert [request.model for request in model.requests] == ["gpt-6.2-sol"] * requests
        [comment] = json.loads(Path("posted.json").read_text())["comments"]
        assert (
            comment["path"] == "shared.txt" and comment["body"] in (runner / "summary").read_text()
        )
