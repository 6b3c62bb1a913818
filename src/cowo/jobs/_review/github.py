"""A review as the body of GitHub's request "Create a review for a pull request".

GitHub refuses the whole request if one comment is on a line that its diff does not show, or if one
text is too long. So any finding that may not be commented on goes into the review's own text.
"""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from cowo._errors import InvalidArgument
from cowo._planner.rendering import MARKDOWN, fenced
from cowo.jobs._review import prose
from cowo.jobs._review.diffs import FileDiff
from cowo.jobs._review.findings import Finding
from cowo.jobs._review.history import ReviewedBranch
from cowo.jobs._review.sources import Sources

_MOST_CHARS = 65_536
_ROOM_FOR_A_NOTE = 200
# GitHub does not show a file's diff if it passes either of these limits.
_MOST_DIFF_LINES = 20_000
_MOST_DIFF_CHARS = 500_000


def pull_request(sources: Sources) -> ReviewedBranch:
    """Return the branch under review, or raise if GitHub could not place comments on it."""
    if not (branch := sources._branch):
        raise InvalidArgument("--format github needs --since, with the pull request's base branch")
    is_pull_request = os.environ.get("GITHUB_REF", "").startswith("refs/pull/")
    if is_pull_request and os.environ.get("GITHUB_SHA") == branch.head:
        raise InvalidArgument(
            "--format github needs the pull request's own head, and this is GitHub's trial merge. "
            "Give actions/checkout `ref: ${{ github.event.pull_request.head.sha }}`"
        )
    return branch


def review(sources: Sources, findings: list[Finding], summary: Iterable[str]) -> dict[str, Any]:
    head = pull_request(sources).head
    comments = []
    listed = []
    elsewhere = []
    for finding in findings:
        diff = None if finding.in_baseline else sources._diffs.get(finding.file)
        comment = diff and _comment(finding, diff)
        if comment:
            comments.append(comment)
        if comment or finding.in_baseline:
            entry = f"{finding.severity.title()}: {finding.title}, at {finding.place}"
            listed.append(MARKDOWN.bullets([entry + prose.remarks(finding)]))
        else:
            elsewhere.append(prose.as_markdown(finding))
    heading = ["### Also found"] if elsewhere and listed else []
    body = _within_limit([*summary, *elsewhere, *heading, *listed])
    return {"commit_id": head, "event": "COMMENT", "body": body, "comments": comments}


def _comment(finding: Finding, diff: FileDiff) -> dict[str, Any] | None:
    """Return the finding as an inline comment, or None if GitHub would refuse it."""
    shown = _commentable(diff)
    lines = [line for line in range(finding.line, finding.end_line + 1) if line in shown]
    if not lines:
        return None
    side = "RIGHT" if diff.new else "LEFT"
    is_all_shown = len(lines) == finding.end_line - finding.line + 1
    comment: dict[str, Any] = {"path": finding.file, "line": lines[0], "side": side}
    if is_all_shown and lines[1:]:
        comment |= {"start_line": lines[0], "start_side": side, "line": lines[-1]}
    # A suggestion replaces exactly the lines that its comment is on.
    if is_all_shown and diff.new and finding.suggestion is not None:
        body = prose.as_markdown(dataclasses.replace(finding, suggestion=None))
        body += f"\n\n{fenced(finding.suggestion, 'suggestion')}"
    else:
        body = prose.as_markdown(finding)
    return {**comment, "body": body} if len(body) <= _MOST_CHARS else None


def _commentable(diff: FileDiff) -> set[int]:
    """Return the numbers of the lines on which GitHub is sure to accept a comment."""
    is_as_pushed = all(version.is_in_git and version.text.is_verbatim for version in diff.versions)
    rows = list(diff.rows())
    is_small = len(rows) <= _MOST_DIFF_LINES and sum(map(len, rows)) <= _MOST_DIFF_CHARS
    return diff.lines_on_github() if is_as_pushed and is_small else set()


def _within_limit(blocks: list[str]) -> str:
    """Join as many blocks as GitHub accepts.

    A block is dropped whole, since a cut could leave code outside its fence.
    """
    kept = []
    room = _MOST_CHARS - _ROOM_FOR_A_NOTE
    for block in blocks:
        if len(block) < room:
            kept.append(block)
            room -= len(block) + 2
    if dropped := len(blocks) - len(kept):
        kept.append(f"GitHub has no room for {dropped:,} more. `--format markdown` has them all.")
    return "\n\n".join(kept)
