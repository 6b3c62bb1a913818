"""A procedure written in Markdown. A layout with two readings is refused."""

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
# Not a YAML parser, which would refuse the unquoted colons and brackets that real files have.
_SETTING = re.compile(r"^(name|title|description) *[:=] *(?:[|>][-+]?)?(.*(?:\n[ \t].*)*)", re.M)
_MARKER = re.compile(r" *(#{1,6} |(\d+[.)]|[-*+](?=\s|$))\s*(\[[ xX]\] )?)")
# Text that is copied from a web page can have one where Markdown needs a plain space.
_NO_BREAK_SPACE = re.compile(r"^( *(?:\d+[.)]|[-*+]|#+))\xa0", re.M)


def from_markdown(text: str, fallback_name: str) -> Procedure[Any]:
    """The title names it. Whatever is not a step reaches the model as instructions."""
    settings, text = _split_front_matter(_NO_BREAK_SPACE.sub(r"\1 ", text))
    lines, blocks = text.split("\n"), blocks_of(text)
    title = next((b for b in blocks if b.level == 1 and _could_be_the_title(b)), None)
    steps = choose(sequences_in(blocks, lines), blocks, title)
    _refuse_typos(steps, blocks, lines)
    bounds = steps.bounds(blocks)

    after_title = blocks[title.index + 1 : title.index + 2] if title else []
    intro = [b for b in after_title if b.type == "paragraph" and not b.level]
    if "description" in settings:
        intro = []
    own = [b for b in blocks if b is title or b in intro or wording.says_steps(b)]
    used = {*range(bounds[0], bounds[-1]), *(number for block in own for number in block.lines)}
    rest = "\n".join(line for number, line in enumerate(lines) if number not in used).strip()
    return procedure(
        settings.get("name") or settings.get("title") or (title and title.words) or fallback_name,
        [_step(lines[start:end]) for start, end in itertools.pairwise(bounds)],
        description=intro[0].words if intro else settings.get("description"),
        instructions=rest or None,
    )


def _split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """Blank lines take its place, so that errors give the right line."""
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text
    values = {name: " ".join(value.split()) for name, value in _SETTING.findall(found[0])}
    settings = {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for name, value in values.items()}
    body = "\n" * found[0].count("\n") + text[found.end() :]
    return {name: value for name, value in settings.items() if value.strip()}, body


def _could_be_the_title(heading: Block) -> bool:
    return not wording.says_steps(heading) and not heading.number


def _refuse_typos(steps: Sequence, blocks: list[Block], lines: list[str]) -> None:
    start = steps.first.index
    if steps.first.level:
        found = list(typos.open_fences([b.node for b in blocks[start : steps.end]], lines))
    else:
        # A mistyped first or last step lies just outside the list.
        after = itertools.takewhile(lambda b: b.type != "heading", blocks[steps.end :])
        near = [b.node for b in (*blocks[max(start - 1, 0) : steps.end], *after)]
        found = [
            *typos.open_fences(near, lines),
            *typos.mistyped_steps(near, lines, steps.first.node.children[0]),
            *typos.half_indented(steps.first.node, lines),
        ]
    if found:
        number, complaint = min(found)
        raise InvalidArgument(f"line {number + 1} {complaint}")


def _step(lines: list[str]) -> str:
    marker = _MARKER.match(lines[0])
    return lines[0][marker.end() if marker else 0 :] + "\n" + textwrap.dedent("\n".join(lines[1:]))
