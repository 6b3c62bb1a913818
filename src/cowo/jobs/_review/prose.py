"""Formatting a review's finding for people to read, in a terminal or in Markdown."""

import textwrap

from cowo._planner.rendering import MARKDOWN, TEXT, fenced
from cowo.jobs._review.findings import Finding


def remarks(finding: Finding) -> str:
    """Return what follows a finding's title or place, such as " (reproduced)"."""
    notes = ["reproduced"] if finding.reproduction else []
    if finding.in_baseline:
        notes.append("in the baseline")
    return f" ({', '.join(notes)})" if notes else ""


def as_text(finding: Finding) -> str:
    heading = f"{finding.file}:{finding.line}: {finding.severity}: {finding.title}"
    lines = [textwrap.fill(line, 96) for line in TEXT.text(finding.detail).split("\n")]
    for label, code in _attachments(finding):
        lines += [label, textwrap.indent(TEXT.code(code), "    ")]
    return "\n".join(
        [TEXT.line(heading + remarks(finding)), textwrap.indent("\n".join(lines), "    ")]
    )


def as_markdown(finding: Finding) -> str:
    blocks = [
        MARKDOWN.heading(f"{finding.severity.title()}: {finding.title}", 3),
        MARKDOWN.line(finding.place + remarks(finding)),
        MARKDOWN.text(finding.detail),
    ]
    for label, code in _attachments(finding):
        blocks += [label, fenced(code)]
    return "\n\n".join(blocks)


def _attachments(finding: Finding) -> list[tuple[str, str]]:
    labelled = {"Reproduction:": finding.reproduction, "Suggested instead:": finding.suggestion}
    if finding.suggestion == "":
        labelled["Suggested instead:"] = "(nothing: delete these lines)"
    return [(label, code) for label, code in labelled.items() if code]
