"""Validating answers against a schema that the user gave as a JSON Schema dict."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from cowo._schemas._keywords import CONSTRAINTS, Schema
from cowo._schemas._problems import Path, SchemaProblem, mismatch, refusal

_ERRORS_COLLECTED = 1_000


class DictSource:
    def __init__(self, schema: Schema) -> None:
        self.original = schema
        self.annotated = schema
        if not isinstance(schema.get("$schema", ""), str):
            raise refusal((), "$schema must be a string")
        dialect = validator_for(schema, default=Draft202012Validator)
        self._check_schema = dialect.check_schema
        self._check_syntax(schema)
        if schema and not schema.keys() & {*CONSTRAINTS, "description", "title", "$schema"}:
            raise refusal((), 'no JSON Schema keyword found; fields go under "properties"')

        registry: Registry[Any] = Registry()  # An empty registry never fetches a remote `$ref`.
        self._specification = DRAFT202012.detect(schema)
        resource = self._specification.create_resource(schema)
        self._resolver = registry.resolver_with_root(resource)
        self._validator = dialect(schema, registry=registry, format_checker=dialect.FORMAT_CHECKER)
        self._checked = {id(schema)}
        self._check_references(resource)

    def resolve(self, ref: str) -> Schema | bool | None:
        try:
            target = self._resolver.lookup(ref).contents
        except (Unresolvable, ValueError, TypeError):
            return None
        return target if isinstance(target, dict | bool) else None

    def default_to_fill(self, schema: Schema) -> Any:
        default = schema.get("default")
        with _panics_as_recursion_errors():
            return default if self._validator.evolve(schema=schema).is_valid(default) else None

    def validate(self, value: Any) -> Any:
        with _panics_as_recursion_errors():
            problems = list(islice(self._problems(value), _ERRORS_COLLECTED))
        if problems:
            raise mismatch(problems)
        return value

    def _problems(self, value: Any) -> Iterator[SchemaProblem]:
        try:
            for error in self._validator.iter_errors(value):
                cause: ValidationError = best_match([error])
                yield SchemaProblem(tuple(cause.absolute_path), cause.message)
        except OverflowError:
            yield SchemaProblem((), "a number is too large")

    def _check_syntax(self, schema: Any) -> None:
        try:
            self._check_schema(schema)
        except SchemaError as error:
            field = self._field_of(schema) + _field_at(tuple(error.absolute_path))
            raise refusal(field, f"not valid JSON Schema: {error.message}") from None

    def _check_references(self, resource: Resource[Any], *, rebased: bool = False) -> None:
        """Raise if any reference in the schema cannot be followed.

        This covers references that are never sent to the model, such as those under `not`, because
        validation follows them too. `rebased` is True below a nested `$id`.
        """
        schema = resource.contents
        for keyword in "$ref", "$dynamicRef":
            ref = schema.get(keyword) if isinstance(schema, dict) else None
            if ref is None:
                continue
            target = self.resolve(ref) if isinstance(ref, str) else None
            if rebased or target is None:
                field = self._field_of(schema)
                why = "is under a nested $id" if rebased else "is not in the schema"
                raise refusal(field, f"{keyword} {ref!r} {why}, so it cannot be followed")
            if id(target) not in self._checked:
                # The target may lie under an unknown keyword, which the check of the whole schema
                # skips.
                self._checked.add(id(target))
                self._check_syntax(target)
                self._check_references(self._specification.create_resource(target))
        for part in resource.subresources():
            self._check_references(part, rebased=rebased or part.id() is not None)

    def _field_of(self, part: Schema) -> Path:
        return _field_at(_path_to(part, self.original) or ())


@contextmanager
def _panics_as_recursion_errors() -> Iterator[None]:
    """Turn a Rust panic into a `RecursionError`.

    jsonschema uses maps written in Rust, which panic with a `BaseException` if the stack runs out.
    """
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise RecursionError from error


def _path_to(wanted: Schema, node: Any) -> Path | None:
    if node is wanted:
        return ()
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            if (rest := _path_to(wanted, child)) is not None:
                return (step, *rest)
    return None


def _field_at(path_in_schema: Path) -> Path:
    """Return the field names along a path through a schema, without the keywords between them."""
    steps = iter(path_in_schema)
    names = [next(steps, None) for step in steps if step in ("properties", "$defs", "definitions")]
    return tuple(name for name in names if name is not None)
