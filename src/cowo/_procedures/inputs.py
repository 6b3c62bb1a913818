"""Validating a procedure's input and turning it into prompt text, before any tokens are spent."""

import json
from collections.abc import Mapping
from typing import Any, Final, get_origin

import pydantic

from cowo._errors import InvalidArgument
from cowo._procedures.models import ProcedureInput
from cowo._procedures.tool_schemas import for_tools
from cowo._schemas._problems import SchemaProblem, mismatch
from cowo._text import digest, require_text

NOTHING: Final[Any] = object()
"""The default that stands for an input that was not given."""


class InputType:
    """A procedure's input type. With none declared, the input is free-form: any data."""

    def __init__(self, annotation: Any) -> None:
        self.is_free_form = annotation is None
        wanted = "input must be a pydantic model, a dataclass or a TypedDict"
        if not isinstance(get_origin(annotation) or annotation, type | None):
            raise InvalidArgument(f"{wanted}, not {annotation!r:.80}")
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
                annotation or ProcedureInput
            )
            self.schema = for_tools(self._adapter.json_schema())
            as_shown = for_tools(self._adapter.json_schema(mode="serialization"))
        except (pydantic.PydanticUserError, KeyError, RecursionError) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidArgument(f"input: cannot describe {annotation!r}: {reason}") from None
        if self.schema.get("type") != "object":
            raise InvalidArgument(f"{wanted}, not {annotation!r}")
        # Unknown fields are refused, so that a misspelt name cannot leave a field at its default.
        # Pydantic applies "forbid" at every depth, so it is not used if any part of the type is
        # meant to take arbitrary keys.
        parts = self.schema, *self.schema.get("$defs", {}).values()
        self._extra = None if any(part.get("additionalProperties") for part in parts) else "forbid"
        # The model is shown the schema if it has descriptions, since they may give a field's unit
        # or the meaning of its values.
        spelt = json.dumps(as_shown, ensure_ascii=False)
        self._legend = f"\nThe input's schema: {spelt}" if '"description": "' in spelt else ""

    def from_call(self, value: Any, fields: Mapping[str, Any]) -> str:
        """Return the prompt text for the arguments of a Python call."""
        if value is NOTHING:
            return self._checked(dict(fields), self._extra)
        if self.is_free_form and "data" not in fields:
            return self._checked({"data": value, **fields})
        if fields:
            raise InvalidArgument("give the input as one value or as keywords, not both")
        return self._checked(value, self._extra)

    def from_upstream(self, result: Any) -> str:
        """Return the prompt text for an upstream task's result, which may have extra fields."""
        return self._checked({"data": result} if self.is_free_form else result)

    def from_tool_call(self, arguments: Any) -> str:
        """Return the prompt text for a tool call's arguments, given as a dict or JSON text.

        Some models send an empty string when a tool has no arguments.
        """
        if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
            arguments = {}
        return self._checked(arguments, self._extra)

    def _checked(self, value: Any, extra: Any = None) -> str:
        try:
            valid = self._validated(value, extra)
            data = self._adapter.dump_python(valid, mode="json", by_alias=True, warnings="error")
            text = _free_form(data) if self.is_free_form else _enclosed(data) + self._legend
        except pydantic.ValidationError as error:
            problems = (
                SchemaProblem(detail["loc"] or ("input",), detail["msg"])
                for detail in error.errors()
            )
            raise InvalidArgument(f"the input is not valid:\n{mismatch(problems)}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"the input has no JSON form: {error}") from None
        return require_text("the input", text)

    def _validated(self, value: Any, extra: Any) -> Any:
        if isinstance(value, str | bytes):
            return self._adapter.validate_json(value, extra=extra)
        try:
            return self._adapter.validate_python(value, extra=extra)
        except pydantic.ValidationError as error:
            # Try again through JSON. That lets an instance of another pydantic model with the same
            # fields pass, and lets a strict model take a string for a date.
            if isinstance(value, pydantic.BaseModel):
                return self._adapter.validate_json(value.model_dump_json(by_alias=True))
            try:
                return self._adapter.validate_json(json.dumps(value), extra=extra)
            except (TypeError, ValueError):
                raise error from None


def _free_form(given: Mapping[str, Any]) -> str:
    objective = f"Objective: {given['objective']}\n\n" if given["objective"] else ""
    return objective + _enclosed(given["data"])


def _enclosed(data: Any) -> str:
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    # If the data holds the closing tag, a hash in the tag's name keeps it from ending the section.
    tag = f"input-{digest(text)[:8]}" if "</input" in text.lower() else "input"
    return f"<{tag}>\n{text}\n</{tag}>"
