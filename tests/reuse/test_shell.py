import pytest

from cowo._reuse.shell import reach_of, script_of


@pytest.mark.parametrize(
    "script",
    [
        "cat a",
        "sed -n '1,200p' a | nl",
        "rg -n 'a|b$' src 2>/dev/null | head -50",
        "git diff --stat && ls -la\nwc -l a",
        "find . -name '*.py'",
    ],
)
def test_commands_that_only_read(script):
    assert reach_of(script, "/p").only_reads


@pytest.mark.parametrize(
    "script",
    [
        *("cat a > b", "cat a >>b", "cat a &>b", "cat a | tee b", "cat a; rm a", "cat a\nrm a"),
        *("cat $(rm a)", "cat `rm a`", "echo \"'$(rm a)'\"", "cat <(rm a)", "cat a & rm a"),
        *("sed -i s/a/b/ a", "sed -n 'w b' a", "sed -ni 1p a", "sort -o b a", "sort -ro b a"),
        *("find . -delete", "find . -exec rm {} +", "rg --pre ./x a", "git diff --output=b"),
        *("git commit", "git -c alias.x=y log", "./cat a", "cat 'a", "cat a >/dev/null.txt", ""),
    ],
)
def test_commands_that_may_write(script):
    assert not reach_of(script, "/p").only_reads


def test_what_a_command_can_see():
    reach = reach_of("cat 'a b' src/*.py ../c", "/p")
    assert all(map(reach.sees, ["/p/a b", "/p/src/x.py", "/c"])) and not reach.sees("/p/a")
    assert "/p/sub/out" in reach_of('cd sub && python -c \'open("out","w")\'', "/p").paths


def test_the_script_inside_codexs_shell():
    assert script_of("/bin/bash -c 'cat \"a b\"'") == 'cat "a b"'
    assert script_of("python -c pass") == "python -c pass"
