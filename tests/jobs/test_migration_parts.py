"""The parts of a migration that need no agent."""

from pathlib import Path

import pytest

import cowo
from cowo import _git as git
from cowo._agents.shell.commands import Outcome
from cowo.jobs._migration.finding import places_printed
from cowo.jobs._migration.guards import loses_a_test
from cowo.jobs._migration.places import Place, check_places, in_groups, in_stages

FILES = {"src/a.py", "a b.py", "ä.py", "a.py"}


@pytest.mark.parametrize(
    ("output", "file"),
    [
        ("src/a.py\n", "src/a.py"),
        ("./a b.py\n", "a b.py"),
        ('"\\303\\244.py"\n', "ä.py"),
        ("src/a.py\\x00", "src/a.py"),
        ("src/a.py:3:1: F401 unused, see a.py\nFound 1 error.\n", "src/a.py"),
        ("F401 unused\n --> src/a.py:3:1\n  |\n3 | a.py\n", "src/a.py"),
        ("Would reformat: src/a.py\n", "src/a.py"),
        ("[warn] src/a.py\n", "src/a.py"),
        ("src/a.py(3,1): error TS2304\n", "src/a.py"),
        ("/state/worktree/app/src/a.py\n  3:1  error\n", "src/a.py"),
        ("app/src/a.py\n", "src/a.py"),
    ],
)
def test_the_output_of_usual_tools_is_understood(output, file):
    assert [place.files for place in places_printed(Outcome(1, output), FILES, "app/")] == [[file]]


@pytest.mark.parametrize(("code", "output"), [(1, ""), (123, ""), (0, "All checks passed!\n")])
def test_finding_nothing(code, output):
    assert places_printed(Outcome(code, output), FILES, "") == []


@pytest.mark.parametrize(
    ("code", "output"),
    [
        (1, "Traceback"),
        (2, ""),
        (None, "a.py"),
        (0, "found in a.py"),
        (0, "HEAD:a.py"),
        (0, '[{"filePath":"/state/worktree/src/a.py"}]'),
        (0, "a.py\n../b.py"),
        (0, "sh: 1: rg: not found"),
        (0, "grep: scr: No such file or directory"),
    ],
)
def test_a_finder_that_breaks_down_has_not_found_nothing(code, output):
    with pytest.raises(cowo.CommandFailed):
        places_printed(Outcome(code, output), FILES, "")


def test_only_small_files_of_one_type_share_an_agent():
    sizes = {f"{number:02}.py": 1000 for number in range(10)} | {"05.py": 90_000, "a.js": 10}
    places = [Place(files=[file]) for file in sizes] + [Place(files=["x.py", "y.py"])]
    groups = [[place.files[0] for place in group] for group in in_groups(places, sizes)]
    assert groups[0] == ["05.py"] and len(groups[1]) == 8
    assert groups[2:] == [["09.py"], ["a.js"], ["x.py"]]


def test_places_come_after_what_they_build_on(tmp_path):
    last, middle = (
        Place(files=["c"], task="C", after=["b"]),
        Place(files=["./b"], task="B", after=["a"]),
    )
    first = Place(files=["a"], task="A")
    assert in_stages([last, middle, first]) == [[first], [middle], [last]]
    assert check_places([last, middle, first], tmp_path) is None
    first.after = ["c"]
    assert "circle" in check_places([last, middle, first], tmp_path)
    assert "in no place" in check_places([last], tmp_path)
    assert "inside" in check_places([Place(files=["../a"])], tmp_path)


TEST = "def test_a():\n    assert f(1) == 2\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "is_lost"),
    [
        ("test_a.py", TEST, None, True),
        ("test_a.py", TEST, "", True),
        ("test_a.py", TEST, "def test_a():\n    assert True\n", True),
        ("test_a.py", TEST, "def test_a():\n    pass\n    # assert f(1) == 2\n", True),
        ("test_a.py", TEST, f"@pytest.mark.skip\n{TEST}", True),
        ("test_a.py", TEST, TEST.replace("f(", "g("), False),
        ("test_a.py", TEST, TEST.replace(":\n", ":\n    return\n"), True),
        ("test_a.py", TEST, f"pytest.importorskip('gone')\n{TEST}", True),
        ("conftest.py", None, "collect_ignore = ['test_a.py']\n", True),
        ("pytest.ini", "[pytest]\n", "[pytest]\naddopts = -k 'not test_a'\n", True),
        ("tests/test_a.py -> tests/a.py", TEST, TEST, True),
        ("tests/test_a.py -> tests/test_a.py.off", TEST, TEST, True),
        ("tests/test_a.py -> tests/test_b.py", TEST, TEST, False),
        ("test_a.py", None, TEST, False),
        ("a.spec.ts", "it('a', () => expect(1))", "xit('a', () => expect(1))", True),
        ("lib.rs", "fn f() {}\n#[test]\nfn t() {}", "fn f() {}", True),
        ("tests/case.json", "{}", None, True),
        ("a.py", "assert x\n", None, False),
    ],
)
def test_the_loss_of_a_test_is_seen(checkout, path, old, new, is_lost):
    names = path.split(" -> ")
    before, after = Path(names[0]), Path(names[-1])
    before.parent.mkdir(exist_ok=True)
    trees = []
    for file, text in ((before, old), (after, new)):
        before.unlink(missing_ok=True)
        if text is not None:
            file.write_text(text)
        checkout("add", "--all")
        trees.append(checkout("write-tree"))
    repo = git.Repository.containing(Path.cwd())
    [edit] = git.edits_between(repo.git, *trees)
    assert loses_a_test(repo, edit) == is_lost
