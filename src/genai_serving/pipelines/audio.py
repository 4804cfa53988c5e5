"""Decoding a recording to its end, whatever its header says of its length."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

from genai_serving.core.errors import InvalidRequestError

Samples = NDArray[np.float32]

# FFmpeg's names for containers that hold their own sound. Others, such as playlists, name files or URLs.
CONTAINERS = ("wav", "flac", "ogg", "mp3", "m4a", "webm", "aac", "amr", "aiff", "caf", "asf", "au", "w64")
# Where one file ends and another begins. FFmpeg reads on through the joints of other formats.
_JOINT = re.compile(rb"(?=RIFF....WAVE|\0\0\0.ftyp[A-Za-z0-9 ]{4})", re.DOTALL)
_MOST_JOINED = 1000
_HIGHEST_RATE = 768_000
# The tags between joined MP3s arrive as packets that do not decode, so a few of those are not damage.
_HARMLESS_SECONDS, _HARMLESS_SHARE = 0.25, 0.03


def decode_audio(data: bytes, rate: int, max_seconds: float) -> Samples:
    """One channel, at `rate` samples a second. Raises ValueError if the data is not a recording."""
    frames = _frames(data, max_seconds)
    try:
        # The rate and the channels can change in the middle.
        runs = itertools.groupby(frames, lambda frame: (frame.rate, frame.layout.name, frame.format.name))
        pieces = [piece for _, run in runs for piece in _resampled(run, rate)]
    except av.FFmpegError as error:
        raise ValueError(error) from None
    if not pieces:
        raise InvalidRequestError("the recording is empty")
    return np.concatenate(pieces)


def _frames(data: bytes, max_seconds: float) -> Iterator[av.AudioFrame]:
    seconds = lost = 0.0
    for packet in _packets(data):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            lost += float((packet.duration or 0) * (packet.time_base or 0))
            continue
        for frame in frames:
            if not 0 < frame.rate <= _HIGHEST_RATE:
                raise InvalidRequestError(f"the recording has {frame.rate} samples a second")
            if (seconds := seconds + frame.samples / frame.rate) > max_seconds:
                raise InvalidRequestError(f"the recording is too long: max_audio_seconds is {max_seconds:g}")
            yield frame
    if lost > max(_HARMLESS_SECONDS, _HARMLESS_SHARE * seconds):
        raise InvalidRequestError(f"the recording is damaged: {lost:.1f} seconds of it do not decode")


def _packets(data: bytes) -> Iterator["av.Packet[av.AudioStream]"]:
    files = _JOINT.split(data, _MOST_JOINED + 1) if _JOINT.match(data) else [b"", data]
    if len(files) > _MOST_JOINED + 1:
        raise InvalidRequestError(f"the recording is more than {_MOST_JOINED} files joined")
    allowed = {
        "format_whitelist": ",".join(CONTAINERS),
        "codec_whitelist": _codecs(),
        "protocol_whitelist": "",
    }
    for file in files[1:]:
        with av.open(io.BytesIO(file), "r", container_options=allowed) as container:
            if not isinstance(stream := container.streams.best("audio"), av.AudioStream):
                raise InvalidRequestError("the file has no sound")
            yield from container.demux(stream)


def _resampled(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Samples]:
    resampler = av.AudioResampler("fltp", rate=rate)
    for frame in itertools.chain(frames, [None]):
        for resampled in resampler.resample(frame):
            yield resampled.to_ndarray().mean(axis=0, dtype=np.float32)


@cache
def _codecs() -> str:
    """Those of sound. FFmpeg would decode a video's first pictures just to describe them."""
    return ",".join(filter(_decodes_audio, av.codecs_available))


def _decodes_audio(name: str) -> bool:
    try:
        return av.Codec(name).type == "audio"
    except ValueError:  # it only encodes
        return False
