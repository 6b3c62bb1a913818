"""The live view, on an emulated terminal of 80 by 24."""

import contextlib
import io
import os
import pty
import select
import termios
from pathlib import Path

import pyte
import pytest

from cowo import Usage, dag, events, step
from cowo._runs.board import Board
from cowo._views.displays import console
from cowo._views.frames import frame
from cowo._views.words import Spend
from cowo.testing import shell
from tests.support import Held, python
from tests.views.common import HOSTILE, script


class Terminal:
    def __init__(self):
        self.leader, self.follower = pty.openpty()
        termios.tcsetwinsize(self.follower, (24, 80))
        self.screen = pyte.Screen(80, 24)
        self._stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).strip()

    def wait_for(self, *texts):
        while not all(text in self.text for text in texts):
            self.read()

    def wait_for_frames(self, count):
        while count > 0:
            count -= self.read().count(b"at once")

    def read(self):
        assert select.select([self.leader], [], [], 60)[0], self.text
        self._stream.feed(data := os.read(self.leader, 65536))
        return data

    def python(self, source, model, *, pipe_stdout=False):
        attach = (
            "import os; piped = os.dup(1); "
            f"os.login_tty(os.open({os.ttyname(self.follower)!r}, os.O_RDWR)); "
            f"{'os.dup2(piped, 1)' if pipe_stdout else 'pass'}\n"
        )
        return python(attach + source, model, TERM="xterm", COLUMNS="", LINES="", PYTHONUTF8="1")


@pytest.fixture
def terminal():
    made = Terminal()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, made.leader)
        stack.callback(os.close, made.follower)
        yield made


def test_it_shows_the_work_and_makes_way_for_a_gate(model, terminal):
    os.mkfifo("pipe")
    held = Held()
    model.reply = lambda request: held(request) if request.tool_outputs else shell("cat pipe")
    script("""
        import cowo
        work = cowo.task("q", label="[red]read\\x1b[2J")
        end = work >> cowo.gate("Ship it?") >> cowo.task("more", label="ship", lean=True)
        print("result:", cowo.dag(end).run(concurrency=3))
    """)
    cli = "from cowo._cli import main; main(['run', 'flow.py', '--budget', '90000'])"
    with terminal.python(cli, model) as process:
        terminal.wait_for("0/3", "1 running", "2 pending", "1 of 3 at once", "of 90k tokens")
        terminal.wait_for("[red]read\\x1b[2J", "$ cat pipe")
        model.reply = held
        os.close(os.open("pipe", os.O_WRONLY))
        held.let_go(1)
        terminal.wait_for("Approve? [y/n]")
        assert terminal.text.splitlines()[::2] == ["Ship it?", "Approve? [y/n]"]
        os.write(terminal.leader, b"y\n")
        terminal.wait_for("Approve? [y/n] y", "2/3", "ship", "thinking")
        held.let_go()
        terminal.wait_for("succeeded after", "3 done", "result: re: more")
        assert process.wait() == 0 and "thinking" not in terminal.text


def test_a_plain_script_has_it_on_stderr_unless_it_is_turned_off(model, terminal):
    source = """
import cowo, os, sys
quick = cowo.dag(cowo.step(lambda ups: 1))
quick.run(run_id="unseen", live=False)
os.environ["COWO_LIVE"] = "off"
quick.run(run_id="unseen")
del os.environ["COWO_LIVE"]
cowo.dag(cowo.step(lambda ups: print("[/x]", sys.stdin.readline()), label="ask")).run(run_id="r")
"""
    with terminal.python(source, model, pipe_stdout=True) as process:
        terminal.wait_for("1 running", "ask")
        os.write(terminal.leader, b"typed\n")
        terminal.wait_for("run r succeeded")
        assert process.communicate()[0] == "[/x] typed\n\n"
    assert "run unseen" not in terminal.text


def test_without_a_terminal_a_plain_script_prints_nothing(capsys):
    dag(step(lambda ups: 1)).run()
    assert capsys.readouterr() == ("", "")


def test_ten_thousand_tasks_fit_80_by_24():
    board = Board("20300101-120000-abcdef")
    board.apply(events.RunStarted("r", False, at=1000))
    for limit, value in (("concurrency", 500), ("throttle", 250), ("tokens", 9e8), ("usd", 2000)):
        board.apply(events.LimitChanged("r", limit, value))
    states = ["done"] * 4499 + ["failed"] + ["running"] * 500 + ["skipped", "cancelled", "waiting"]
    for number in range(1, 10_001):
        about = "r", number, f"{HOSTILE} 漢字 {number}"
        board.apply(events.TaskAdded(*about, "agent", (), None))
        if number <= len(states):
            state = states[number - 1]
            began = 1000 if state == "done" else 1060
            board.apply(events.TaskChanged(*about, "running", False, None, at=began))
            board.apply(events.UsageReported(*about, "m", Usage(input=12_345)))
            error = ValueError(HOSTILE * 9) if state == "failed" else None
            board.apply(events.TaskChanged(*about, state, False, error, at=1060))

    page = console(io.StringIO())
    page.size = 80, 24
    drawn = frame(board, HOSTILE * 3, Spend(Usage(55_000_000), 123.456, 0, 123.456), 1060, 80, 24)
    lines = ["".join(part.text for part in line) for line in page.render_lines(drawn, pad=False)]
    text = "\n".join(lines)
    assert len(lines) < 24 and not {"\x1b", "\x9b", "\u202e"} & set(text)
    for expected in (
        *("4,502/10,000", "4,499 done", "1 failed", "4,997 pending", "rate limited to 250"),
        *("55M of 900M tokens", "$123.46 of", "about 10m58s left", "waiting for approval"),
        *("ValueError", "and 487 more"),
    ):
        assert expected in " ".join(text.split())


def test_nothing_that_a_script_or_its_children_write_is_lost(model, terminal):
    source = """
import logging, subprocess, sys, cowo
logging.basicConfig(format="%(message)s")
def noisy(ups):
    for write in (
        lambda: logging.error("logged"),
        lambda: subprocess.run(["echo", "from a child"]),
        lambda: print("in", end=" ", flush=True),
        lambda: print("pieces"),
    ):
        open("turn").close()
        write()
        open("written").close()
    open("turn").close()
cowo.dag(cowo.step(noisy)).run(run_id="r")
"""
    os.mkfifo("turn")
    os.mkfifo("written")
    with terminal.python(source, model) as process:
        for _ in range(4):
            terminal.wait_for("1 running")
            Path("turn").write_text("")
            Path("written").write_text("")
            terminal.wait_for_frames(2)
        Path("turn").write_text("")
        terminal.wait_for("run r succeeded")
        assert process.wait() == 0
    assert terminal.text.startswith("logged\nfrom a child\nin pieces\nrun r succeeded")


def test_a_killed_run_gives_the_terminal_back(model, terminal):
    source = "import cowo; cowo.dag(cowo.step(lambda ups: input())).run()"
    with terminal.python(
        f"import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN); {source}", model
    ) as process:
        terminal.wait_for("1 running")
        assert terminal.screen.margins
        process.kill()
        while terminal.text:
            terminal.read()
    assert terminal.screen.margins is None
