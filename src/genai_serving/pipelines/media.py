"""Images and audio from base64. The pipelines themselves would open any path or URL."""

import base64
import io
import re

from PIL import Image

from genai_serving.core.errors import InvalidRequestError
from genai_serving.pipelines.audio import CONTAINERS, Samples, decode_audio

# Some of Pillow's other formats run outside programs.
_IMAGE_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]


def read_image(encoded: str, max_pixels: int) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(_decoded(encoded)), formats=_IMAGE_FORMATS)
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        image.load()
    except Image.DecompressionBombError:
        raise InvalidRequestError(f"the image is too large: max_image_pixels is {max_pixels}") from None
    except (OSError, ValueError):
        raise _unreadable("an image", _IMAGE_FORMATS) from None
    return image


def read_audio(encoded: str, rate: int, max_seconds: float) -> Samples:
    try:
        return decode_audio(_decoded(encoded), rate, max_seconds)
    except ValueError:
        raise _unreadable("audio", list(map(str.upper, CONTAINERS))) from None


def _decoded(encoded: str) -> bytes:
    return base64.urlsafe_b64decode(re.sub(r"^\s*data:[^,]*,", "", encoded) + "==")


def _unreadable(what: str, formats: list[str]) -> InvalidRequestError:
    return InvalidRequestError(
        f"the input is not {what} ({', '.join(formats)}) in base64 or a data URI; "
        "paths and URLs are not opened"
    )
