"""Recordings as programs write them."""

import io

import av
import numpy as np

RATE = 16_000
_CODECS = {"wav": "pcm_s16le", "ipod": "aac", "adts": "aac", "webm": "libopus", "ogg": "libopus"}


class _Pipe(io.BytesIO):
    """A writer cannot go back to put the length in the header."""

    def seekable(self):
        return False


def recorded(samples, container, *, piped=False, layout="mono", rate=RATE, **codec):
    file = _Pipe() if piped else io.BytesIO()
    fragmented = {"movflags": "frag_keyframe+empty_moov"} if piped and container == "ipod" else {}
    with av.open(file, "w", container, options=fragmented) as output:
        stream = output.add_stream(_CODECS.get(container, container), rate=rate, layout=layout, **codec)
        channels = np.tile(np.float32(samples), (av.AudioLayout(layout).nb_channels, 1))
        for start in range(0, len(samples), 1000):
            frame = av.AudioFrame.from_ndarray(channels[:, start : start + 1000].copy(), "fltp", layout)
            frame.rate, frame.pts = RATE, start
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()
