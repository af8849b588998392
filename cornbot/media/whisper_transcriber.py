"""A child process that transcribes speech with a local Whisper model."""

import numpy as np
from faster_whisper import WhisperModel

from cornbot.media.audio_decoder import read_samples
from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError


def convert(data: bytes, folder: str, language: str) -> bytes:
    samples = np.frombuffer(read_samples(data), np.int16).astype(np.float32) / np.float32(2**15)
    model = WhisperModel(folder, device="cpu", compute_type="int8")
    if language and language not in model.supported_languages:
        raise UnreadableError(
            f"The speech model does not know {language!r}. Correct voice.language."
        )
    # Given silence, Whisper makes words up; the filter gives it only what sounds like speech.
    segments, _ = model.transcribe(
        samples, language=language or None, vad_filter=True, condition_on_previous_text=False
    )
    return "".join(segment.text for segment in segments).encode()


if __name__ == "__main__":
    child_main(convert)
