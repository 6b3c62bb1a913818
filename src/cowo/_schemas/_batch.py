"""The schema for a batch, in which the model answers many numbered items in one reply."""

import json
from typing import Any

from cowo._schemas._decode import decode_answer
from cowo._schemas._keywords import closed_object
from cowo._schemas._limits import check_limits
from cowo._schemas._output import OutputSchema
from cowo._schemas._problems import SchemaProblem, mismatch


class BatchSchema(OutputSchema[list[str | None]]):
    """A schema for an object that maps each item's number to that item's answer.

    Every number is a required key, so a model that obeys the schema cannot skip or repeat an item.
    """

    def __init__(self, item: OutputSchema[Any] | None, size: int) -> None:
        self._item = item
        self._numbers = [str(number) for number in range(1, size + 1)]
        item_schema: dict[str, Any] = dict(item.strict) if item else {"type": "string"}
        definitions = dict(item_schema.pop("$defs", {}))
        # Alone, an answer that is not an object is wrapped as {"value": ...}. A batch drops that
        # wrapper, which would cost output tokens for every item.
        self._unwrapped = (
            list(item_schema.get("properties", ())) == ["value"]
            and "description" not in item_schema
        )
        # The item's definition is named with enough underscores to differ from all the others.
        name = "_" * max(
            (len(taken) + 1 for taken in definitions if not taken.strip("_")), default=1
        )
        definitions[name] = item_schema["properties"]["value"] if self._unwrapped else item_schema
        answers = {number: {"$ref": f"#/$defs/{name}"} for number in self._numbers}
        self.strict = closed_object(answers) | {"$defs": definitions}
        self.original = self.strict

    def require_within_limits(self) -> None:
        check_limits(self.strict)

    def parse(self, text: str) -> list[str | None]:
        """Return each item's answer as unvalidated text, as if the item had been sent alone.

        An item that has no answer gets None.
        """
        try:
            answers = decode_answer(text)
        except (ValueError, RecursionError):
            answers = {}
        # If a key is unknown or the last number is missing, the model may have counted from 0 or
        # skipped an item. Answers would then be given to the wrong items, so the whole reply is
        # refused.
        keys = answers.keys() if isinstance(answers, dict) else set()
        if keys - set(self._numbers) or self._numbers[-1] not in keys:
            raise mismatch(
                [SchemaProblem((), "not a JSON object with the items' numbers as its keys")]
            )
        return [self._alone(answers[n]) if n in answers else None for n in self._numbers]

    def _alone(self, answer: Any) -> str | None:
        if self._item is None:
            return answer if isinstance(answer, str) and answer.strip() else None
        return json.dumps({"value": answer} if self._unwrapped else answer, ensure_ascii=False)
