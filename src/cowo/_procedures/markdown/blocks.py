"""A Markdown file as a flat list of blocks, each of which knows the headings above it."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

BOLD = 7
"""The heading level given to a bold line that acts as a heading. It ranks below all real ones."""
LISTS = "ordered_list", "bullet_list"
CODE = "fence", "code_block"

_BOLD_START = re.compile(r"(\*\*|__)(?P<words>[^\n]+?)\1:?(?P<rest>.*)", re.DOTALL)
_NUMBER = re.compile(
    r"\W*(?:(?P<word>step|phase|stage)\s*|(?=\d{1,2}[.):\ufe0f]|\d{1,2} [-\u2013\u2014]))"
    r"(?P<number>\d{1,3}(?:\.\d{1,3})*)(?P<letter>[a-z]\b)?\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Block:
    node: SyntaxTreeNode
    index: int
    under: tuple["Block", ...]
    """The headings that the block is under, the outermost first."""
    level: int
    """The heading level, or 0 if the block is not a heading."""
    words: str
    """The text of a heading or a paragraph, on one line."""

    @property
    def type(self) -> str:
        return self.node.type

    @property
    def lines(self) -> range:
        return lines_of(self.node)

    @property
    def number(self) -> tuple[int, ...] | None:
        """The number of a heading such as "Step 2b" or "3.1 Build", as a sortable tuple."""
        if not (self.level and (found := _NUMBER.match(self.words))):
            return None
        return *map(int, found["number"].split(".")), *map(ord, (found["letter"] or "").lower())

    @property
    def is_called_a_step(self) -> bool:
        """True if the text starts with "Step", "Phase" or "Stage" and a number."""
        return bool((found := _NUMBER.match(self.words)) and found["word"])

    @property
    def name(self) -> str:
        """The block's words in lower case, without its number, emphasis and punctuation."""
        found = _NUMBER.match(self.words)
        return " ".join(re.findall(r"[^\W_]+", self.words[found.end() if found else 0 :].lower()))


def blocks_of(text: str) -> list[Block]:
    blocks: list[Block] = []
    headings: list[Block] = []
    for index, node in enumerate(SyntaxTreeNode(MarkdownIt().parse(text)).children):
        level, words = _level_and_text(node)
        while level and headings and headings[-1].level >= level:
            headings.pop()
        blocks.append(Block(node, index, tuple(headings), level, " ".join(words.split())))
        if level:
            headings.append(blocks[-1])
        elif node.type in LISTS and headings and headings[-1].level == BOLD:
            headings.pop()  # A bold line often labels only one list, so its section ends here.
    return blocks


def lines_of(node: SyntaxTreeNode) -> range:
    assert node.map
    return range(*node.map)


def _level_and_text(node: SyntaxTreeNode) -> tuple[int, str]:
    if node.type not in ("heading", "paragraph"):
        return 0, ""
    text = node.children[0].content
    if node.type == "heading":
        return int(node.tag[1]), text
    bold = _BOLD_START.match(text)
    if bold and (_NUMBER.match(bold["words"]) or not (bold["rest"] or bold[1] in bold["words"])):
        return BOLD, text
    return 0, text
