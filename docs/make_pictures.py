"""Draws docs/images from one run on the scripted model: python docs/make_pictures.py

It needs Chromium.
"""

import fcntl
import html
import os
import pty
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

import pyte
from playwright.sync_api import sync_playwright

from cowo import Usage
from cowo.testing import Fault, Reply, scripted_model, shell

IMAGES = Path(__file__).with_name("images").absolute()
COLUMNS = 92
ROWS = 24
COMMAND = "run audit.py --budget 10usd --concurrency 6 --run-id monday"
FILES = [
    f"{folder}/{name}.py"
    for folder in ("api", "core")
    for name in ("auth", "billing", "config", "export", "jobs", "mailer", "models", "sync")
]
SCRIPT = """\
from cowo import dag, each, task

files = task("List the source files.", label="list files", schema=list[str])
reviews = files >> each(lambda file: task(f"Review {file}", label=f"review {file}"), label="review")
print(dag(reviews >> task("Rank the findings.", label="rank", join="succeeded")).run())
"""
RANKING = "1. core/billing.py rounds each line, so totals drift.\n2. api/auth.py logs the token."
COLOURS = {"green": "#5ad19a", "red": "#ff7b72", "cyan": "#62c8e8", "brightblack": "#79808c"}


def reply(request):
    file = request.prompt.split()[-1]
    chance = random.Random(f"{file} {len(request.tool_outputs)}")
    bill = Usage(input=chance.randrange(14_000, 30_000), output=chance.randrange(200, 900))
    if request.schema:
        return Reply(FILES, usage=bill, delay=1)
    if "Rank the findings" in request.prompt:
        return Reply(RANKING, usage=bill, delay=2)
    if file == "api/export.py":
        return Fault.context_too_long()
    if request.tool_outputs:
        return Reply(f"{file} has no serious fault.", usage=bill, delay=chance.uniform(1, 4))
    return Reply(calls=[shell(f"rg -n except {file}")], usage=bill, delay=chance.uniform(0.5, 2))


def live_view(env):
    """Run the script in a terminal, and return as HTML its screen when half the files are done."""
    screen = pyte.Screen(COLUMNS, ROWS)
    stream = pyte.ByteStream(screen)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    command = [sys.executable, "-m", "cowo", *COMMAND.split()]
    picture = None
    with subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        while not any("run monday" in line for line in screen.display):
            stream.feed(os.read(ours, 65536))
            if picture is None and any(" 8 done" in line for line in screen.display):
                picture = as_html(screen)
    return picture


def as_html(screen):
    def cell(character):
        style = (
            f"color:{COLOURS.get(character.fg, 'inherit')};font-weight:{400 + 300 * character.bold}"
        )
        return f'<span style="{style}">{html.escape(character.data)}</span>'

    used = [row for row, text in enumerate(screen.display) if text.strip()]
    lines = [
        "".join(cell(screen.buffer[row][column]) for column in range(COLUMNS))
        for row in range(used[0], used[-1] + 1)
    ]
    return (
        "<style>span { display: inline-block; width: 1ch }</style>"
        '<pre style="display:inline-block;margin:0;padding:18px 22px;border-radius:10px;'
        "background:#171b26;color:#e6e9ef;font:14px/1.45 'DejaVu Sans Mono',monospace\">"
        + "\n".join([f"$ cowo {COMMAND}", *lines])
    )


def draw():
    with scripted_model(reply, model="gpt-6.2-sol") as model, sync_playwright() as playwright:
        Path("audit.py").write_text(SCRIPT)
        for file in map(Path, FILES):
            file.parent.mkdir(exist_ok=True)
            file.write_text("try:\n    start()\nexcept OSError:\n    raise\n")
        env = {**os.environ, **model.env, "TERM": "xterm"}
        terminal = live_view(env)
        subprocess.run([sys.executable, "-m", "cowo", "report", "monday"], env=env, check=True)

        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        size = {"width": 1280, "height": 900}
        page = browser.new_page(offline=True, viewport=size, device_scale_factor=1.5)
        page.set_content(terminal)
        page.locator("pre").screenshot(path=IMAGES / "live.png", omit_background=True)
        page.goto(Path("monday.html").absolute().as_uri())
        page.locator("#tasks a", has_text="review").first.click()
        page.locator("#details summary").click()
        page.screenshot(path=IMAGES / "report.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        draw()
