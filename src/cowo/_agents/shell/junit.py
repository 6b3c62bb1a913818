"""Read a test runner's JUnit report."""

import sys
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SuiteReport:
    """The tests of one run of a suite, by name. Skipped tests are in neither group."""

    passed: frozenset[str] = frozenset()
    failed: dict[str, str] = field(default_factory=dict)
    """The runner's message for each test that failed or could not be run."""
    has_run_a_test: bool = False
    """False if the report has only errors, as when the tests could not be imported."""

    def regressions_since(self, base: "SuiteReport") -> dict[str, str]:
        """Return a message for each newly failing test or, if there is none, each vanished test.

        Failures come first because one module that cannot be imported can make every test vanish,
        and its error is then the only useful message.
        """
        failing = {
            name: message for name, message in self.failed.items() if name not in base.failed
        }
        vanished = sorted(base.passed - self.passed - self.failed.keys())
        return failing or dict.fromkeys(
            vanished, "It passed before, and is now missing or skipped."
        )


def read_report(path: Path, cwd: str) -> SuiteReport | None:
    """Read a report, or a folder of reports. Return None if there is no readable report.

    `cwd` is the folder in which the tests ran. It differs between runs, so it is removed from the
    tests' names.
    """
    from junitparser import JUnitXml, JUnitXmlError

    files = [file for file in (path, *sorted(path.rglob("*.xml"))) if file.is_file()]
    try:
        suites = [suite for file in files for suite in JUnitXml.fromfile(str(file))]
    except (JUnitXmlError, SyntaxError, ValueError, OSError):
        return None
    passed: set[str] = set()
    failed: dict[str, str] = {}
    has_run_a_test = False
    for case in (case for suite in suites for case in suite):
        # Many runs of one suite are kept in memory, and can share their tests' names.
        name = sys.intern("::".join(filter(None, [case.classname, case.name])).replace(cwd, "."))
        if case.is_failure or case.is_error:
            failed[name] = "\n".join(result.text or result.message or "" for result in case.result)
        elif case.is_passed:
            passed.add(name)
        has_run_a_test |= case.is_passed or case.is_failure
    return SuiteReport(frozenset(passed - failed.keys()), failed, has_run_a_test) if files else None
