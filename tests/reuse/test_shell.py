import dataclasses
import shlex

import pytest

from cowo._backend import CommandOutput
from cowo._reuse.commands import RecordedCommand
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


@pytest.mark.parametrize(
    ("script", "writes"),
    [
        ("sleep 1; cat a > 'b c' && echo x >> -d", {"b c", "-d"}),
        ("mkdir -p d && cp -r a b d; rm -f e/*.o", {"d", "e"}),
        ("grep '>' a # > b", set()),
        ("sed -i 's/a|b/\\//g' f g; tr a b < h > i", {"f", "g", "i"}),
        ("cat > f <<'END'\n$(rm a)\nEND\ncat f", {"f"}),
        *[(it, None) for it in ("sed -i 's/a/b/w c' f", "sed -i 's/a/b/e' f", "cat <<A\n$(b)\nA")],
        *[(it, None) for it in ("cp -t d a", "cat a > $b", "cd d; touch a", "make > log", "cat >")],
    ],
)
def test_all_that_a_command_can_write(script, writes):
    reach = reach_of(script, "/p")
    assert reach.is_opaque == (writes is None)
    assert reach.is_opaque or reach.targets == {f"/p/{path}" for path in writes}


@pytest.mark.parametrize("script", ["rg x # in a", "rg x \\\n | head", "wc --files0-from=a"])
def test_commands_that_may_read_any_file(script):
    assert reach_of(script, "/p").searches


@pytest.mark.parametrize(
    "script",
    [
        *("rg -uu x", "rg -Fu x", "rg --unrestricted x", "rg -g '*' x", "rg --glob='**/*' x"),
        *("ls -lR", "ls --recursive", "grep -r x .", "git grep --no-index x", "git ls-files -o"),
        *("git ls-files --others", "git status --ignored", "git grep --no-exclude-standard x"),
        "diff -ur old new",
    ],
)
def test_commands_that_enter_ignored_folders(script):
    assert reach_of(script, "/p").sees_ignored


@pytest.mark.parametrize("script", ["rg --files -g '*.py'", "git grep -in x", "git log --oneline"])
def test_commands_that_stay_out_of_ignored_folders(script):
    assert not reach_of(script, "/p").sees_ignored


def test_what_a_command_can_see():
    assert not reach_of("rg -n 'a*' 'b/[id].ts'", "/p").sees(["/p/b/c"])
    reach = reach_of("cat 'a b' src/*.py ../c", "/p")
    assert all(reach.sees([path]) for path in ["/p/a b", "/p/src/x.py", "/c"])
    assert not reach.sees(["/p/a"])
    assert "/p/sub/out" in reach_of('cd sub && python -c \'open("out","w")\'', "/p").paths


def test_the_script_inside_codexs_shell():
    assert script_of("/bin/bash -c 'cat \"a b\"'") == 'cat "a b"'
    for script in ('it\'s "$a" \\ `b`\n# c', "ls"):
        assert script_of(shlex.join(["sh", "-lc", script])) == script
    assert script_of(r'sh -c "echo \"\$a\\\" \n"') == r'echo "$a\" \n'
    assert script_of("python -c pass") == "python -c pass"


def test_a_cached_command_is_sound_only_with_fields_of_the_right_types():
    command = RecordedCommand.of("cat a", "/p", 0, "text", 0.1, "/p")
    assert command.is_sound()
    assert not dataclasses.replace(command, script=["cat", "a"]).is_sound()


def test_the_order_of_one_files_lines_counts_in_a_search():
    command = RecordedCommand.of("grep step plan.py", "/p", 0, "step(a)\nstep(b)\n", 0, "/p")
    assert command.gave(CommandOutput(0, "step(a)\nstep(b)\n", ""), "/p")
    assert not command.gave(CommandOutput(0, "step(b)\nstep(a)\n", ""), "/p")
