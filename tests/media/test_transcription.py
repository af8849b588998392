"""Recordings in formats that OpenAI does not list."""

import io
import sys

import av
import pytest

from cornbot.config.settings import VoiceSettings
from cornbot.media.errors import UnreadableError
from cornbot.media.transcription import Transcriber

# The header, then 100 frames of 20 ms at 12.2 kbit/s. PyAV has no encoder for it.
AMR = b"#!AMR\n" + (b"\x3c" + bytes(range(31))) * 100


def aac(container="adts"):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container) as file:
        stream = file.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame(format="s16", layout="mono", samples=16_000)
        frame.planes[0].update(bytes(range(250)) * 128)
        frame.sample_rate = 8000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


@pytest.fixture
def voice(model):
    return VoiceSettings(provider="openai", name="any", base_url=f"{model.url}/v1", api_key="dummy")


@pytest.mark.parametrize("make", [aac, lambda: aac("3gp"), lambda: AMR], ids=["aac", "3gp", "amr"])
async def test_a_recording_is_converted_before_it_is_sent(voice, model, make):
    assert await Transcriber().transcribe(voice, make()) == model.transcript
    [sent] = model.transcriptions
    assert sent.filename == "voice.flac"
    with av.open(io.BytesIO(sent.data)) as file:
        assert file.format.name == "flac"
        assert file.duration / av.time_base == pytest.approx(2, abs=0.3)


async def test_without_a_converter_only_other_servers_get_it(voice, model, monkeypatch):
    recording = aac()
    monkeypatch.setitem(sys.modules, "av", None)
    await Transcriber().transcribe(voice, recording)
    monkeypatch.setattr("cornbot.media.transcription.is_openai_itself", lambda url: True)
    with pytest.raises(UnreadableError, match=r"does not take AAC.*Ogg.*\[voice\]"):
        await Transcriber().transcribe(voice, recording)
    assert [sent.data for sent in model.transcriptions] == [recording]
