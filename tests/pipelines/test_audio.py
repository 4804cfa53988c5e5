import numpy as np
import pytest

from genai_serving.core.errors import InvalidRequestError
from genai_serving.pipelines.audio import decode_audio
from tests.support.loopback import Handler, listening
from tests.support.recordings import RATE, recorded

TONE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(3 * RATE) / RATE)


def assert_is_the_tone(data, seconds):
    samples = decode_audio(data, RATE, 60)
    assert len(samples) / RATE == pytest.approx(seconds, abs=0.3)  # encoders pad
    last_second = samples[-2 * RATE : -RATE]
    assert np.abs(np.fft.rfft(last_second)).argmax() == 440
    assert last_second.std() == pytest.approx(TONE.std(), rel=0.1)


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("container", ["wav", "flac", "mp3", "ipod", "adts", "webm", "ogg"])
def test_a_recording_is_read_to_its_end_alone_and_joined(container, piped):
    data = recorded(TONE, container, piped=piped, layout="stereo", rate=48_000)
    assert_is_the_tone(data, 3)
    assert_is_the_tone(data + data, 6)


def test_the_rate_and_the_channels_can_change():
    assert_is_the_tone(recorded(TONE, "mp3") + recorded(TONE, "mp3", layout="stereo", rate=48_000), 6)


def test_the_limit_holds_though_no_header_has_the_length():
    with pytest.raises(InvalidRequestError, match="max_audio_seconds is 5"):
        decode_audio(2 * recorded(TONE, "flac", piped=True), RATE, 5)


def test_packets_that_do_not_decode_are_not_passed_over_in_silence():
    data = bytearray(recorded(TONE, "ipod"))
    data[len(data) // 4 : len(data) // 2] = bytes(len(data) // 2 - len(data) // 4)
    with pytest.raises(InvalidRequestError, match="damaged"):
        decode_audio(bytes(data), RATE, 60)


def test_a_playlist_opens_no_file_and_no_url(tmp_path, monkeypatch):
    class Asked(Handler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.reply(recorded(TONE, "mp3"))

    (tmp_path / "a.mp3").write_bytes(recorded(TONE, "mp3"))
    monkeypatch.chdir(tmp_path)
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"
    with listening(Asked, asked=[]) as server:
        for playlist in (
            "ffconcat version 1.0\nfile a.mp3\n",
            *map(hls.format, ("a.mp3", f"{server.url}/a.mp3")),
        ):
            with pytest.raises(ValueError, match="Invalid"):
                decode_audio(playlist.encode(), RATE, 60)
    assert not server.asked
