"""A review's outcome, and the forms in which it is printed."""

import dataclasses
import json
import re
import textwrap
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Literal, get_args

from cowo._masking import masked
from cowo._planner.rendering import MARKDOWN, TEXT, Style
from cowo._text import first_few
from cowo._views.words import counted
from cowo.jobs._sources import Sources

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The worst first."""
ReviewFormat = Literal["text", "markdown", "json", "sarif"]

_SARIF_LEVELS = {"critical": "error", "high": "error", "medium": "warning", "low": "note"}
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Finding:
    """A fault at one line of one file."""

    file: str
    line: int
    severity: Severity
    title: str
    detail: str


@dataclass(frozen=True)
class Review:
    """What a review found, and what it did not look at."""

    sources: Sources
    findings: list[Finding]
    refuted: int = 0
    """How many further findings a second agent refuted."""
    unfinished: list[str] = dataclasses.field(default_factory=list)
    """The files whose review failed or was stopped."""

    def ranked(self) -> list[Finding]:
        """The findings, the worst first."""
        return sorted(self.findings, key=lambda f: (SEVERITIES.index(f.severity), f.file, f.line))

    def reaches(self, severity: Severity) -> bool:
        """Whether any finding is that severe, or worse."""
        return any(
            f.severity in SEVERITIES[: SEVERITIES.index(severity) + 1] for f in self.findings
        )

    def render(self, format: ReviewFormat = "text") -> str:
        """The report. A model's words stay plain text in it, and known secrets are masked."""
        findings = [
            dataclasses.replace(found, title=masked(found.title), detail=masked(found.detail))
            for found in self.ranked()
        ]
        if format in ("json", "sarif"):
            data = self._data(findings) if format == "json" else self._sarif(findings)
            return json.dumps(data, indent=2)
        style, show = (MARKDOWN, _as_markdown) if format == "markdown" else (TEXT, _as_text)
        return "\n\n".join([*map(show, findings), *self._summary(style)])

    def _summary(self, style: Style) -> Iterator[str]:
        files = counted(len(self.sources.files) - len(self.unfinished), "file")
        refuted = f" A second agent refuted {self.refuted:,} more." if self.refuted else ""
        yield f"{counted(len(self.findings), 'finding')} in {files} reviewed.{refuted}"
        groups = {f"Left out ({why})": names for why, names in self.sources.left_out.items()}
        groups |= {"NOT FINISHED": self.unfinished} if self.unfinished else {}
        if groups:
            listed = {label: ", ".join(first_few(it, _NAMES_SHOWN)) for label, it in groups.items()}
            yield style.bullets(f"{label}: {names}" for label, names in listed.items())

    def _data(self, findings: list[Finding]) -> dict[str, Any]:
        unfinished = set(self.unfinished)
        return {
            "findings": [dataclasses.asdict(finding) for finding in findings],
            "refuted": self.refuted,
            "reviewed": [file for file in self.sources.files if file not in unfinished],
            "unfinished": self.unfinished,
            "left_out": self.sources.left_out,
        }

    def _sarif(self, findings: list[Finding]) -> dict[str, Any]:
        rule = {"id": "review", "shortDescription": {"text": "A fault that two agents agree on"}}
        notes = [{"level": "note", "message": _message(text)} for text in self._summary(TEXT)]
        invocation = {"executionSuccessful": not self.unfinished}
        run = {
            "tool": {"driver": {"name": "cowo", "version": version("cowo"), "rules": [rule]}},
            "invocations": [{**invocation, "toolExecutionNotifications": notes}],
            "results": [_as_sarif(finding) for finding in findings],
        }
        schema = "https://json.schemastore.org/sarif-2.1.0.json"
        return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _as_text(finding: Finding) -> str:
    heading = TEXT.line(f"{finding.file}:{finding.line}: {finding.severity}: {finding.title}")
    lines = TEXT.text(finding.detail).split("\n")
    indented = (
        textwrap.fill(line, 100, initial_indent="    ", subsequent_indent="    ") for line in lines
    )
    return "\n".join([heading, *indented])


def _as_markdown(finding: Finding) -> str:
    heading = MARKDOWN.heading(f"{finding.severity.title()}: {finding.title}", 3)
    place = MARKDOWN.line(f"{finding.file}:{finding.line}")
    return f"{heading}\n\n{place}\n\n{MARKDOWN.text(finding.detail)}"


def _as_sarif(finding: Finding) -> dict[str, Any]:
    file = {"uri": urllib.parse.quote(finding.file), "uriBaseId": "%SRCROOT%"}
    place = {"artifactLocation": file, "region": {"startLine": finding.line}}
    return {
        "ruleId": "review",
        "level": _SARIF_LEVELS[finding.severity],
        "message": _message(f"{finding.title}\n\n{finding.detail}"),
        "locations": [{"physicalLocation": place}],
        "properties": {"severity": finding.severity},
    }


def _message(text: str) -> dict[str, str]:
    """In SARIF, square brackets make a link, and braces a placeholder."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", TEXT.text(text))
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}
