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
# Decoding takes memory for every channel's samples at the file's own rate, so it goes in blocks.
_BLOCK_FRAMES = 2**16


def read_image(encoded: str, max_pixels: int) -> Image.Image:
    try:
        image = Image.open(_decoded(encoded), formats=_IMAGE_FORMATS)
        if image.width * image.height > max_pixels:
            raise Image.DecompressionBombError
        image.load()
    except Image.DecompressionBombError:
        raise InvalidRequestError(f"the image is too large: max_image_pixels is {max_pixels}") from None
    except (OSError, ValueError):
        raise _unreadable("an image", _IMAGE_FORMATS) from None
    return image


def read_audio(encoded: str, rate: int, max_seconds: float) -> NDArray[np.float32]:
    """One channel, at `rate` samples a second."""
    try:
        with soundfile.SoundFile(_decoded(encoded)) as sound:
            if not 0 < sound.frames <= max_seconds * sound.samplerate:
                raise InvalidRequestError(
                    f"the audio is empty or too long: max_audio_seconds is {max_seconds:g}"
                )
            resampler = soxr.ResampleStream(sound.samplerate, rate, 1)
            blocks = sound.blocks(_BLOCK_FRAMES, dtype="float32", always_2d=True)
            pieces = [resampler.resample_chunk(block.mean(axis=1)) for block in blocks]
            return np.concatenate([*pieces, resampler.resample_chunk(np.empty(0, np.float32), last=True)])
    except (soundfile.SoundFileError, ValueError):
        raise _unreadable("audio", ["WAV", "FLAC", "OGG", "MP3"]) from None


def _decoded(encoded: str) -> io.BytesIO:
    return io.BytesIO(base64.urlsafe_b64decode(re.sub(r"^\s*data:[^,]*,", "", encoded) + "=="))


def _unreadable(what: str, formats: list[str]) -> InvalidRequestError:
    return InvalidRequestError(
        f"the input is not {what} ({', '.join(formats)}) in base64 or a data URI; "
        "paths and URLs are not opened"
    )
