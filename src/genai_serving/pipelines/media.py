"""Images and audio from base64. The pipelines themselves would open any path or URL."""

import base64
import io
import re

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from PIL import Image

from genai_serving.errors import InvalidRequestError

# Some of Pillow's other formats run outside programs.
_IMAGE_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"]
_LONGEST_SECONDS = 3600


def read_image(encoded: str) -> Image.Image:
    try:
        image = Image.open(_decoded(encoded), formats=_IMAGE_FORMATS)
        image.load()
    except Image.DecompressionBombError:
        raise InvalidRequestError("the image has too many pixels") from None
    except (OSError, ValueError):
        raise _unreadable("an image", _IMAGE_FORMATS) from None
    return image


def read_audio(encoded: str, rate: int) -> NDArray[np.float32]:
    """One channel, at `rate` samples a second."""
    try:
        with soundfile.SoundFile(_decoded(encoded)) as sound:
            if not 0 < sound.frames <= _LONGEST_SECONDS * sound.samplerate:
                raise InvalidRequestError(f"the audio is empty, or longer than {_LONGEST_SECONDS} seconds")
            samples = sound.read(dtype="float32", always_2d=True).mean(axis=1)
            return np.asarray(soxr.resample(samples, sound.samplerate, rate))
    except (soundfile.SoundFileError, ValueError):
        raise _unreadable("audio", ["WAV", "FLAC", "OGG", "MP3"]) from None


def _decoded(encoded: str) -> io.BytesIO:
    return io.BytesIO(base64.urlsafe_b64decode(re.sub(r"^\s*data:[^,]*,", "", encoded) + "=="))


def _unreadable(what: str, formats: list[str]) -> InvalidRequestError:
    return InvalidRequestError(
        f"the input is not {what} ({', '.join(formats)}) in base64 or a data URI; "
        "paths and URLs are not opened"
    )
