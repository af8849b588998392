"""Decode a recording. As a child process, convert it to FLAC for a transcription server."""

import io

import av

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

_SAMPLE_RATE = 16_000
_MAX_MINUTES = 20
# Playlist formats would make FFmpeg open whatever files and addresses they name.
_SAFE_OPTIONS = {
    "format_whitelist": "ogg,wav,flac,mov,matroska,aac,mp3,amr",
    "protocol_whitelist": "none",
}


def convert(data: bytes) -> bytes:
    sound = read_samples(data)
    frame = av.AudioFrame(format="s16", layout="mono", samples=len(sound) // 2)
    frame.planes[0].update(sound)
    frame.sample_rate = _SAMPLE_RATE
    output = io.BytesIO()
    with av.open(output, "w", format="flac") as file:
        stream = file.add_stream("flac", rate=_SAMPLE_RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return output.getvalue()


def read_samples(data: bytes, rate: int = _SAMPLE_RATE) -> bytes:
    """Return the sound as 16-bit mono samples, `rate` of them a second."""
    resampler = av.AudioResampler(format="s16", layout="mono", rate=rate)
    sound = bytearray()
    try:
        with av.open(
            io.BytesIO(data), "r", options=_SAFE_OPTIONS, metadata_errors="ignore"
        ) as file:
            for frame in file.decode(audio=0):
                for piece in resampler.resample(frame):
                    sound += piece.to_ndarray().tobytes()
                if len(sound) > 2 * rate * 60 * _MAX_MINUTES:
                    raise UnreadableError(
                        f"It is longer than {_MAX_MINUTES} minutes. Send it in parts."
                    )
    except (av.FFmpegError, IndexError, ValueError):
        sound.clear()
    if not sound:
        raise UnreadableError("The recording is damaged. Send it again.")
    return bytes(sound)


if __name__ == "__main__":
    child_main(convert)
