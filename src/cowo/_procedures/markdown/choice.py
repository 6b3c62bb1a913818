"""Choosing which sequence in a Markdown file holds the procedure's steps.

A sequence is a list or a run of headings. A runbook often has several, since it also lists what to
undo and what to avoid. Such side sections are called asides here. A sequence is "named" if the
words above it suggest that it holds steps.
"""

import enum

from cowo._errors import InvalidArgument
from cowo._procedures.markdown import wording
from cowo._procedures.markdown.blocks import Block
from cowo._procedures.markdown.sequences import LAYOUT, Sequence, unclear


class _Strength(enum.IntEnum):
    """The strength of the signs that a sequence holds the steps. A higher value wins."""

    SHORT_AND_UNNAMED = -1  # This is never chosen, but can put another list in doubt.
    NONE = 0
    STEPS_OF_AN_ASIDE = 1  # An example is a list under "Rollback steps".
    BULLETS_UNDER_NO_HEADING = 2
    UNNAMED = 3
    NAMED_LIKE_STEPS = 4
    NAMED_STEPS = 5


# An unnamed list that fills less than this share of the file's lines is probably a detail of a
# reference page, and not a procedure.
_LEAST_SHARE = 0.2


def choose(sequences: list[Sequence], blocks: list[Block], title: Block | None) -> Sequence:
    """Return the sequence with the best evidence. Raise if there is none, or no clear winner."""
    has_no_sections = all(block is title or block.type != "heading" for block in blocks)
    evidence = {
        sequence: _evidence(sequence, blocks, title, has_no_sections) for sequence in sequences
    }
    if (best := max(evidence.values(), default=_Strength.NONE)) <= _Strength.NONE:
        raise InvalidArgument(f"there is no list of steps; {LAYOUT}")
    match _candidates(evidence, best):
        case [only]:
            return only
        case [summary, full] if _summarises(summary, full):
            return full
        case rivals:
            first, second, *_ = (sequence.first for sequence in rivals)
            problem = f"starts a second sequence of steps, after line {first.lines.start + 1}"
            raise unclear(second, problem)


def _candidates(evidence: dict[Sequence, _Strength], best: _Strength) -> list[Sequence]:
    """Return the sequences that could be the steps.

    These are the ones with the best evidence. A winning list that is not under a "Steps" heading is
    joined by the unnamed numbered lists, if those have more items in total.
    """
    leading = [sequence for sequence in evidence if evidence[sequence] == best]
    if best == _Strength.NAMED_STEPS or len(leading) > 1 or leading[0].first.level:
        return leading
    rivals = [
        sequence
        for sequence, found in evidence.items()
        if found in (_Strength.SHORT_AND_UNNAMED, _Strength.UNNAMED)
        and sequence not in leading
        and sequence.first.type != "bullet_list"
    ]
    if sum(map(len, rivals)) <= len(leading[0]):
        return leading
    return sorted([*leading, *rivals], key=lambda sequence: sequence.first.index)


def _summarises(summary: Sequence, full: Sequence) -> bool:
    """Return True if `summary` is a list with one item for each heading of `full`."""
    return not summary.first.level and bool(full.first.level) and len(summary) == len(full)


def _evidence(
    sequence: Sequence, blocks: list[Block], title: Block | None, has_no_sections: bool
) -> _Strength:
    first = sequence.first
    labels = [heading for heading in first.under if heading is not title]
    is_named = bool(first.level) and first.is_called_a_step
    if not first.level and first.index and wording.introduces(before := blocks[first.index - 1]):
        if before is not title and wording.rules_out_steps(before):
            return _Strength.NONE
        if not before.level and wording.is_a_label(before):
            labels.append(before)
        is_named = not before.level and wording.announces_steps(before)

    is_named = is_named or any(map(wording.names_steps, labels))
    is_bulleted = first.type == "bullet_list"
    if any(map(wording.names_an_aside, labels)):
        return _Strength.STEPS_OF_AN_ASIDE if is_named and not is_bulleted else _Strength.NONE
    if any(label.name == "steps" for label in labels[-1 if is_bulleted else 0 :]):
        return _Strength.NAMED_STEPS
    if is_bulleted:
        if labels and wording.names_steps(labels[-1]):
            return _Strength.UNNAMED  # Bullets under "Instructions" are often rules.
        return _Strength.BULLETS_UNDER_NO_HEADING if has_no_sections else _Strength.NONE
    if is_named:
        return _Strength.NAMED_LIKE_STEPS
    share = (blocks[sequence.end - 1].lines.stop - first.lines.start) / blocks[-1].lines.stop
    return _Strength.SHORT_AND_UNNAMED if labels and share < _LEAST_SHARE else _Strength.UNNAMED
