"""The demo's findings, and the scripted reviewer that stands in for a model."""

import json
import re
import shlex
from typing import Literal, get_args

from pydantic import BaseModel

from cowo.testing import Call, Fault, Request, shell

Severity = Literal["high", "medium", "low"]

FILE_PREFIX = "File: "
_SMELLS: list[tuple[str, Severity, str]] = [
    (r"(^|[^._a-zA-Z])(eval|exec)\(", "high", "runs text as code"),
    (r"except *:", "high", "catches everything, Ctrl-C included"),
    (r"TODO|FIXME", "medium", "unfinished work"),
    (r"type: ignore|noqa|ts-ignore", "low", "silences a checker"),
    (r"^ {24}[^ ]", "low", "deeply nested"),
    (r"^.{101}", "low", "a very long line"),
]
_END = "lines read: "


class DemoFinding(BaseModel):
    file: str
    line: int
    severity: Severity
    problem: str


class DemoReview(BaseModel):
    summary: str
    findings: list[DemoFinding]


def stand_in(request: Request) -> Call | DemoReview | Fault:
    """Search the file with grep, in the agent's real sandbox, and report what it finds."""
    lines = request.prompt.split("\n")
    if not lines[-1].startswith(FILE_PREFIX):
        reviews = [DemoReview.model_validate_json(line) for line in lines if line.startswith("{")]
        return _merge(reviews)

    file = json.loads(lines[-1].removeprefix(FILE_PREFIX))
    if not request.tool_outputs:
        return shell(_search(shlex.quote(f"./{file}")))
    output = request.tool_outputs[-1]
    if not (length := re.search(rf"^{_END}(\d+)", output, re.MULTILINE)):
        return Fault(400, f"the sandboxed command failed, see `cowo doctor`: {output}")
    findings = []
    for smell, line in re.findall(r"^(\d+) (\d+)$", output, re.MULTILINE):
        _, severity, problem = _SMELLS[int(smell)]
        findings.append(DemoFinding(file=file, line=int(line), severity=severity, problem=problem))
    return DemoReview(summary=f"{length[1]} lines", findings=findings[:3])


def _search(path: str) -> str:
    searches = [
        f"grep -anE -m2 {shlex.quote(pattern)} {path} | cut -d: -f1 | sed 's/^/{number} /'"
        for number, (pattern, _, _) in enumerate(_SMELLS)
    ]
    return "; ".join([*searches, f"echo \"{_END}$(grep -ac '' {path})\""])


def _merge(reviews: list[DemoReview]) -> DemoReview:
    findings = [finding for review in reviews for finding in review.findings]
    findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    lines = sum(int(review.summary.split()[0]) for review in reviews)
    summary = f"{len(findings)} findings in {len(reviews)} files ({lines:,} lines)."
    return DemoReview(summary=summary, findings=findings)
