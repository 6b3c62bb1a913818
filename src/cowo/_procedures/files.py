"""Reading Markdown procedures, and their input data, from the user's files or from stdin."""

from pathlib import Path
from typing import Any

from cowo._errors import InvalidArgument
from cowo._procedures.procedures import Procedure
from cowo._text import MAX_PROMPT_CHARS

STDIN = Path("-")


def read_text(path: Path) -> str:
    source, name = (0, "stdin") if path == STDIN else (path, str(path))
    try:
        with open(source, encoding="utf-8-sig", closefd=path != STDIN) as file:
            text = file.read(MAX_PROMPT_CHARS + 1)
    except OSError as error:
        raise InvalidArgument(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidArgument(f"{name} is not UTF-8 text") from None
    if "\0" in text:  # UTF-16 with no byte-order mark decodes without an error.
        raise InvalidArgument(f"{name} is not UTF-8 text")
    if len(text) > MAX_PROMPT_CHARS:
        raise InvalidArgument(f"{name} has more than {MAX_PROMPT_CHARS:,} characters")
    return text


def load(path: Path) -> Procedure[Any]:
    from cowo._procedures.markdown import from_markdown

    text = read_text(path)
    try:
        return from_markdown(text, path.stem)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error.message}") from None
