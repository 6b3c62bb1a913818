"""Estimating the size of a model request whose tokens have not been counted."""

BYTES_PER_TOKEN = 4
_IMAGE_BYTES = 4_500
"""The bytes of text that cost as much as an image.

An image's file size says nothing of its cost.
"""


def size_of(value: object) -> int:
    """Return the number of bytes of text in the values of some JSON data."""
    match value:
        case {"type": "input_image"}:
            return _IMAGE_BYTES
        case dict():
            return sum(map(size_of, value.values()))
        case list() | tuple():
            return sum(map(size_of, value))
        case None:
            return 0
        case _:
            return len(str(value).encode(errors="replace"))
