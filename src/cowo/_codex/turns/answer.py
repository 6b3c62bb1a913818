"""Choosing which of the model's messages make up a turn's answer.

A turn is a prompt and all the work up to its answer. The answer is the turn's partial answers
(messages whose phase is "partial_answer") followed by its final message. Every other message is a
remark, which is only shown as progress.
"""

import itertools
from collections.abc import Callable, Sequence

from cowo._backend import Json
from cowo._codex.protocol import items


class AnswerBuilder:
    def __init__(self, earlier: Sequence[Json], remark: Callable[[str], None]) -> None:
        """Start with the partial answers in `earlier`, the history of a turn that is being resumed.

        `remark` is called with the text of each message that is not part of the answer.
        """
        self._remark = remark
        this_turn = itertools.takewhile(lambda item: item.get("role") != "user", reversed(earlier))
        self._parts = [items.text_of(item) for item in this_turn if _is_part(item)][::-1]
        """The partial answers so far. Later messages never cancel them."""
        self._last = ""
        """The message that ends the answer, if the turn ends now."""
        self._candidates: list[Json] = []
        """The current response's messages, which are not yet classed as answer or remark."""

    @property
    def text(self) -> str:
        # A retried request may repeat a partial answer, and so may the final message.
        parts = [part for part in dict.fromkeys(self._parts) if not _repeats(self._last, part)]
        return "\n\n".join([*parts, self._last]) if self._last else ""

    def add(self, message: Json) -> None:
        if message.get("delivery") == "async" or message.get("phase") == "commentary":
            self._remark(message["text"])
        else:
            self._candidates.append(message)

    def restore_text(self, raw: Json) -> None:
        """Restore a message's full text from the provider's raw item.

        Codex cuts a message at `<oai-mem-citation>`, even where no citation follows.
        """
        for message in self._candidates:
            if message["id"] == raw.get("id") and not message.get("memoryCitation"):
                message["text"] = items.text_of(raw)

    def choose(self) -> None:
        """Pick the final message from a response that called no tool.

        The last message that is marked as final wins. If none is marked, the last message does.
        """
        if said := [message for message in self._candidates if message["text"].strip()]:
            last = ([m for m in said if m.get("phase") == "final_answer"] or said)[-1]
            if not _is_part(last):
                self._candidates.remove(last)
            self.withdraw()
            self._last = last["text"]

    def withdraw(self) -> None:
        """Treat no message so far as the final one, because the turn goes on."""
        self.withdraw_last()
        self.drop_candidates()

    def withdraw_last(self) -> None:
        if self._last and self._last not in self._parts:
            self._remark(self._last)
        self._last = ""

    def drop_candidates(self) -> None:
        for message in self._candidates:
            if not _is_part(message):
                self._remark(message["text"])
            elif message["text"].strip():
                self._parts.append(message["text"])
        self._candidates.clear()


def _is_part(message: Json) -> bool:
    return message.get("phase") == "partial_answer"


def _repeats(text: str, part: str) -> bool:
    """Return True if `text` contains `part` as whole lines, so "12 more" does not repeat "1"."""
    return f"\n{part.strip()}\n" in f"\n{text.strip()}\n"
