"""Which of a file's sequences is its steps. A runbook also lists what to undo and to avoid."""

import enum

from cowo._errors import InvalidArgument
from cowo._procedures.markdown import wording
from cowo._procedures.markdown.blocks import Block
from cowo._procedures.markdown.sequences import LAYOUT, Sequence, unclear


class _Evidence(enum.IntEnum):
    SHORT_AND_UNNAMED = -1  # Never the steps, but it can put another list in doubt.
    NONE = 0
    STEPS_OF_AN_ASIDE = 1  # Under "Rollback steps".
    BULLETS_UNDER_NO_HEADING = 2
    UNNAMED = 3
    NAMED_LIKE_STEPS = 4
    NAMED_STEPS = 5


# Below this share of the file, an unnamed list is likelier a detail of a reference page.
_LEAST_SHARE = 0.2


def choose(sequences: list[Sequence], blocks: list[Block], title: Block | None) -> Sequence:
    """The one with the best evidence. Two with the same are two readings."""
    is_bare = all(b is title or b.type != "heading" for b in blocks)
    evidence = {each: _evidence(each, blocks, title, is_bare) for each in sequences}
    if (best := max(evidence.values(), default=_Evidence.NONE)) <= _Evidence.NONE:
        raise InvalidArgument(f"there is no list of steps; {LAYOUT}")
    match _claimants(evidence, best):
        case [only]:
            return only
        case [summary, full] if _summarises(summary, full):
            return full
        case rivals:
            first, second, *_ = (each.first for each in rivals)
            problem = f"starts a second sequence of steps, after line {first.lines.start + 1}"
            raise unclear(second, problem)


def _claimants(evidence: dict[Sequence, _Evidence], best: _Evidence) -> list[Sequence]:
    """A list that is not under "Steps" is in doubt, if unnamed lists have more items than it."""
    leading = [each for each in evidence if evidence[each] == best]
    if best == _Evidence.NAMED_STEPS or len(leading) > 1 or leading[0].first.level:
        return leading
    rivals = [
        each
        for each, found in evidence.items()
        if found in (_Evidence.SHORT_AND_UNNAMED, _Evidence.UNNAMED)
        and each not in leading
        and each.first.type != "bullet_list"
    ]
    if sum(map(len, rivals)) <= len(leading[0]):
        return leading
    return sorted([*leading, *rivals], key=lambda each: each.first.index)


def _summarises(summary: Sequence, full: Sequence) -> bool:
    return not summary.first.level and bool(full.first.level) and len(summary) == len(full)


def _evidence(
    sequence: Sequence, blocks: list[Block], title: Block | None, is_bare: bool
) -> _Evidence:
    first = sequence.first
    labels = [heading for heading in first.under if heading is not title]
    is_named = bool(first.level) and first.is_called_a_step
    if not first.level and first.index and wording.introduces(before := blocks[first.index - 1]):
        if before is not title and wording.rules_out_steps(before):
            return _Evidence.NONE
        if not before.level and wording.is_a_label(before):
            labels.append(before)
        is_named = not before.level and wording.announces_steps(before)

    is_named = is_named or any(map(wording.names_steps, labels))
    is_bulleted = first.type == "bullet_list"
    if any(map(wording.names_an_aside, labels)):
        return _Evidence.STEPS_OF_AN_ASIDE if is_named and not is_bulleted else _Evidence.NONE
    if any(label.name == "steps" for label in labels[-1 if is_bulleted else 0 :]):
        return _Evidence.NAMED_STEPS
    if is_bulleted:
        if labels and wording.names_steps(labels[-1]):
            return _Evidence.UNNAMED  # Bullets under "Instructions" are often rules.
        return _Evidence.BULLETS_UNDER_NO_HEADING if is_bare else _Evidence.NONE
    if is_named:
        return _Evidence.NAMED_LIKE_STEPS
    share = (blocks[sequence.end - 1].lines.stop - first.lines.start) / blocks[-1].lines.stop
    return _Evidence.SHORT_AND_UNNAMED if labels and share < _LEAST_SHARE else _Evidence.UNNAMED
