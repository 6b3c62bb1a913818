"""What is handed to a model arrives as what it is, or is refused with the reason."""

import base64
import io
import json
import re
from pathlib import Path
from typing import Any

from cowo._errors import InvalidArgument
from cowo._text import plain

_FORMATS = "PNG", "JPEG", "GIF", "WEBP"
_IMAGE_START = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_MAX_PIXELS = 64_000_000  # Codex drops an image that needs over 512 MiB, at up to 8 bytes a pixel.
_MAX_IMAGE_BYTES = 200_000_000
_ONLY_AN_ADDRESS = re.compile(r"<.* at 0x[0-9a-f]+>")


def require_image(path: Path) -> None:
    """Codex replaces an image that it cannot read with a note, and the model answers anyway."""
    subject = f"images: {str(path)!r}"
    try:
        if path.stat().st_size > _MAX_IMAGE_BYTES:
            raise InvalidArgument(f"{subject} has over {_MAX_IMAGE_BYTES:,} bytes")
        _image_type(path.read_bytes(), subject)
    except OSError as error:
        raise InvalidArgument(f"{subject} cannot be read: {error.strerror}") from None


def tool_result(value: object) -> str:
    """As text, or for an image as a data URL. This may decode an image, so it may block."""
    if hasattr(value, "_repr_png_") and type(value).__module__.startswith("PIL."):
        value = value._repr_png_()
    if isinstance(value, bytes | bytearray) and _IMAGE_START.match(value):
        kind = _image_type(bytes(value), "the result")
        return f"data:{kind};base64,{base64.b64encode(value).decode()}"
    return for_model(value, "the result")


def for_model(value: object, subject: str) -> str:
    """Text as it is, and anything else as JSON."""

    def whole_text(opaque: Any) -> str:
        text = str(opaque)
        if _ONLY_AN_ADDRESS.fullmatch(text):
            raise InvalidArgument(
                f"{subject} holds a {type(opaque).__name__}, which has no text for a model to "
                "read; give text, or data that JSON can hold"
            )
        if "..." in text:  # Tables and arrays print only their ends.
            if hasattr(opaque, "to_csv"):
                return str(opaque.to_csv())
            if hasattr(opaque, "tolist"):
                return for_model(opaque.tolist(), subject)
        return text

    try:
        data = plain(value, whole_text, errors="strict")
    except UnicodeDecodeError:
        raise InvalidArgument(
            f"{subject} holds bytes that are not UTF-8 text; decode them, or write them to a file"
        ) from None
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _image_type(data: bytes, subject: str) -> str:
    from PIL import Image

    if not _IMAGE_START.match(data):
        what = "not a PNG, JPEG, GIF or WebP image" if data else "empty"
        raise InvalidArgument(f"{subject} is {what}")
    too_large = InvalidArgument(f"{subject} has over {_MAX_PIXELS:,} pixels; scale it down")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > _MAX_PIXELS:
                raise too_large
            image.verify()  # The checksums. It leaves the image unusable.
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            image.load()
            kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
            # The further frames of a JPEG are a camera's previews and depth maps.
            is_animated = kind != "jpeg" and getattr(image, "is_animated", False)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except InvalidArgument:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise InvalidArgument(f"{subject} is cut short or damaged ({error})") from None
    if is_animated:
        raise InvalidArgument(f"{subject} is animated, and a model sees one frame; give the frames")
    return f"image/{kind}"
