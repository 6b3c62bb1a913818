"""Detecting typing mistakes that are valid Markdown, but change what a procedure's steps are."""

import re
from collections.abc import Iterator

from markdown_it.tree import SyntaxTreeNode

from cowo._procedures.markdown.blocks import lines_of

Typo = tuple[int, str]
"""The zero-based index of a line, and the complaint about that line."""

_LIKE_A_NUMBER = re.compile(r"[*_]*(step\s*\d+[*_]*[.):]|\d+[*_]*\\?[.)])(?!\d)", re.IGNORECASE)
_LIKE_A_BULLET = re.compile(r"[-+•]\s*[^-\d\s]|\*(\s|[^*]+$)")
_SWALLOWED_STEP = re.compile(r"^[#*_ ]*(\d+[.)]|(step|phase) ?\d)|^ *[-*] ", re.IGNORECASE | re.M)


def open_fences(blocks: list[SyntaxTreeNode], lines: list[str]) -> Iterator[Typo]:
    """Report a code fence that was left open, and so has swallowed lines that look like steps."""
    fences = [fence for fence in _within(blocks, "fence") if _is_open(fence, lines)]
    if any(_SWALLOWED_STEP.search(fence.content) for fence in fences):
        fix = f"end it with {fences[0].markup}, and indent all its lines alike"
        yield lines_of(fences[0]).start, f"opens a code block that is not closed; {fix}"


def _is_open(fence: SyntaxTreeNode, lines: list[str]) -> bool:
    _, *rest = lines_of(fence)
    ends = rest and lines[rest[-1]].lstrip("> \t").startswith(fence.markup)
    return not ends or bool(re.search(rf"^\s*{fence.markup}", fence.content, re.MULTILINE))


def mistyped_steps(
    blocks: list[SyntaxTreeNode], lines: list[str], first_step: SyntaxTreeNode
) -> Iterator[Typo]:
    """Report lines that begin like a step, but are neither list items nor indented under one."""
    numbered = first_step.markup in ".)"
    like_a_step, marker = (_LIKE_A_NUMBER, "1. ") if numbered else (_LIKE_A_BULLET, "- ")
    under_a_step = _indent(lines[lines_of(first_step).start]) + len(marker)
    real = {lines_of(item).start for item in _within(blocks, "list_item")}
    for text in _within(blocks, "paragraph", "html_block"):
        for number in lines_of(text):
            line = lines[number]
            if number in real or _indent(line) >= under_a_step:
                continue
            if like_a_step.match(line.lstrip()):
                fix = f'begin it like "{marker}", with a plain space, or indent it under its step'
                yield number, f"looks like a step, but is not in the list; {fix}"


def half_indented(steps: SyntaxTreeNode, lines: list[str]) -> Iterator[Typo]:
    """Report items that are indented too little to be nested.

    An item indented by two spaces looks like part of the step above, but under "1. " Markdown makes
    it a new step.
    """
    first, *others = (lines_of(item).start for item in steps.children)
    for number in others:
        if _indent(lines[number]) > _indent(lines[first]) + 1:
            fix = "align it with the steps, or with the text of the one above"
            yield number, f"is indented, but too little to be part of a step; {fix}"


def _within(blocks: list[SyntaxTreeNode], *types: str) -> Iterator[SyntaxTreeNode]:
    return (node for block in blocks for node in block.walk() if node.type in types)


def _indent(line: str) -> int:
    spaced = line.expandtabs(4)
    return len(spaced) - len(spaced.lstrip(" "))
