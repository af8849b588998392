"""Transcribe speech, with an OpenAI-compatible server or a local Whisper model."""

import asyncio
import importlib.util
from dataclasses import dataclass

from cornbot.config.settings import VoiceSettings
from cornbot.config.value_types import is_openai_itself
from cornbot.core.cache_folder import cache_folder, download_environment
from cornbot.core.ids import derived_id
from cornbot.media.child_process import run_in_child
from cornbot.media.errors import UnreadableError
from cornbot.media.file_types import audio_extension
from cornbot.media.openai_media_client import Service, ServiceError, openai_client

_CONVERT_SECONDS = 120
_INSTALL_SECONDS = 1800
_LOCAL_SECONDS = 600
_SERVICE = Service(
    "transcription server",
    table="voice",
    seconds=240,
    retries=2,
    if_refused="It may be damaged, too long, or in a format that the server does not take.",
)


@dataclass(frozen=True, slots=True)
class _Recording:
    data: bytes
    extension: str


def transcription_problem(settings: VoiceSettings) -> str | None:
    """Return why these settings cannot work, or None. It does not use the network."""
    if settings.provider == "local" and not importlib.util.find_spec("faster_whisper"):
        return 'Local transcription needs the voice extra: pip install ".[voice]".'
    if (
        settings.provider == "openai"
        and is_openai_itself(settings.base_url)
        and not settings.api_key
    ):
        return "Transcription by OpenAI needs voice.api_key, or voice.base_url for another server."
    return None


class Transcriber:
    """Turns recordings into text. A local model is loaded anew for each, to save memory."""

    def __init__(self) -> None:
        # Whisper keeps several cores busy, so it gets one recording at a time.
        self._whisper_lock = asyncio.Lock()

    async def transcribe(self, settings: VoiceSettings, data: bytes) -> str:
        """Return the transcript. Raises UnreadableError on failure, or if there is no speech."""
        extension = audio_extension(data)
        if extension is None:
            raise UnreadableError("It is damaged, or not a kind of recording that I know.")
        if problem := transcription_problem(settings):
            raise UnreadableError(problem)
        if settings.provider == "openai":
            text = await _ask_server(settings, await _convert_for_server(settings, data, extension))
        else:
            async with self._whisper_lock:
                text = await _run_whisper(settings, data)
        if not text.strip():
            raise UnreadableError("I heard no speech in it.")
        return text.strip()


async def _run_whisper(settings: VoiceSettings, data: bytes) -> str:
    folder = cache_folder() / derived_id("whisper", settings.name)
    if not (folder / "model.bin").is_file():
        await run_in_child(
            "cornbot.media.whisper_installer",
            b"",
            *(settings.name, str(folder)),
            seconds=_INSTALL_SECONDS,
            environment=download_environment(),
        )
    text = await run_in_child(
        "cornbot.media.whisper_transcriber",
        data,
        *(str(folder), settings.language or ""),
        seconds=_LOCAL_SECONDS,
    )
    return text.decode()


async def _convert_for_server(settings: VoiceSettings, data: bytes, extension: str) -> _Recording:
    """Convert the recording to FLAC if OpenAI does not accept its format."""
    # 3GP begins like M4A, but usually holds AMR.
    kind = "3gp" if data[4:10] == b"ftyp3g" else extension
    if kind not in ("3gp", "aac", "amr"):
        return _Recording(data, extension)
    if importlib.util.find_spec("av"):
        flac = await run_in_child("cornbot.media.audio_decoder", data, seconds=_CONVERT_SECONDS)
        return _Recording(flac, "flac")
    if is_openai_itself(settings.base_url):
        raise UnreadableError(
            f"OpenAI does not take {kind.upper()} recordings. Send it as Ogg, MP3, M4A or WAV. "
            'An operator can have me convert them: pip install ".[voice]".'
        )
    # Many other servers decode whatever FFmpeg can.
    return _Recording(data, extension)


async def _ask_server(settings: VoiceSettings, recording: _Recording) -> str:
    try:
        async with openai_client(settings, _SERVICE) as client:
            from openai import omit

            answer = await client.audio.transcriptions.create(
                model=settings.name,
                # Servers choose their decoder by the extension.
                file=(f"voice.{recording.extension}", recording.data),
                language=settings.language or omit,
            )
    except ServiceError as error:
        raise UnreadableError(str(error)) from None
    text = getattr(answer, "text", None)
    if not isinstance(text, str):
        raise UnreadableError("The transcription server sent no transcript. Check voice.base_url.")
    return text
