"""How large a part of a request is, for where its tokens have not been counted."""

BYTES_PER_TOKEN = 4
_IMAGE_BYTES = 4_500
"""The text that costs as much as an image, whose own size says nothing."""


def size_of(value: object) -> int:
    """The bytes of text in some JSON."""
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
