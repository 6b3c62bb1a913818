import re
import sys
from pathlib import Path

import pytest

import cowo
from cowo._cli.procedures import _load

RUNBOOK = """\
# Restart the API

For when the API
stops answering.

## Before you start

1. Have a login.

## Steps

1. Read the log,
   all of it.
   - Note each error.
2. [ ] Run:

```sh
# not a heading
1. not a step
```

3) Report.

## Rollback

1. Undo it.
"""


def loaded(content, name="restart.md"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return _load(Path(name)).list()


@pytest.mark.parametrize(
    "saved", [RUNBOOK, "\ufeff" + RUNBOOK.replace("\n", "\r\n"), f"\n\n{RUNBOOK.rstrip()}"]
)
def test_a_runbook(saved):
    [runbook] = loaded(saved)
    assert runbook.name == "Restart the API"
    assert runbook.description == "For when the API stops answering."
    assert runbook.steps == (
        "Read the log,\nall of it.\n- Note each error.",
        "Run:\n\n```sh\n# not a heading\n1. not a step\n```",
        "Report.",
    )
    assert runbook.options["instructions"].split() == (
        "## Before you start 1. Have a login. ## Rollback 1. Undo it.".split()  # noqa: SIM905
    )


@pytest.mark.parametrize("text", ["- a\n- b", "* a\n\n* b\n", "1. a\n1. b"])
def test_a_bare_list_is_named_after_its_file(text):
    [bare] = loaded(text)
    assert (bare.name, bare.steps) == ("restart", ("a", "b"))


def test_what_is_not_indented_stays_with_its_step():
    [loose] = loaded("## Steps\n1. a\n- disk\n2. b\n```\nc\n```\nBe kind.\n## Never\n- d")
    assert loose.steps == ("a\n- disk", "b\n```\nc\n```")
    assert loose.options["instructions"] == "Be kind.\n## Never\n- d"


@pytest.mark.parametrize(
    "text",
    [
        "  1. a\n     1. disk\n100. b",
        "1. Free\n2.5 GB\n2. b",
        "1. Use the keys of\n   2024. They are newer.\n2. b",
        "1. a\n2. b\n\n> Step 2 is slow.\n\nStep 1 is not.",
        "1. a\n2. Run:\n\n   > make\n\nBe kind.",
        "1. a\n2. Run:\n\n```\n3.x\n```\n\nBe kind.",
        "1. a\n   ````md\n   ```\n   ````\n2. b\n   > ```\n   > ```",
        "- a\n  -v is verbose\n- b\n\n*Be* kind.\n**Always.**\n\n---",
        "# T\n2FA.\n## Steps\n1. a\n2. b\n## Notes\n1.x is gone.",
    ],
)
def test_what_only_resembles_a_slip_is_read(text):
    assert len(loaded(text)[0].steps) == 2


LAYOUTS = {
    "numbered subheadings": (
        "# T\n## Steps\n### 1. Read\nIt.\n1. x\n2. y\n### 2. Name\n#### How\nSo.\n## Notes\n1. n",
        ["1. Read\nIt.\n1. x\n2. y", "2. Name\n#### How\nSo."],
    ),
    "plain subheadings": ("## Steps\n### A\n- x\n### B\nb\n### Notes\nn", ["A\n- x", "B\nb"]),
    "phases from 0": ("## Phase 0: A\n## Phase 1: B\n## Tips\n- t", ["Phase 0: A", "Phase 1: B"]),
    "steps as titles": ("# Step 1\na\n# Step 2\nb", ["Step 1\na", "Step 2\nb"]),
    "instructions": ("# T\n## Inputs\n1. i\n## Instructions\nDo so.\n1. a\n2. b", ["a", "b"]),
    "no prohibition": ("## Workflow\nDo not skip any:\n1. a\n2. b", ["a", "b"]),
    "no-break spaces": ("##\xa0Steps\n1.\xa0a\n2.\xa0b", ["a", "b"]),
    "rules first": ("## Instructions\n- Be kind.\n\nThen:\n1. a\n2. b", ["a", "b"]),
    "bullets": ("# T\n## Your task\n- a\n- b\n## Output instructions\n- c", ["a", "b"]),
    "bold heading": ("# T\n\n**Rules**\n1. r\n\n**Steps:**\n\n1. a\n2. b", ["a", "b"]),
    "bold steps": (
        "**Step 1:** a\n\n**Step 2:** b\n\n**Notes**\n\nn",
        ["**Step 1:** a", "**Step 2:** b"],
    ),
    "numbered sections": ("## 1. Purpose\np\n## 2. Procedure\n1. a\n2. b\n## 3. Log", ["a", "b"]),
    "a summary first": (
        "Follow these steps:\n1. a\n2. b\n## Step 1\nA\n## Step 2\nB",
        ["Step 1\nA", "Step 2\nB"],
    ),
    "another language": ("# T\n## Zweck\nZ.\n## Schritte\n1. a\n2. b", ["a", "b"]),
    "a rollback": ("## Deploy\n1. a\n## Rollback steps\n1. b", ["a"]),
    "a rollback alone": ("# T\n## Rollback steps\n1. b", ["b"]),
    "a labelled rollback": ("1. a\n2. b\n\nRollback:\n1. c", ["a", "b"]),
    "a prohibition": ("## Steps\n1. a\n\nNever:\n- c", ["a"]),
    "parts": ("## Steps\n### Build\n1. a\n### Ship\n2. b", ["a", "Ship\n2. b"]),
    "text between": ("1. a\n\nIt takes a minute.\n\n2. b", ["a\n\nIt takes a minute.", "b"]),
    "all numbered 1": ("1. a\n```\nls\n```\n1. b", ["a\n```\nls\n```", "b"]),
    "a last colon": ("1. a\n2. Run:\n\n> make\n\nBe kind.", ["a", "Run:\n\n> make"]),
    "a last fence left open": ("1. a\n```\nls", ["a\n```\nls"]),
}


@pytest.mark.parametrize(("text", "steps"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(text, steps):
    [read] = loaded(text)
    assert list(read.steps) == steps
    told = " ".join(
        [read.name, read.description or "", read.options.get("instructions", ""), *steps]
    )
    assert set(re.findall(r"[^\W\d]+", text)) - set(re.findall(r"\w+", told)) <= {"Steps"}


@pytest.mark.parametrize(
    "front",
    [
        "---\nname: triage\ndescription: Use when: an alert fires\nhint: [a] [b]\n---",
        "---\ntitle: 'triage'\ndescription: >-\n  Use when: an\n  alert fires\ntags:\n- x\n---",
        '+++\ntitle = "triage"\ndescription = "Use when: an alert fires"\n+++',
    ],
)
def test_front_matter(front):
    [read] = loaded(f"\ufeff{front}\n\nBe kind.\n\n1. a\n2. b".replace("\n", "\r\n"))
    assert (read.name, read.description) == ("triage", "Use when: an alert fires")
    assert (read.steps, read.options["instructions"]) == (("a", "b"), "Be kind.")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "no list of steps"),
        ("1. a\n2.\n", "step 2 is empty"),
        ("## Linux\n1. a\n## macOS\n1. b", "line 4 starts a second sequence.*after line 2"),
        ("## Steps\n### Linux\n1. a\n### macOS\n1. b", "line 5 starts a second sequence"),
        ("## Steps\n1. a\n## Steps\n1. b", 'line 4 starts a second sequence.*named "Steps"'),
        ("## Steps\n- a\n1. disk\n- b", "line 3 starts a second sequence"),
        ("---\nname: x\n---\n- a\n\nOn Sundays:\n- b", "line 7 starts a second sequence"),
        ("## Edit workflow\n1. a\n## Checks\n1. b\n2. c", "line 4 starts a second sequence"),
        (
            "## Diagnosis\n1. a\n" + "   more\n" * 20 + "## Mitigation\n1. b\n2. c",
            "line 24 starts a second sequence",
        ),
        ("## Steps\n1. a\n### Only if that failed\n2. b", "line 3 lies between.*each step"),
        ("## Steps\n1. a\n## Rollback\n2. b", "line 3 lies between"),
        ("## Steps\n1. a\n\nOnly if that failed:\n\n2. b", "line 4 lies between"),
        ("## Step 1\na\n## Waiting\nb\n## Step 2\nc", "line 3 lies between.*number it"),
        ("## Steps\nBuild it. Do not:\n- a", "no list of steps"),
        ("# T\nBuild it. Never:\n1. a", "no list of steps"),
        ("# T\nDo one of these:\n1. a\n2. b", "no list of steps"),
        ("# T\n## Best practices\n1. a\n2. b", "no list of steps"),
        ("# T\n" + "Text.\n\n" * 20 + "## Colours\n1. red\n2. blue", "no list of steps"),
        ("## Step 1\n```\nls\n## Step 2\nb", "line 2 opens a code block"),
        ("1. a\n\n2.b", 'line 3 looks like a step.*"1. "'),
        ("1. a\n\n**2.** b", "line 3 looks like a step"),
        ("1. a\n\nStep 2: b", "line 3 looks like a step"),
        ("1. a\n2.b\n3. c", "line 2 looks like a step"),
        ("1. a\n<details>\n2. b", "line 3 looks like a step"),
        ("# T\n1.a\n\n2. b", "line 2 looks like a step"),
        ("- a\n-b\n- c", 'line 2 looks like a step.*"- "'),
        ("1. a\n  1. disk\n2. b", "line 2 is indented, but too little"),
        ("* a\n*b", "line 2 looks like a step"),
        ("1. a\n```\nls\n2. b", "line 2 opens a code block that is not closed; end it with ```"),
        ("1. a\n   ```\n   ls\n```\n2. b", "line 2 opens a code block"),
        ("1. a\n~~~\nls\n    ~~~\n2. b", "line 2 opens a code block"),
        ("1. a\n```sh\nls\n2. b\n```sh\npwd\n```\n3. c", "line 2 opens a code block"),
        ("1. a".encode("utf-16"), "not UTF-8"),
        (b"- a\n" * 300_000, "more than 1,048,576 characters"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_markdown_that_is_refused(content, complaint):
    with pytest.raises(cowo.InvalidArgument, match=f"restart.md.*{complaint}"):
        loaded(content)


def test_a_toolbox_in_a_python_file_says_what_is_offered(monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    source = (
        "import cowo\na = also_a = cowo.procedure('a', ['x'])\nb = cowo.procedure('b', ['x'])\n"
    )
    assert [each.name for each in loaded(source, "all.py")] == ["a", "b"]
    assert [each.name for each in loaded(f"{source}box = cowo.Toolbox([b])", "some.py")] == ["b"]
    with pytest.raises(cowo.InvalidArgument, match="has no procedure"):
        loaded("x = 1", "none.py")
