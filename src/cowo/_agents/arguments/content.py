"""Convert values and images into what a model can read, or raise an error that says why not."""

import base64
import functools
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cowo._concurrency.sync_calls import in_thread
from cowo._errors import InvalidArgument
from cowo._text import plain

_FORMATS = "PNG", "JPEG", "GIF", "WEBP"
_IMAGE_START = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
# Codex drops an image that needs over 512 MiB to decode, at up to 8 bytes a pixel.
_MAX_PIXELS = 64_000_000
_MAX_IMAGE_BYTES = 200_000_000
_ONLY_AN_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]+>")


def require_image(path: Path) -> None:
    """Raise `InvalidArgument` unless the file is an image that codex can read.

    Codex would replace an unreadable image with a note, and the model would answer anyway.
    """
    try:
        status = path.stat()
        _check_file(path, status.st_size, status.st_ctime_ns)
    except OSError as error:
        raise InvalidArgument(f"images: {str(path)!r} cannot be read: {error.strerror}") from None


async def tool_result(value: Any) -> str:
    """Convert a tool's return value to text, or to a data URL if it is an image."""
    if type(value).__module__.startswith("PIL.") and hasattr(value, "_repr_png_"):
        value = await in_thread(value._repr_png_) or value
    if isinstance(value, bytes | bytearray) and _IMAGE_START.match(value):
        kind = await in_thread(_image_type, bytes(value), "the result")
        return f"data:{kind};base64,{base64.b64encode(value).decode()}"
    return for_model(value, "the result")


def for_model(value: object, subject: str) -> str:
    """Return text unchanged, and any other value as JSON. `subject` names the value in errors."""
    data = data_for_model(value, subject)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def data_for_model(value: object, subject: str) -> Any:
    """Convert a value to data that JSON can hold. `subject` names the value in errors."""

    def whole_text(opaque: Any) -> str:
        text = str(opaque)
        if isinstance(opaque, Iterator) or _ONLY_AN_ADDRESS.fullmatch(text):
            raise InvalidArgument(
                f"{subject} holds an object of type {type(opaque).__name__}, which has no text for "
                "a model to read; give text, or data that JSON can hold"
            )
        # `str` abbreviates large data frames and arrays with dots, which would lose data.
        if ".." in text:
            if hasattr(opaque, "to_csv"):
                return str(opaque.to_csv())
            if hasattr(opaque, "tolist"):
                return for_model(opaque.tolist(), subject)
        return text

    try:
        return plain(value, whole_text, errors="strict")
    except UnicodeDecodeError:
        raise InvalidArgument(
            f"{subject} holds bytes that are not UTF-8 text; decode them, or write them to a file"
        ) from None


@functools.lru_cache(maxsize=4096)
def _check_file(path: Path, size: int, changed_at: int) -> None:
    """Validate an image file. `changed_at` is only a cache key, so an edited file is read again."""
    subject = f"images: {str(path)!r}"
    if size > _MAX_IMAGE_BYTES:
        raise InvalidArgument(f"{subject} has over {_MAX_IMAGE_BYTES:,} bytes")
    _image_type(path.read_bytes(), subject)


def _image_type(data: bytes, subject: str) -> str:
    """Return the image's MIME type, or raise `InvalidArgument` if a model cannot be sent it."""
    from PIL import Image

    if not _IMAGE_START.match(data):
        what = "not a PNG, JPEG, GIF or WebP image" if data else "empty"
        raise InvalidArgument(f"{subject} is {what}")
    too_large = InvalidArgument(f"{subject} has over {_MAX_PIXELS:,} pixels; scale it down")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > _MAX_PIXELS:
                raise too_large
            # `verify` tests the checksums but leaves the image unusable, so it is opened again.
            image.verify()
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            image.load()
            kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
            # The further frames of a JPEG are a camera's previews and depth maps.
            is_animated = kind != "jpeg" and getattr(image, "is_animated", False)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except InvalidArgument:
        raise
    except Exception as error:  # Pillow's decoders raise many types of exception.
        raise InvalidArgument(f"{subject} is cut short or damaged ({error})") from None
    if is_animated:
        raise InvalidArgument(f"{subject} is animated, and a model sees one frame; give the frames")
    return f"image/{kind}"
