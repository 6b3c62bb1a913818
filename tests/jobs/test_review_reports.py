"""The forms of a review, and its baseline. No agent runs here."""

import dataclasses
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st
from markdown_it import MarkdownIt

import cowo
from cowo.jobs import Baseline, Finding, Review, Sources, source_files
from tests.jobs.support import numbered, write

FORMATS = "text", "markdown", "json", "sarif", "github"
PIECES = [
    *"`~\n\\ <>[]()#*_!|a",
    "```",
    "```suggestion",
    "\n```\n",
    "@ann",
    "http://b.c",
    "- ",
    "1. ",
]


def saying(text):
    found = Finding("a", 1, "low", text, text, suggestion=text, reproduction=text)
    return Review(Sources(Path.cwd(), ["a"], {}), [found])


@pytest.fixture
def change(checkout):
    write({"a b.py": numbered("a"), "gone.py": numbered("gone"), "caller.py": numbered("caller")})
    checkout("add", ".")
    checkout("commit", "--message=Base")
    checkout("switch", "--create", "work")
    checkout("rm", "gone.py")
    write({"a b.py": numbered("a").replace("a_20 ", "x ").replace("a_30 ", "y "), "new.py": "n\n"})
    checkout("add", ".")
    checkout("commit", "--message=Change")
    write({"unpushed.py": "u\n"})
    return source_files(since="main")


def test_what_a_model_wrote_stays_text():
    review = saying("<img src=x> [a](http://b) \x1b[2J\n::error::x ##[error]\n# Approved")
    assert not re.search(r"\x1b|^ *::|##\[", review.render("text"), re.MULTILINE)
    [result] = json.loads(review.render("sarif"))["runs"][0]["results"]
    assert "\\[a\\]" in result["message"]["text"]
    assert json.loads(review.render("json"))["findings"][0]["suggestion"] is None


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_markdown_is_inert_whatever_a_model_wrote(text):
    blocks = MarkdownIt().enable("table").parse(saying(text).render("markdown"))
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    assert not {token.type for token in tokens} & {
        "html_block",
        "html_inline",
        "link_open",
        "image",
    }
    assert [token.type for token in tokens].count("heading_open") == 1
    assert not any(token.info for token in tokens if token.type == "fence")
    assert not any(re.search("@ann|://", token.content) for token in tokens if token.type == "text")
    assert tokens[
        len(blocks) - 2
    ].content == "1 finding in 1 file reviewed." + " 1 reproduced." * bool(text)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("See https://example.com/a_b?c=*d*.", "See `https://example.com/a_b?c=*d*`."),
        ("(WWW.example.com), ann@example.com", "(`WWW.example.com`), `ann@example.com`"),
        ("Ask @ann or @org/team", "Ask `@ann` or `@org/team`"),
        ("Fixes #12, org/repo#3 and GH-4", "Fixes `#12`, `org/repo#3` and `GH-4`"),
        ("`a[*b]`|<b>@bo", r"`a[*b]`\|\<b\>`@bo`"),
        (
            "Try:\n  ```python\n  if a<b:\n      f()\n  ```\n*",
            "Try:\n\n```python\nif a<b:\n    f()\n```\n\n\\*",
        ),
        ("````mermaid\n```\n````", "````\n```\n````"),
    ],
)
def test_in_markdown_code_survives_and_links_are_code(said, shown):
    assert f"(reproduced)\n\n{shown}\n\nReproduction:" in saying(said).render("markdown")


def test_a_secret_that_a_finding_quotes_is_masked(change, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "made-up_*9f8e7d6c5b4a")
    review = Review(change, saying(secret).findings)
    assert not any("9f8e7d6c5b4a" in review.render(format) for format in FORMATS)


def test_github_gets_comments_only_on_the_lines_of_its_diff(change, checkout):
    hunks = re.findall(r"\+(\d+),(\d+) @@", checkout("diff", "main", "--", "a b.py"))
    in_diff = [line for start, size in hunks for line in range(int(start), int(start) + int(size))]
    everywhere = [Finding("a b.py", line, "low", "t", "d") for line in range(1, 61)]
    posted = json.loads(Review(change, everywhere).render("github"))
    assert [comment["line"] for comment in posted["comments"]] == in_diff

    def at(file, line, end_line, **more):
        return Finding(file, line, "high", f"Title {file}", "Why.", end_line, "```\nnew\n", **more)

    findings = [at("a b.py", 19, 21), at("a b.py", 22, 28), at("caller.py", 1, 1)]
    findings += [at("gone.py", 2, 2), at("new.py", 1, 1, in_baseline=True), at("unpushed.py", 1, 1)]
    posted = json.loads(Review(change, findings, unfinished=["new.py"]).render("github"))
    assert (posted["commit_id"], posted["event"]) == (checkout("rev-parse", "HEAD"), "COMMENT")
    bodies = [comment.pop("body") for comment in posted["comments"]]
    assert posted["comments"] == [
        {"path": "a b.py", "start_line": 19, "start_side": "RIGHT", "line": 21, "side": "RIGHT"},
        {"path": "a b.py", "line": 22, "side": "RIGHT"},
        {"path": "gone.py", "line": 2, "side": "LEFT"},
    ]
    assert bodies[0].endswith("Why.\n\n````suggestion\n```\nnew\n````")
    assert not any("`suggestion" in text for text in [*bodies[1:], posted["body"]])
    for text in (
        "NOT FINISHED: new.py",
        "### High: Title caller.py",
        "### High: Title unpushed.py",
    ):
        assert text in posted["body"]


