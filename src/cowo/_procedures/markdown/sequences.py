"""Finding the sequences in a Markdown file: the lists and runs of headings that could be steps."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from cowo._errors import InvalidArgument
from cowo._procedures.markdown import wording
from cowo._procedures.markdown.blocks import BOLD, CODE, LISTS, Block, lines_of

LAYOUT = 'put the steps under a heading named "Steps", and all else under other headings'


@dataclass(frozen=True, eq=False)
class Sequence:
    parts: list[Block]
    """One heading for each step, or the pieces of one list that other blocks interrupt."""
    end: int
    """The index of the first block after the last step."""

    @property
    def first(self) -> Block:
        return self.parts[0]

    def __len__(self) -> int:
        return sum(1 if part.level else len(part.node.children) for part in self.parts)

    def bounds(self, blocks: list[Block]) -> list[int]:
        """Return the line at which each step begins, followed by the line after the last step."""
        starts = [self.first.lines.start]
        for part, following in itertools.zip_longest(self.parts, self.parts[1:]):
            if not part.level:
                starts += [lines_of(item).start for item in part.node.children[1:]]
            if following:
                starts.append(_beginning(following, blocks[part.index + 1 : following.index]))
        return [*starts, blocks[self.end - 1].lines.stop]


def sequences_in(blocks: list[Block], lines: list[str]) -> list[Sequence]:
    """Return the outermost sequences only, since a list inside a step is part of that step."""
    found = [Sequence(parts, _end_of_headings(parts, blocks)) for parts in _headings(blocks)]
    found += [Sequence(parts, _end_of_list(parts, blocks, lines)) for parts in _lists(blocks)]
    outermost: list[Sequence] = []
    for sequence in sorted(found, key=lambda sequence: sequence.first.index):
        if not outermost or not _is_part_of(outermost[-1], sequence):
            outermost.append(sequence)
    return outermost


def unclear(block: Block, problem: str, fix: str = LAYOUT) -> InvalidArgument:
    """Make the error for an ambiguous layout, with the block's line number and a way to fix it."""
    return InvalidArgument(f"line {block.lines.start + 1} {problem}; {fix}")


def _is_part_of(earlier: Sequence, later: Sequence) -> bool:
    """Return True if `later` lies inside `earlier`, or only adds remarks to it.

    Bullets that follow a numbered list under the same heading count as remarks.
    """
    kinds = earlier.first.type, later.first.type
    is_remark = kinds == LISTS and earlier.first.under == later.first.under
    return is_remark or later.end <= earlier.end


def _headings(blocks: list[Block]) -> Iterator[list[Block]]:
    """Yield the runs of headings that could be steps.

    A run is either headings of one level with rising numbers, or the unnumbered subheadings of a
    section called "Steps" or "Procedure".
    """
    numbered: list[list[Block]] = []
    latest: dict[int, list[Block]] = {}
    inside: dict[Block, list[Block]] = defaultdict(list)
    for block in blocks:
        if number := block.number:
            run = latest.get(block.level)
            # A bold "2." under a later heading does not continue an earlier bold "1.".
            goes_on = run and (block.level < BOLD or run[-1].under == block.under)
            if run and goes_on and number > (run[-1].number or ()):
                run.append(block)
            elif min(number) <= 1 or block.is_called_a_step:
                numbered.append([block])
                latest[block.level] = numbered[-1]
        if block.under and (block.type in LISTS or block.type == "heading"):
            inside[block.under[-1]].append(block)

    for run in numbered:
        stands_alone = len(run) == 1 and run[0].level == BOLD
        if not stands_alone and not any(map(wording.names_a_section, run)):
            yield run
    for heading, members in inside.items():
        if heading.name in ("steps", "procedure") and len(members) > 1:
            plain = list(
                itertools.takewhile(lambda block: not wording.names_an_aside(block), members)
            )
            # Subheadings with numbered lists of their own could be alternatives, not steps.
            has_steps = any(
                block.type == "ordered_list" for member in plain for block in inside.get(member, ())
            )
            if plain and all(block.level and not block.number for block in plain) and not has_steps:
                yield plain


def _lists(blocks: list[Block]) -> list[list[Block]]:
    """Return the file's lists, each as the pieces that other blocks have split it into."""
    found: list[list[Block]] = []
    latest: dict[str, list[Block]] = {}
    for block in blocks:
        if block.type in LISTS:
            parts = latest.get(block.type)
            if parts and _continues(parts[-1], block, blocks):
                parts.append(block)
            else:
                found.append([block])
                latest[block.type] = found[-1]
    return found


def _continues(earlier: Block, later: Block, blocks: list[Block]) -> bool:
    """Return True if the list `later` is a continuation of the list `earlier`."""
    between = blocks[earlier.index + 1 : later.index]
    if later.type == "bullet_list":
        interrupted = any(block.type in ("heading", "ordered_list") for block in between)
        return not interrupted and not wording.introduces(blocks[later.index - 1])
    if int(later.node.attrs.get("start", 1)) > 1 or not between:
        return True
    # Some writers number every step 1.
    return earlier.node.children[-1].info == "1" and all(block.type in CODE for block in between)


def _beginning(part: Block, gap: list[Block]) -> int:
    """Return the line at which the step `part` begins, given the blocks in the `gap` before it.

    Those blocks belong to the previous step, unless they introduce this one.
    """
    above = [
        block for block in gap if block.type == "heading" and block.level <= (part.level or BOLD)
    ]
    if not above and not part.level and gap and wording.introduces(gap[-1]):
        above = gap[-1:]
    for block in above:
        if block.level == part.level > 0:
            raise unclear(block, "lies between two steps", "number it, or make it a subheading")
        if wording.is_conditional(block) or wording.names_an_aside(block):
            problem = "lies between two steps, and may apply to one or to all that follow"
            raise unclear(block, problem, "write it into each step that it is for")
    return (above[0] if above else part).lines.start


def _end_of_headings(parts: list[Block], blocks: list[Block]) -> int:
    """Return the index of the first block after the last heading's section."""
    first = parts[0]
    last = parts[-1]
    # If earlier steps have bold labels inside them, so may the last.
    has_labels = any(
        block.level == BOLD and not block.number for block in blocks[first.index : last.index]
    )
    level = min(last.level, BOLD - 1) if has_labels else last.level
    later = (blocks[index] for index in range(last.index + 1, len(blocks)))
    return next((block.index for block in later if 0 < block.level <= level), len(blocks))


def _end_of_list(parts: list[Block], blocks: list[Block], lines: list[str]) -> int:
    """Return the index of the first block after the list's last step.

    Writers often leave the last step's code, its bullets, or the text after its colon unindented,
    so such blocks count as part of that step.
    """
    last = parts[-1]
    text = "\n".join(lines[last.lines.start : last.lines.stop])
    announced = wording.ends_in_a_colon(text)
    end = last.index + 1
    own = (*CODE, "bullet_list") if last.type == "ordered_list" else CODE
    while end < len(blocks) and blocks[end].type != "heading":
        if blocks[end].type not in own and not announced:
            break
        announced = wording.ends_in_a_colon(blocks[end].words)
        end += 1
    return end
