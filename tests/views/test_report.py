"""The jobs that people open a report for, done in a real browser."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import cowo
from cowo import dag, each, gate, runs, step, task
from tests.views.common import HOSTILE, command, record_fixes

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def in_chromium(test):
    needs_it = pytest.mark.skipif(not CHROMIUM, reason="no Chromium; .ci/run installs it")
    return pytest.mark.extended(needs_it(test))


@contextlib.contextmanager
def opened(run_id):
    """The page must load nothing, raise nothing and run none of the recorded text."""
    url = runs.report(run_id).absolute().as_uri()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
        requests, trouble = set(), []
        page.on("request", lambda request: requests.add(request.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(url)
        yield page
        assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None
        assert (requests, trouble) == ({url}, [])
        browser.close()


def focused(page):
    return page.evaluate("document.activeElement.textContent")


@in_chromium
def test_a_users_jobs(model, checkout):
    record_fixes(model)
    with opened("r") as page:
        # The outcome is on the first screen.
        for part, text in [("#result", "Two of three"), ("#failures", "the tests fail")]:
            expect(page.locator(part)).to_contain_text(text)
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        expect(page.locator("#figures")).to_contain_text(re.compile(r"Cost\$0\.\d+.*2 failed"))

        # The dearest task is not the one with the most tokens.
        expect(page.locator("#tasks tr").first).to_contain_text("summary")
        page.get_by_role("button", name="Tokens").click()
        expect(page.locator("#tasks tr").first).to_contain_text("fix ")
        expect(page.locator("#timeline-key")).to_contain_text("waiting for a slot")

        # What an agent did, and its diff.
        page.locator("#changes").get_by_role("link", name="fix tricky").click()
        panel = page.locator("#details")
        expect(panel.locator(".entry h3")).to_contain_text(
            [
                *("Prompt to scripted", "Reasoning", "Message", "Command, exit code 3", "Answer"),
                *("Check failed", "Repair to scripted", "Command, exit code 0", "Answer"),
                *("Check passed", "Changes"),
            ]
        )
        expect(panel.locator("details[open]")).to_contain_text("characters left out]")
        expect(panel.locator(".added")).to_have_text("+fixed")
        assert panel.locator(".changes code").inner_text() in checkout("branch")

        # A task has an address, and the browser's buttons work.
        address = page.url
        panel.get_by_role("link", name="fixes").click()
        expect(panel.locator("h2")).to_have_text("fixes")
        page.go_back()
        expect(panel.locator("h2")).to_have_text("fix tricky")
        page.go_back()
        expect(panel).to_be_hidden()
        page.goto(address)
        page.reload()
        expect(panel.locator("h2")).to_have_text("fix tricky")

        # The focus goes into the panel, and comes back.
        page.keyboard.press("Escape")
        page.locator("#tasks").get_by_role("link", name="summary").press("Enter")
        assert focused(page) == "summary"
        page.keyboard.press("Escape")
        assert re.fullmatch(r"#\d+ summary", focused(page))

        page.set_viewport_size({"width": 360, "height": 700})
        overflowing = "[html, ...cells].filter((it) => it.scrollWidth > it.clientWidth).length"
        named = "const html = document.documentElement, cells = document.querySelectorAll('td')"
        assert page.evaluate(f"() => {{ {named}; return {overflowing} }}") == 0
        page.locator("#failures a").first.click()
        expect(panel).to_contain_text("CheckFailed")
        assert panel.evaluate("(it) => it.scrollWidth") <= 360


@in_chromium
def test_a_failed_run_of_thousands_with_hostile_text(model):
    async def check(n):
        return 1 / (n - 2700)

    items = task(f"asked {HOSTILE}", label=HOSTILE) >> step(lambda ups: list(range(3000)))
    fan = items >> each(lambda n: step(lambda ups: check(n), label=f"check {n}"))
    with pytest.raises(cowo.WorkFailed):
        dag(fan, gate(f"Ship {HOSTILE}?", label=HOSTILE, timeout=0.01)).run(run_id="r")

    with opened("r") as page:
        expect(page.locator("#error")).to_contain_text("'check 2700': ZeroDivisionError")
        expect(page.locator("#error")).to_be_in_viewport()
        expect(page.locator("#outcome")).to_contain_text("Ship </script><img src=x")
        expect(page.locator("#graph")).to_contain_text("3,000 steps, of which 1,000 are drawn")
        expect(page.locator("#timeline-key")).to_contain_text("shorter tasks left out")

        page.click('#graph [data-task="1"]')
        expect(page.locator("#details")).to_contain_text(re.compile(r"asked </script.*\\x1b\[2J"))
        for view in ("#graph", "#timeline"):
            page.locator(f'{view} [data-task="2705"]').first.dispatch_event("click")
            expect(page.locator("#details")).to_contain_text("1 / (n - 2700)")
            page.keyboard.press("Escape")

        page.locator("#more").press("Enter")
        assert page.locator("#tasks tr").count() == 212 and focused(page).startswith("#13 ")
        page.select_option("#state", "failed")
        page.fill("#search", "check")
        page.click("#tasks tr")
        expect(page.locator("#details h2")).to_have_text("check 2700")


def test_it_takes_an_empty_run_and_spares_other_files(capsys):
    Path("flow.py").write_text("pass")
    assert command(capsys, "run", "flow.py", "--run-id", "r")[0] == 0
    assert command(capsys, "report", "last")[:2] == (0, "Wrote r.html\n")
    assert "<svg" in Path("r.html").read_text()
    for output, complaint in (("flow.py", "left alone"), ("no/r.html", "cannot write")):
        code, _, errors = command(capsys, "report", "r", "-o", output)
        assert code == 1 and complaint in errors
    assert Path("flow.py").read_text() == "pass"