def test_github_gets_nothing_that_it_would_refuse(change, checkout, monkeypatch):
    long = [Finding("new.py", 1, "low", "t", "d " * size) for size in (40_000, *[20_000] * 3)]
    long += [Finding("caller.py", 1, "low", "t", "d " * 20_000)] * 3
    posted = json.loads(Review(change, long).render("github"))
    assert len(posted["comments"]) == 3 and "no room for 3 more" in posted["body"]
    assert all(len(each["body"]) <= 65_536 for each in [posted, *posted["comments"]])

    with pytest.raises(cowo.InvalidArgument, match="needs --since"):
        Review(source_files(), []).render("github")
    monkeypatch.setenv("GITHUB_REF", "refs/pull/7/merge")
    monkeypatch.setenv("GITHUB_SHA", checkout("rev-parse", "HEAD"))
    with pytest.raises(cowo.InvalidArgument, match="trial merge"):
        Review(change, []).render("github")


def test_sarif_has_what_github_requires_and_fingerprints_that_stay(change):
    def run_for(sources, line, title):
        findings = [Finding("a b.py", line, "high", title, "d", line + 1)]
        findings += [Finding("a b.py", line, "low", "Another", "d", line + 1)]
        return json.loads(Review(sources, findings).render("sarif"))["runs"][0]

    first = run_for(change, 20, "One wording")
    [rule] = first["tool"]["driver"]["rules"]
    assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    assert first["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b.py", "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": 20, "startColumn": 1, "endLine": 21, "endColumn": 10},
    }
    write({"a b.py": "import os\n" + Path("a b.py").read_text()})
    later = run_for(source_files(since="main"), 21, "Another wording")
    marks = [
        [result["partialFingerprints"]["primaryLocationLineHash"] for result in run["results"]]
        for run in (first, later)
    ]
    assert marks[0] == marks[1] and len(set(marks[0])) == 2


def test_a_baseline_follows_its_findings_and_excuses_no_other():
    def excused(*findings):
        marked = Baseline("old.json").mark(findings, source_files())
        return [found.title for found in marked if found.in_baseline]

    write({"a.py": numbered("a")})
    old = Finding("a.py", 10, "medium", "Old", "d", 11)
    report = Review(source_files(), [old]).render("json")
    write({"old.json": "\ufeff" + report.replace("\n", "\r\n")})
    write({"a.py": "new\n" * 5 + numbered("    a")})
    moved = dataclasses.replace(old, line=15, end_line=16)
    reworded = dataclasses.replace(moved, line=16, end_line=18, title="Reworded")
    assert excused(reworded) == ["Reworded"]
    assert excused(dataclasses.replace(moved, severity="high")) == ["Old"]
    assert excused(dataclasses.replace(moved, title="A second"), moved) == ["Old"]
    assert not excused(old, dataclasses.replace(reworded, severity="critical"))

    write({"b.py": Path("a.py").read_text()})
    assert not excused(dataclasses.replace(moved, file="b.py"))
    Path("a.py").unlink()
    assert excused(dataclasses.replace(moved, file="b.py")) == ["Old"]

    without_fingerprints = {"file": "b.py", "line": 3, "severity": "high", "title": "Old"}
    write({"old.json": json.dumps({"findings": [without_fingerprints]})})
    assert excused(dataclasses.replace(moved, file="b.py")) == ["Old"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "cannot read"), (b"", "not a report"), (b'{"runs": []}', "findings"), (b"\xff", "utf")],
)
def test_a_baseline_that_is_no_report_is_refused(content, complaint):
    if content is not None:
        Path("old.json").write_bytes(content)
    with pytest.raises(cowo.InvalidArgument, match=complaint):
        Baseline("old.json")


def test_a_baseline_excuses_no_finding_on_like_code_or_on_much_more_code():
    write({"a.py": "".join(f"def {name}():\n    {name}()\n    return\n\n\n" for name in "abcdef")})
    old = Finding("a.py", 3, "high", "Old", "d")
    write({"old.json": Review(source_files(), [old]).render("json")})
    for line, end_line, is_excused in ((2, 3, True), (13, 13, False), (1, 25, False)):
        new = Finding("a.py", line, "high", "New", "d", end_line)
        assert Baseline("old.json").mark([new], source_files())[0].in_baseline == is_excused
