"""Reading a text file by lines, and the rows of a JSON or JSON Lines file."""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from cowo._errors import InvalidArgument
from cowo._text import MAX_PROMPT_CHARS

_SPACE = re.compile(r"\s*")
_LINE_BREAK = re.compile(r"[\r\n]\s*")
JSON_SHAPES = (
    "A JSON file must hold an array of objects, or one object on each line. pandas writes that "
    "with orient='records', and jq --compact-output '.KEY[]' takes a list from under a key"
)


class JsonRow(dict[str, Any]):
    source: str
    """The row's original JSON, on one line. It is kept because parsing rounds long decimals."""


def text_lines(path: Path, encoding: str, longest: int = MAX_PROMPT_CHARS) -> Generator[str]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                if number == 1 and "\0" in line[:2]:
                    raise UnicodeError  # UTF-16 with no byte-order mark decodes without an error.
                if len(line) > longest:
                    raise InvalidArgument(f"line {number} has over {longest:,} characters")
                yield line.removeprefix("\ufeff") if number == 1 else line
    except UnicodeError:
        raise InvalidArgument(
            f'it is not {encoding} text. Save it as "CSV UTF-8", or name its encoding, '
            "as in --encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError:
        raise InvalidArgument(f"--encoding: there is no text encoding {encoding!r}") from None


def json_lines_rows(lines: Iterable[str]) -> Iterator[JsonRow]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InvalidArgument(
                f"line {number} is not one JSON object ({reason}). {JSON_SHAPES}"
            ) from None
        yield _row(value, line.strip(), f"line {number}")


def json_array_rows(text: str) -> Iterator[JsonRow]:
    """Yield the rows of a JSON array, parsing one at a time to keep each row's original text."""
    decoder = json.JSONDecoder()
    at = _after_space(text, text.index("[") + 1)
    number = 0
    try:
        while not text.startswith("]", at):
            if number:
                if not text.startswith(",", at):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                at = _after_space(text, at + 1)
            number += 1
            value, end = decoder.raw_decode(text, at)
            source = _LINE_BREAK.sub(" ", text[at:end])
            if isinstance(value, str):
                value = {"text": value}
                source = f'{{"text": {source}}}'
            yield _row(value, source, f"element {number}")
            at = _after_space(text, end)
        if (end := _after_space(text, at + 1)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except InvalidArgument:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"it is not one JSON array ({error}). {JSON_SHAPES}") from None


def _row(value: object, source: str, place: str) -> JsonRow:
    if not isinstance(value, dict):
        raise InvalidArgument(f"{place} is not one JSON object. {JSON_SHAPES}")
    row = JsonRow(value)
    row.source = source
    return row


def _after_space(text: str, at: int) -> int:
    found = _SPACE.match(text, at)
    return found.end() if found else at
