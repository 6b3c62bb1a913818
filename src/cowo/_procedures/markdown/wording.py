"""Judging from the words above a Markdown list whether the list holds a procedure's steps.

The patterns are English, so text in other languages gives no evidence either way.
"""

import re

from cowo._procedures.markdown.blocks import Block


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_NAMES_STEPS = _pattern(
    r"\b(steps|step by step|procedure|instructions)\b|^how to\b"
    r"|\b(workflow|process|tasks?|actions|phases|execution|to do|to execute)$"
)
_NAMES_AN_ASIDE = _pattern(
    r"\b(examples?|samples?|roll ?back|undo|troubleshooting|notes?|tips|practices|principles"
    r"|rules|guidelines|constraints|guardrails|prerequisites|requirements|criteria|references?"
    r"|resources|contents|faq|pitfalls|mistakes|limitations|features|capabilities|options"
    r"|causes|next steps|before you|when to|error handling|see also|never|avoid|do not|don t"
    r"|not to)\b|^(inputs?|outputs?|parameters)\b"
)
_NAMES_A_SECTION = _pattern(r"purpose|scope|overview|introduction|steps|procedures?|instructions")
_FORBIDS = _pattern(r"\b(never|avoid|do not|don.t|must not)(?! skip)(\W+\w+){0,4}\W*$")
_OFFERS_A_CHOICE = _pattern(r"\b(one|any) of\b|\b(either|options|alternatives|approaches)\b")
_CONDITIONAL = _pattern(r"\b(if|unless|when|otherwise|optional|option|alternative|method|for)\b")


def says_steps(heading: Block) -> bool:
    return bool(heading.level) and heading.name == "steps"


def names_steps(heading: Block) -> bool:
    """Return True for a heading such as "Instructions" or "Review workflow"."""
    return bool(_NAMES_STEPS.search(heading.name))


def names_an_aside(heading: Block) -> bool:
    """Return True for the heading of side material, such as "Rollback" or "Best practices"."""
    return bool(_NAMES_AN_ASIDE.search(heading.name))


def names_a_section(heading: Block) -> bool:
    """Return True for a heading such as "1. Purpose", which is numbered but is not a step."""
    return not heading.is_called_a_step and bool(_NAMES_A_SECTION.fullmatch(heading.name))


def announces_steps(introduction: Block) -> bool:
    return bool(re.search(r"\b(steps|in (this )?order)\b", introduction.name))


def rules_out_steps(introduction: Block) -> bool:
    """Return True for an introduction such as "Never:" or "Choose one of these:"."""
    sentence = re.split(r"[.!?]\s", introduction.words)[-1]
    return bool(_FORBIDS.search(sentence) or _OFFERS_A_CHOICE.search(sentence))


def is_conditional(block: Block) -> bool:
    return bool(_CONDITIONAL.search(block.words))


def ends_in_a_colon(text: str) -> bool:
    return text.rstrip().rstrip("*_").endswith(":")


def is_a_label(block: Block) -> bool:
    """Return True for a heading, or for a paragraph of up to three words that is not a sentence."""
    is_short = 0 < len(block.words.split()) <= 3 and block.words[-1] not in ".!?`"
    return bool(block.level) or is_short


def introduces(block: Block) -> bool:
    return is_a_label(block) or ends_in_a_colon(block.words)
