"""A child process that converts a recording to Ogg Opus, the format of Matrix voice messages."""

import io

import av

from cornbot.media.audio_decoder import read_samples
from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

_SAMPLE_RATE = 24_000
_BIT_RATE = 32_000


def convert(data: bytes) -> bytes:
    try:
        sound = read_samples(data, _SAMPLE_RATE)
    except UnreadableError:
        raise UnreadableError("The sound came out damaged or far too long. Try again.") from None
    frame = av.AudioFrame(format="s16", layout="mono", samples=len(sound) // 2)
    frame.planes[0].update(sound)
    frame.sample_rate = _SAMPLE_RATE
    # Without a start time, the encoder's delay would count as part of the recording.
    frame.pts = 0
    output = io.BytesIO()
    with av.open(output, "w", format="ogg") as file:
        stream = file.add_stream("libopus", rate=_SAMPLE_RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = _BIT_RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return output.getvalue()


if __name__ == "__main__":
    child_main(convert)
