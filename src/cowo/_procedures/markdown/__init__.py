"""Parsing a Markdown file into a procedure: a name, a list of steps, and instructions.

A file in which the steps could be read in two ways is refused.
"""

import itertools
import re
import textwrap
from typing import Any

from cowo._errors import InvalidArgument
from cowo._procedures.markdown import typos, wording
from cowo._procedures.markdown.blocks import Block, blocks_of
from cowo._procedures.markdown.choice import choose
from cowo._procedures.markdown.sequences import Sequence, sequences_in
from cowo._procedures.procedures import Procedure, procedure

_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+) *\n(?=\s*(#|[\w-]+ *[:=])).*?\n\1 *$", re.S | re.M)
# Front matter is read with a regex, because a YAML parser would refuse the unquoted colons and
# brackets that real files have.
_SETTING = re.compile(r"^(name|title|description) *[:=] *(?:[|>][-+]?)?(.*(?:\n[ \t].*)*)", re.M)
_MARKER = re.compile(r" *(#{1,6} |(\d+[.)]|[-*+](?=\s|$))\s*(\[[ xX]\] )?)")
# Text copied from a web page can have a no-break space after a list or heading marker, where
# Markdown needs a plain space.
_NO_BREAK_SPACE = re.compile(r"^( *(?:\d+[.)]|[-*+]|#+))\xa0", re.M)


def from_markdown(text: str, fallback_name: str) -> Procedure[Any]:
    """Parse a procedure. Its name comes from the front matter, the title or `fallback_name`.

    Text that is not a step, the title or the description is sent to the model as instructions.
    """
    settings, text = _split_front_matter(_NO_BREAK_SPACE.sub(r"\1 ", text))
    lines = text.split("\n")
    blocks = blocks_of(text)
    title = next(
        (block for block in blocks if block.level == 1 and _could_be_the_title(block)), None
    )
    steps = choose(sequences_in(blocks, lines), blocks, title)
    _refuse_typos(steps, blocks, lines)
    bounds = steps.bounds(blocks)

    after_title = blocks[title.index + 1 : title.index + 2] if title else []
    intro = [block for block in after_title if block.type == "paragraph" and not block.level]
    if "description" in settings:
        intro = []
    own = [
        block for block in blocks if block is title or block in intro or wording.says_steps(block)
    ]
    used = {*range(bounds[0], bounds[-1]), *(number for block in own for number in block.lines)}
    rest = "\n".join(line for number, line in enumerate(lines) if number not in used).strip()
    return procedure(
        settings.get("name") or settings.get("title") or (title and title.words) or fallback_name,
        [_step(lines[start:end]) for start, end in itertools.pairwise(bounds)],
        description=intro[0].words if intro else settings.get("description"),
        instructions=rest or None,
    )


def _split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Return the front matter's settings and the rest of the text.

    Blank lines replace the front matter, so that errors give the right line numbers.
    """
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text
    values = {name: " ".join(value.split()) for name, value in _SETTING.findall(found[0])}
    settings = {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for name, value in values.items()}
    body = "\n" * found[0].count("\n") + text[found.end() :]
    return {name: value for name, value in settings.items() if value.strip()}, body


def _could_be_the_title(heading: Block) -> bool:
    return not wording.says_steps(heading) and not heading.number


def _refuse_typos(steps: Sequence, blocks: list[Block], lines: list[str]) -> None:
    """Raise for the first typing mistake that would change what the steps are."""
    start = steps.first.index
    if steps.first.level:
        found = list(typos.open_fences([block.node for block in blocks[start : steps.end]], lines))
    else:
        # A mistyped first or last step lies just outside the list.
        after = itertools.takewhile(lambda block: block.type != "heading", blocks[steps.end :])
        near = [block.node for block in (*blocks[max(start - 1, 0) : steps.end], *after)]
        found = [
            *typos.open_fences(near, lines),
            *typos.mistyped_steps(near, lines, steps.first.node.children[0]),
            *typos.half_indented(steps.first.node, lines),
        ]
    if found:
        number, complaint = min(found)
        raise InvalidArgument(f"line {number + 1} {complaint}")


def _step(lines: list[str]) -> str:
    """Return a step's text without its list or heading marker."""
    marker = _MARKER.match(lines[0])
    return lines[0][marker.end() if marker else 0 :] + "\n" + textwrap.dedent("\n".join(lines[1:]))
