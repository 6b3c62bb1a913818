"""The data of a procedure: a list of steps that a model carries out in order."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

from cowo._procedures.inputs import InputType
from cowo._procedures.prompts import Mode
from cowo._text import digest

_TOOL_NAME_LENGTH = 64


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Definition:
    name: str
    steps: tuple[str, ...]
    description: str | None
    input: InputType
    output: Any
    mode: Mode
    single_turn: bool
    options: Mapping[str, Any]
    defaults: Mapping[str, Any]
    """The agent options of the `cowo.defaults` block in which the procedure was made."""

    @functools.cached_property
    def tool_name(self) -> str:
        """The procedure's name, reduced to the characters and length that tool APIs allow."""
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", self.name).strip("_")
        if not name[:1].isalpha():
            name = f"procedure_{name}"
        if len(name) > _TOOL_NAME_LENGTH or not self.name.isascii():
            # Different names can reduce to the same text, so a hash tells them apart.
            name = f"{name[: _TOOL_NAME_LENGTH - 9].rstrip('_')}_{digest(self.name)[:8]}"
        return name
