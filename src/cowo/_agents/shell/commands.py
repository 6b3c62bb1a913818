"""Run a command line in a sandbox, with no model, and decide whether it passed."""

import contextlib
import dataclasses
import re
import shlex
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from cowo._admission.limiter import Limiter
from cowo._agents.shell.excerpts import as_plain_text, excerpt
from cowo._agents.shell.junit import SuiteReport, read_report
from cowo._backend import Sandbox, ThreadSpec
from cowo._concurrency.cores import CORES
from cowo._concurrency.sync_calls import in_thread, tidy_up
from cowo._errors import CommandFailed
from cowo._folders import remove
from cowo._reuse import program
from cowo._runtime.base import BaseRuntime
from cowo._text import first_few

JUNIT = "{junit}"
"""The placeholder in a command line for the path at which to write a JUnit report."""

_NO_NETWORK = re.compile(
    r"listen EPERM|EAI_AGAIN|\[Errno 1\] Operation not permitted|Network is unreachable"
    r"|Temporary failure in name resolution|Could not resolve host|socket: operation not permitted"
)
# This matches the lines in which pytest, unittest, Go, TAP and Cargo name a failed test.
_FAILED_TEST = re.compile(
    r"^(?:FAILED (?!\()|(?:--- )?FAIL: |not ok \d+ (?:- )?)(.+?)(?: - .*| \([\d.]+s\))?$"
    r"|^test (\S+) \.\.\. FAILED$",
    re.MULTILINE,
)
_TESTS_NAMED = 30
# Running more commands than there are cores would slow each down, and risk its timeout.
_running = Limiter(CORES)


@dataclass(frozen=True)
class Outcome:
    """The result of running a command once."""

    exit_code: int | None
    """The exit code, or None if the command timed out."""
    output: str
    complaint: str | None = None
    """The reason why the command counts as failed, or None if it passed."""
    failed_tests: list[str] = field(default_factory=list)
    """The names of the tests that made the command fail, as far as they are known."""
    report: SuiteReport | None = None
    evidence: str = ""
    """The full text that describes the failure. `complaint` holds only an excerpt of it."""

    def require_success(self) -> str:
        """Return the output, or raise `CommandFailed`."""
        if self.complaint is None:
            return self.output
        error = CommandFailed(self.complaint)
        error.exit_code = self.exit_code
        error.output = self.output
        raise error


@dataclass(frozen=True, slots=True)
class CommandLine:
    line: str
    sandbox: Sandbox | None
    network: bool
    timeout: float

    @property
    def reports_tests(self) -> bool:
        return JUNIT in self.line

    async def run(
        self, like: ThreadSpec, runtime: BaseRuntime, base: SuiteReport | None
    ) -> Outcome:
        """Run the command in the folder, and with the environment, that `like` specifies.

        If the command writes a JUnit report, only tests that have got worse since `base` count.
        `base` is the report from before the agent's work. Pass None when making that earlier
        report, and then no failed test counts.
        """
        # Users set this variable on a machine that cannot sandbox commands, such as a container.
        unsandboxed = runtime.env.get("COWO_SANDBOX") == "full-access"
        sandbox: Sandbox = self.sandbox or ("full-access" if unsandboxed else "workspace-write")
        spec = dataclasses.replace(
            like, sandbox=sandbox, sandbox_given=bool(self.sandbox), network=self.network
        )
        async with _running, self._report_path() as path:
            script = f"exec 2>&1\n{self.line.replace(JUNIT, shlex.quote(str(path)))}"
            program.report_command(self.line, spec.cwd)
            result = await runtime.engine().call_cancellable(
                lambda backend: backend.run_command(spec, script, timeout=self.timeout)
            )
            report = await in_thread(read_report, path, spec.cwd) if path else None
        output = as_plain_text(result.stdout + result.stderr)

        fault, failed_tests = self._fault(result.exit_code, report, base)
        if fault is None:
            return Outcome(result.exit_code, output, report=report)
        if sandbox != "full-access" and not self.network and _NO_NETWORK.search(output):
            fault += " (it has no network, not even loopback, without network=True)"
        # Prefer the report's messages, as the output also covers tests that already failed before.
        details = "\n\n".join(f"{name}\n{said}" for name, said in failed_tests.items()) or output
        complaint = f"`{self.line}` {fault}.\n{excerpt(details)}".strip()
        names = list(failed_tests) or ["".join(found) for found in _FAILED_TEST.findall(output)]
        return Outcome(result.exit_code, output, complaint, names, report, details)

    def _fault(
        self, exit_code: int | None, report: SuiteReport | None, base: SuiteReport | None
    ) -> tuple[str | None, dict[str, str]]:
        """Return why the command failed (None if it passed), and each broken test's message."""
        if exit_code is None:
            return f"was stopped after {self.timeout:g} s", {}
        exited = f"exited with {exit_code}"
        if not self.reports_tests:
            return exited if exit_code else None, {}
        if report is None:
            return f"{exited}, and wrote no JUnit report to {JUNIT}", {}
        if regressions := report.regressions_since(base or report):
            names = ", ".join(first_few(list(regressions), _TESTS_NAMED))
            return f"finds these tests broken: {names}", regressions
        if not report.has_run_a_test:
            return f"{exited}, and ran no test", {}
        # An error code that no failed test explains comes from another part of the line.
        return exited if exit_code and not report.failed else None, {}

    @contextlib.asynccontextmanager
    async def _report_path(self) -> AsyncIterator[Path | None]:
        """Yield a temporary path that the sandbox can write to, or None if there is no report."""
        if not self.reports_tests:
            yield None
            return
        folder = Path(await in_thread(tempfile.mkdtemp, None, "cowo-junit-"))
        try:
            yield folder / "junit.xml"
        finally:
            await tidy_up(remove, folder)
