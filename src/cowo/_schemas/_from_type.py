"""Deriving a JSON Schema from a Python type, and validating answers against it with pydantic."""

import json
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError

from cowo._schemas._keywords import CLASS_NAME, INEXPRESSIBLE, KEY_SCHEMA, Schema
from cowo._schemas._lookalikes import refuse_lookalikes
from cowo._schemas._problems import SchemaProblem, mismatch, refusal
from cowo._text import answer_dataclasses


class TypeSource:
    def __init__(self, annotation: Any) -> None:
        annotator = _Annotator()
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self.original = self._adapter.json_schema(schema_generator=_Generator)
            self.annotated = annotator.generate(self._adapter.core_schema)
        except (
            PydanticUserError,
            PydanticUndefinedAnnotation,
            SchemaError,
            KeyError,
            TypeError,
        ) as error:
            reason = str(error).partition("\n")[0]
            raise refusal((), f"pydantic cannot describe {annotation!r}: {reason}") from error
        refuse_lookalikes(self.annotated)
        self._has_rich_keys = annotator.saw_rich_keys
        self._by_name = annotator.saw_alias_path or None

    def resolve(self, ref: str) -> Schema | None:
        definitions: dict[str, Schema] = self.annotated.get("$defs", {})
        return definitions.get(ref.removeprefix("#/$defs/"))

    def default_to_fill(self, schema: Schema) -> None:
        return None

    def validate(self, value: Any) -> Any:
        try:
            if self._has_rich_keys:
                return self._adapter.validate_python(value, strict=False, by_name=self._by_name)
            # Validate as JSON, since only then does a strict pydantic model take a string for a
            # date, or a list for a set.
            return self._adapter.validate_json(json.dumps(value), by_name=self._by_name)
        except ValidationError as error:
            problems = (SchemaProblem(detail["loc"], detail["msg"]) for detail in error.errors())
            raise mismatch(problems) from None


class _Generator(GenerateJsonSchema):
    """A schema generator that marks a type with no JSON form instead of raising."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {INEXPRESSIBLE: error_info.removeprefix("core_schema.")}


class _Annotator(_Generator):
    """A schema generator that also records class names and the types of map keys."""

    saw_rich_keys = False
    """True if some map has keys that pydantic cannot read from a string, such as tuples."""
    saw_alias_path = False
    """True if a field has an `AliasPath`. The schema then lists the field by its own name."""

    def is_subclass_schema(self, schema: Any) -> Schema:
        return {INEXPRESSIBLE: "a class"}

    def dataclass_schema(self, schema: Any) -> Schema:
        answer_dataclasses.add(schema["cls"])
        return _of_class(super().dataclass_schema(schema), schema["cls"])

    def model_schema(self, schema: Any) -> Schema:
        return _of_class(super().model_schema(schema), schema["cls"])

    def generate_inner(self, schema: Any) -> Schema:
        alias = schema.get("validation_alias")
        if isinstance(alias, list) and not any(
            isinstance(choice, list) and len(choice) == 1 for choice in alias
        ):
            self.saw_alias_path = True
        generated = super().generate_inner(schema)
        if "keys_schema" in schema and (keys := self.generate_inner(schema["keys_schema"])):
            generated[KEY_SCHEMA] = keys
            self.saw_rich_keys |= not self._survives_as_text(keys)
        return generated

    def _survives_as_text(self, keys: Schema) -> bool:
        keys = self.resolve_ref_schema(keys)
        if "enum" in keys or "const" in keys:
            return keys.get("type") == "string"
        return keys.get("type") in ("string", "integer", "number", "boolean")


def _of_class(generated: Schema, kind: type) -> Schema:
    return generated | {CLASS_NAME: kind.__name__} if "properties" in generated else generated
