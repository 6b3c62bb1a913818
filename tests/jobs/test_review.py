import json
import re
import shlex
from pathlib import Path

import pytest

from cowo.jobs import Finding, Review, Sources
from cowo.testing import Fault, shell
from tests.support import cowo_command


def claim(line, title):
    return {"line": line, "title": title, "detail": "Because."}


CLAIMS = {
    "a.py": [claim(1, "low: slow"), claim(2, "false: alarm")],
    "src/b c.py": [claim(2, "high: crash")],
}


def reviewer(request):
    if found := re.match(r"Review the file (.+?)\. Read", request.prompts[0]):
        if not request.tool_outputs and len(request.prompts) == 1:
            return shell(f"cat -n {found[1]}")
        return CLAIMS.get(shlex.split(found[1])[0], [])
    severity = re.search(r"^(\w+): ", request.prompt, re.MULTILINE)[1]
    stands = severity != "false"
    return {"reasoning": "r", "stands": stands, "severity": severity if stands else "critical"}


@pytest.fixture(autouse=True)
def project(checkout, model):
    Path("src").mkdir()
    for name in CLAIMS:
        Path(name).write_text("one\ntwo\n")
    Path("logo.png").write_bytes(b"\0")
    model.reply = reviewer


def test_findings_are_refuted_ranked_and_not_paid_for_again(model):
    ran = cowo_command("review", "--fail-on", "high", "--run-id", "r", model=model)
    assert ran.returncode == 4, ran.stderr
    assert ran.stdout == (
        "src/b c.py:2: high: high: crash\n    Because.\n\n"
        "a.py:1: low: low: slow\n    Because.\n\n"
        "2 findings in 3 files reviewed. A second agent refuted 1 more.\n\n"
        "- Left out (binary): logo.png\n"
    )
    paid = len(model.requests)
    assert cowo_command("resume", "r", model=model).stdout == ran.stdout
    assert len(model.requests) == paid


def test_a_line_that_does_not_exist_is_sent_back(model):
    def reply(request):
        wrong = request.prompt.startswith("Review")
        return [claim(3, "high: nowhere")] if wrong else reviewer(request)

    model.reply = reply
    ran = cowo_command("review", "a.py", "--json", "--fail-on", "medium", model=model)
    assert ran.returncode == 0 and "only 2 lines" in model.prompts[1]
    assert [found["line"] for found in json.loads(ran.stdout)["findings"]] == [1]


def test_a_review_that_failed_in_part_is_no_pass(model):
    model.reply = lambda request: Fault(400) if "alarm" in request.prompt else reviewer(request)
    ran = cowo_command("review", "--format", "sarif", "--fail-on", "critical", model=model)
    [run] = json.loads(ran.stdout)["runs"]
    assert ran.returncode == 1 and not run["invocations"][0]["executionSuccessful"]
    assert "NOT FINISHED: a.py" in str(run["invocations"])
    worst, _ = run["results"]
    place = worst["locations"][0]["physicalLocation"]
    assert (worst["level"], place["region"]) == ("error", {"startLine": 2})
    assert place["artifactLocation"]["uri"] == "src/b%20c.py"


def test_what_costs_nothing(model):
    assert "0 findings in 0 files" in cowo_command("review", "logo.png", model=model).stdout
    assert cowo_command("review", "--fail-on", "bad", model=model).returncode == 2
    assert "Rehearsed review.py" in cowo_command("review", "a.py", "--rehearse", model=model).stdout
    shown = cowo_command("review", "--help").stdout
    assert "--since" in shown and "--budget" in shown and not model.requests


def test_what_a_model_wrote_stays_text():
    text = "<img src=x> [a](http://b) \x1b[2J\n::error::x\n# Approved"
    review = Review(Sources(Path(), ["a"], {}), [Finding("a", 1, "low", text, text)])
    assert not re.search(r"(?<!\\)[<\[]|^# ", review.render("markdown"), re.MULTILINE)
    assert not re.search(r"\x1b|^::", review.render("text"), re.MULTILINE)
    assert (
        "\\[a\\]" in json.loads(review.render("sarif"))["runs"][0]["results"][0]["message"]["text"]
    )


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("See https://example.com/a_b?c=*d*.", "See `https://example.com/a_b?c=*d*`."),
        ("(WWW.example.com), ann@example.com", "(`WWW.example.com`), `ann@example.com`"),
        ("Ask @ann or @org/team", "Ask `@ann` or `@org/team`"),
        ("Fixes #12, org/repo#3 and GH-4", "Fixes `#12`, `org/repo#3` and `GH-4`"),
        ("`@ann`|<b>@bo", r"\``@ann`\`\|\<b\>`@bo`"),
    ],
)
def test_links_and_mentions_in_markdown_are_code(said, shown):
    review = Review(Sources(Path(), ["a"], {}), [Finding("a", 1, "low", said, said)])
    assert review.render("markdown").split("\n\n")[:3] == [f"### Low: {shown}", "a:1", shown]


def test_a_secret_that_a_finding_quotes_is_masked(monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "made-up_*9f8e7d6c5b4a")
    review = Review(Sources(Path(), ["a"], {}), [Finding("a", 1, "low", secret, secret)])
    for format in ("text", "markdown", "json", "sarif"):
        assert "9f8e7d6c5b4a" not in review.render(format)


def test_a_small_budget_finishes_some_files(model):
    for number in range(12):
        Path(f"src/{number}.py").write_text("one\n")
    model.reply = None
    limits = "--budget", "10000", "--concurrency", "1"
    ran = cowo_command("review", "src", "--json", *limits, model=model)
    report = json.loads(ran.stdout)
    assert ran.returncode == 3 and report["unfinished"]
    assert len(report["findings"]) == len(report["reviewed"]) >= 2
