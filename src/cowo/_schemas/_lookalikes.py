"""Refusing a union of classes in which an answer meant for one class would parse as another.

Pydantic picks the class that uses the most of an answer's fields, and the first class on a tie.
"""

import itertools
from typing import Any

from cowo._schemas._keywords import CLASS_NAME, Schema, dicts_in, without
from cowo._schemas._problems import refusal


def refuse_lookalikes(annotated: Schema) -> None:
    definitions = annotated.get("$defs", {})

    def resolved(branch: Schema) -> Any:
        return definitions.get(branch.get("$ref", "").removeprefix("#/$defs/"), branch)

    for node in dicts_in(annotated):
        branches = node["anyOf"] if isinstance(node.get("anyOf"), list) else ()
        schemas = (resolved(branch) for branch in branches if isinstance(branch, dict))
        classes = [schema for schema in schemas if CLASS_NAME in schema]
        for first, later in itertools.combinations(classes, 2):
            if first is not later and _is_taken_for(later, first):
                raise refusal(
                    (),
                    f"an answer meant as {later[CLASS_NAME]} could come back as "
                    f"{first[CLASS_NAME]}; give each a field such as `kind: Literal['a']`",
                )


def _is_taken_for(meant: Schema, other: Schema) -> bool:
    """Return True if an answer for `meant` can fit `other` too, with every field in use."""
    ours = meant["properties"]
    theirs = other["properties"]
    tags = (name for name, field in ours.items() if "const" in field)
    present = {*meant.get("required", ()), *tags, *other.get("required", ())}
    return all(
        name in ours and name in theirs and _type(ours[name]) == _type(theirs[name])
        for name in present
    )


def _type(field: Schema) -> Schema:
    """Return a field's schema without the keywords that only document it."""
    return without(field, "title", "description", "default", "examples")
