"""A child process that transcribes speech with a local Whisper model."""

import io

import av
import numpy as np
from faster_whisper import WhisperModel
from numpy.typing import NDArray

from cornbot.media.child import serve
from cornbot.media.errors import Unreadable

_RATE = 16_000
_MINUTES = 20
# Playlist formats would make FFmpeg open whatever files and addresses they name.
_ONLY_AUDIO = {
    "format_whitelist": "ogg,wav,flac,mov,matroska,aac,mp3,amr",
    "protocol_whitelist": "none",
}


def convert(data: bytes, folder: str, language: str) -> bytes:
    samples = _samples(data)
    model = WhisperModel(folder, device="cpu", compute_type="int8")
    if language and language not in model.supported_languages:
        raise Unreadable(f"The speech model does not know {language!r}. Correct voice.language.")
    # Given silence, Whisper makes words up; the filter gives it only what sounds like speech.
    segments, _ = model.transcribe(
        samples, language=language or None, vad_filter=True, condition_on_previous_text=False
    )
    return "".join(segment.text for segment in segments).encode()


def _samples(data: bytes) -> NDArray[np.float32]:
    resampler = av.AudioResampler(format="s16", layout="mono", rate=_RATE)
    sound = bytearray()
    try:
        with av.open(io.BytesIO(data), "r", options=_ONLY_AUDIO, metadata_errors="ignore") as file:
            for frame in file.decode(audio=0):
                for piece in resampler.resample(frame):
                    sound += piece.to_ndarray().tobytes()
                if len(sound) > 2 * _RATE * 60 * _MINUTES:
                    raise Unreadable(f"It is longer than {_MINUTES} minutes. Send it in parts.")
    except (av.FFmpegError, IndexError, ValueError):
        sound.clear()
    if not sound:
        raise Unreadable("The recording is damaged. Send it again.")
    return np.frombuffer(sound, np.int16).astype(np.float32) / np.float32(2**15)


if __name__ == "__main__":
    serve(convert)
