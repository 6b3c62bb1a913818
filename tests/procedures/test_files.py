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


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "no list of steps"),
        ("1. a\n2.\n", "step 2 is empty"),
        ("## Deploy\n1. a\n## Rollback\n1. b", "line 1 is a heading"),
        ("## Steps\n- a\n### Rollback\n1. b", "line 3 is a heading"),
        ("## Steps\n### 1. Build\nDo not:\n- a", "line 2 is a heading"),
        ("# T\n## Step 1\nBuild.\n## Never\n- a", "line 2 is a heading"),
        ("## Steps\n1. a\n### Only if that failed\n2. b", "line 3 is a heading"),
        ("## Steps\n1. a\n## Only if that failed\n2. b", "line 4 has numbers that go on"),
        ("## Steps\n1. a\n\nOnly if that failed:\n\n2. b", "line 4 lies between.*indent"),
        ("## Steps\nBuild it. Do not:\n- a", "line 2 comes before the list"),
        ("# T\nBuild it. Never:\n1. a", "line 2 comes before the list"),
        ("## Steps\n1. a\n## Steps\n1. b", "line 3 is a second heading"),
        ("## Steps\n- a\n1. disk\n- b", "line 3 starts a second list"),
        ("1. a\n2. b\n\nRollback:\n1. c", 'line 5 starts a second list.*named "Steps"'),
        ("1. a\n\nNever:\n- c", "line 4 starts a second list"),
        ("- a\n\nRollback:\n- c", "line 3 lies between"),
        ("1. a\n2. Run:\n\n> make", "line 4 follows a colon.*indent"),
        ("1. a\n2. **Run:**\n\n`make`", "line 4 follows a colon"),
        ("1. a\n\n2.b", 'line 3 looks like a step.*"1. "'),
        ("1. a\n\n**2.** b", "line 3 looks like a step"),
        ("1. a\n\nStep 2: b", "line 3 looks like a step"),
        ("1. a\n2.b\n3. c", "line 2 looks like a step"),
        ("1. a\n2.\xa0b\n3. c", "line 2 looks like a step"),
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
