"""A review as SARIF 2.1.0, with every property that GitHub's code scanning requires."""

import re
import urllib.parse
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from cowo._planner.rendering import TEXT
from cowo.jobs._review import prose
from cowo.jobs._review.findings import Finding, fingerprint
from cowo.jobs._review.sources import Sources

_LEVELS = {"critical": "error", "high": "error", "medium": "warning", "low": "note"}
_RULE = {
    "id": "review",
    "shortDescription": {"text": "A fault that two agents agree on"},
    "fullDescription": {"text": "One agent reported this fault, and another failed to refute it."},
    "help": {"text": "The message says when the fault shows, and how to mend it."},
}


def log(
    sources: Sources, findings: list[Finding], summary: Iterable[str], is_finished: bool
) -> dict[str, Any]:
    notes = [{"level": "note", "message": _message(text)} for text in summary]
    results = {}
    seen: Counter[tuple[str, str]] = Counter()
    for finding in sorted(findings, key=lambda finding: finding.line):
        lines = sources.lines(finding.file) or []
        # GitHub identifies an alert by its file and fingerprint, so findings on identical code in
        # one file are numbered.
        code = fingerprint(lines, finding.line, finding.end_line)
        seen[finding.file, code] += 1
        results[id(finding)] = _result(finding, lines, f"{code}:{seen[finding.file, code]}")
    run = {
        "tool": {"driver": {"name": "cowo", "version": version("cowo"), "rules": [_RULE]}},
        "invocations": [{"executionSuccessful": is_finished, "toolExecutionNotifications": notes}],
        "columnKind": "unicodeCodePoints",
        "results": [results[id(finding)] for finding in findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _result(finding: Finding, lines: list[str], identity: str) -> dict[str, Any]:
    file = {"uri": urllib.parse.quote(finding.file), "uriBaseId": "%SRCROOT%"}
    last_line = "".join(lines[finding.end_line - 1 : finding.end_line])
    region = {"startLine": finding.line, "startColumn": 1}
    region |= {"endLine": finding.end_line, "endColumn": len(last_line) + 1}
    return {
        "ruleId": "review",
        "level": _LEVELS[finding.severity],
        "message": _message(f"{finding.title}{prose.remarks(finding)}\n\n{finding.detail}"),
        "locations": [{"physicalLocation": {"artifactLocation": file, "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": identity},
        "properties": {"severity": finding.severity, "reproduced": bool(finding.reproduction)},
    }


def _message(text: str) -> dict[str, str]:
    """Return a SARIF message, escaping square brackets (links) and braces (placeholders)."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", TEXT.text(text))
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}
