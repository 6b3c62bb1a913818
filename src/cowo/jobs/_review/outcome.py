"""A review's outcome, and the forms in which it is printed."""

import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cowo._masking import masked
from cowo._planner.rendering import MARKDOWN, TEXT, Style
from cowo._text import first_few, printable
from cowo._views.words import counted
from cowo.jobs._review import github, prose, sarif
from cowo.jobs._review.findings import SEVERITIES, Finding, Severity, fingerprint, neighbours
from cowo.jobs._review.sources import Sources

ReviewFormat = Literal["text", "markdown", "json", "sarif", "github"]

_NAMES_SHOWN = 5
# GitHub Actions runs a line such as `::error` as a command, however far it is indented. `render`
# inserts a space to disarm these.
_WORKFLOW_COMMAND = re.compile(
    r"(^[^\S\n]*:(?=:{0}\b)|##(?=\[{0}\b))".format(
        r"(error|warning|notice|debug|(end)?group|echo|(add|remove|save|set|stop)-\w+)"
    ),
    re.MULTILINE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Review:
    """The findings of a review, and the files that it did not cover."""

    sources: Sources
    findings: list[Finding]
    refuted: int = 0
    """The number of further findings that a second agent refuted."""
    unfinished: list[str] = dataclasses.field(default_factory=list)
    """The files whose review failed or was stopped."""
    preexisting: int = 0
    """The number of further findings that were dropped because they predate the change."""

    def ranked(self) -> list[Finding]:
        """Return the findings, the worst first. Findings that are in the baseline come last."""
        return sorted(
            self.findings,
            key=lambda found: (
                found.in_baseline,
                SEVERITIES.index(found.severity),
                found.file,
                found.line,
            ),
        )

    def reaches(self, severity: Severity) -> bool:
        """Return True if a finding outside the baseline is at least as severe as `severity`."""
        return any(found.reaches(severity) for found in self.findings if not found.in_baseline)

    def render(self, format: ReviewFormat = "text") -> str:
        """Return the report. A model's words stay plain text, and known secrets are masked."""
        findings = self._safe_findings()
        if format in ("text", "markdown"):
            style, show = (
                (TEXT, prose.as_text) if format == "text" else (MARKDOWN, prose.as_markdown)
            )
            report = "\n\n".join([*map(show, findings), *self._summary(style)])
            return _WORKFLOW_COMMAND.sub(r"\g<0> ", report)
        if format == "github":
            data = github.review(self.sources, findings, self._summary(MARKDOWN))
        elif format == "sarif":
            data = sarif.log(self.sources, findings, self._summary(TEXT), not self.unfinished)
        else:
            data = self._repr_json_()
        return json.dumps(data, indent=2)

    def _repr_markdown_(self) -> str:
        """Return the report with its summary first, so that unfinished files are noticed."""
        return "\n\n".join(
            [*self._summary(MARKDOWN), *map(prose.as_markdown, self._safe_findings())]
        )

    def _repr_json_(self) -> dict[str, Any]:
        return {
            "findings": list(map(self._finding_data, self._safe_findings())),
            "refuted": self.refuted,
            "preexisting": self.preexisting,
            "reviewed": self._reviewed(),
            "unfinished": self.unfinished,
            "left_out": self.sources.left_out,
        }

    def _finding_data(self, finding: Finding) -> dict[str, Any]:
        place = self.sources.lines(finding.file) or [], finding.line, finding.end_line
        return dataclasses.asdict(finding) | {
            "reproduced": bool(finding.reproduction),
            "fingerprint": fingerprint(*place),
            "neighbours": neighbours(*place),
        }

    def _reviewed(self) -> list[str]:
        return sorted({*self.sources.files, *self.sources.deleted} - set(self.unfinished))

    def _safe_findings(self) -> list[Finding]:
        return [
            dataclasses.replace(
                found,
                title=masked(found.title),
                detail=masked(found.detail),
                reproduction=found.reproduction and masked(found.reproduction),
                suggestion=_applicable_suggestion(found),
            )
            for found in self.ranked()
        ]

    def _summary(self, style: Style) -> Iterator[str]:
        found = counted(len(self.findings), "finding")
        sentences = [f"{found} in {counted(len(self._reviewed()), 'file')} reviewed."]
        counts = {
            "{:,} reproduced.": sum(bool(finding.reproduction) for finding in self.findings),
            "{:,} in the baseline.": sum(finding.in_baseline for finding in self.findings),
            "A second agent refuted {:,} more.": self.refuted,
            "{:,} more did not come from this change.": self.preexisting,
        }
        sentences += [sentence.format(count) for sentence, count in counts.items() if count]
        yield " ".join(sentences)
        groups = {"NOT FINISHED": self.unfinished} if self.unfinished else {}
        groups |= {f"Left out ({why})": names for why, names in self.sources.left_out.items()}
        if groups:
            yield style.bullets(
                f"{label}: {', '.join(first_few(names, _NAMES_SHOWN))}"
                for label, names in groups.items()
            )


def _applicable_suggestion(finding: Finding) -> str | None:
    """Return the suggestion, or None if it is unsafe to print or would break a notebook's JSON."""
    if finding.suggestion is None or finding.file.endswith(".ipynb"):
        return None
    code = finding.suggestion.replace("\r\n", "\n").removesuffix("\n")
    return code if printable(code) == code else None
