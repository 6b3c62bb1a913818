"""Rendering a result's Markdown for the terminal and for the HTML report.

A model may have written the text, so HTML, links and images are not parsed and stay as plain text.
"""

import io
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from rich.console import Console
from rich.markdown import Markdown

from cowo._views import words

_parser = MarkdownIt("commonmark", {"html": False})
_parser.enable("table").disable(["link", "image", "autolink", "reference"])


def as_text(markdown: str, width: int) -> str:
    document = Markdown("", code_theme="ansi_dark")
    document.parsed = _parser.parse(words.block(markdown))
    for token in document.parsed:
        if token.tag == "h1":  # Rich would centre a top-level heading and draw a box around it.
            token.tag = "h2"
    page = io.StringIO()
    Console(file=page, width=width, color_system=None, force_jupyter=False).print(document)
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines()).strip("\n")


def as_elements(markdown: str) -> list[Any]:
    """Return the document as nested lists. Each is an HTML tag and then its children."""
    return _children(SyntaxTreeNode(_parser.parse(markdown)))


def _children(parent: SyntaxTreeNode) -> list[Any]:
    children: list[Any] = []
    for node in parent.children:
        match node.type:
            case "text":
                children.append(words.block(node.content))
            case "softbreak":
                children.append(" ")
            case "fence" | "code_block":
                children.append(["pre", words.block(node.content)])
            case "code_inline":
                children.append(["code", words.block(node.content)])
            case _ if node.type == "inline" or node.hidden:
                children += _children(node)
            case _:
                children.append([node.tag, *_children(node)])
    return children
