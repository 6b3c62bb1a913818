"""The schema of one answer to many numbered items."""

import json
from typing import Any

from cowo._schemas._decode import decode_answer
from cowo._schemas._keywords import closed_object
from cowo._schemas._limits import check_limits
from cowo._schemas._output import OutputSchema
from cowo._schemas._problems import Problem, mismatch


class BatchSchema(OutputSchema[list[str | None]]):
    """Every number is a required key, so a strict model can neither skip nor repeat an item."""

    def __init__(self, item: OutputSchema[Any] | None, size: int) -> None:
        self._item = item
        self._numbers = [str(number) for number in range(1, size + 1)]
        each: dict[str, Any] = dict(item.strict) if item else {"type": "string"}
        definitions = dict(each.pop("$defs", {}))
        # A wrapper around each of the answers would be paid for as output.
        self._unwrapped = (
            list(each.get("properties", ())) == ["value"] and "description" not in each
        )
        name = "_" * max(
            (len(taken) + 1 for taken in definitions if not taken.strip("_")), default=1
        )
        definitions[name] = each["properties"]["value"] if self._unwrapped else each
        answers = {number: {"$ref": f"#/$defs/{name}"} for number in self._numbers}
        self.strict = self.original = closed_object(answers) | {"$defs": definitions}

    def require_within_limits(self) -> None:
        check_limits(self.strict)

    def parse(self, text: str) -> list[str | None]:
        """Each item's answer as it would have been given alone, not yet validated, or None."""
        try:
            answers = decode_answer(text)
        except (ValueError, RecursionError):
            answers = {}
        # With other keys, or without the last, it may have counted from 0 or skipped an item.
        # Answers would then be their neighbours'.
        keys = answers.keys() if isinstance(answers, dict) else set()
        if keys - set(self._numbers) or self._numbers[-1] not in keys:
            raise mismatch([Problem((), "not a JSON object with the items' numbers as its keys")])
        return [self._alone(answers[n]) if n in answers else None for n in self._numbers]

    def _alone(self, answer: Any) -> str | None:
        if self._item is None:
            return answer if isinstance(answer, str) and answer.strip() else None
        return json.dumps({"value": answer} if self._unwrapped else answer, ensure_ascii=False)
