import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.config.settings import SpeechSettings
from cornbot.features.speech.ogg_metadata import parse_recording
from cornbot.features.speech.spoken_text import MAX_CHARS, shorten, to_spoken_text
from cornbot.features.speech.synthesis import Synthesizer
from cornbot.media.openai_media_client import ServiceError
from tests.support.media_server import open_media_server, tone


def test_markup_code_and_spoilers_are_not_read_aloud():
    markdown = (
        "# Plan\n\n- Buy `milk`\n- Read [the news](https://example.org/a)\n\n```\nrm -rf\n```\n"
        "See https://example.org/long/path and ||the ending||*enjoy*!"
    )
    assert to_spoken_text(markdown) == "Plan. Buy milk. Read the news. See example.org and enjoy!"
    assert to_spoken_text("```\nonly code\n```") == ""


def test_a_long_answer_is_cut_after_a_sentence():
    spoken = shorten("This is one sentence. " * 500)
    assert spoken.endswith("sentence.") and MAX_CHARS - 25 < len(spoken) <= MAX_CHARS
    assert len(shorten("x" * 9000)) == MAX_CHARS


def test_the_waveform_tells_sound_from_silence():
    recording = parse_recording(tone())
    assert recording.duration_ms == 2000
    assert min(recording.waveform[2:48]) > 2 * max(recording.waveform[60:])


@given(st.integers(0, 400), st.binary(max_size=40), st.integers(0, 3000))
def test_a_damaged_recording_is_refused_or_described_within_bounds(position, noise, cut):
    data = tone()[:position] + noise + tone()[position + len(noise) : len(tone()) - cut]
    if recording := parse_recording(data):
        assert recording.duration_ms > 0 and 0 < len(recording.waveform) <= 100
        assert all(0 <= value <= 1024 for value in recording.waveform)


async def test_what_a_server_sends_is_converted_or_refused_with_the_cause():
    async with open_media_server() as server:
        settings = SpeechSettings(**server.table("speaker"))
        server.response = {"body": tone("wav")}
        recording = await Synthesizer().speak(settings, "Hello", None, 10**6)
        assert recording.data.startswith(b"OggS") and recording.duration_ms == 2000
        for response, cause in [
            ({"text": "<html>Sign in</html>"}, "sent no sound"),
            ({"body": bytes(10**6 + 1)}, "limits.attachment_bytes"),
            ({"status": 400}, "speech.voice"),
        ]:
            server.response = response
            with pytest.raises(ServiceError, match=cause):
                await Synthesizer().speak(settings, "Hello", None, 10**6)


async def test_an_unknown_local_voice_is_named():
    settings = SpeechSettings(provider="local", name="en_US-ljspeech-medium")
    with pytest.raises(ServiceError, match='"alloy" is not a Piper voice'):
        await Synthesizer().speak(settings, "Hello", "alloy", 10**6)
