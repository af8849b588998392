"""Turn text into a recording, with an OpenAI-compatible server or a local Piper voice."""

import asyncio
from importlib.util import find_spec

from cornbot.config.settings import SpeechSettings
from cornbot.core.cache_folder import download_environment
from cornbot.features.speech.ogg_metadata import Recording, parse_recording
from cornbot.media.child_process import run_in_child
from cornbot.media.errors import TimeLimitError, UnreadableError
from cornbot.media.file_types import audio_extension
from cornbot.media.openai_media_client import (
    Service,
    ServiceError,
    missing_key,
    openai_client,
    read_body,
)

_PACKAGE = "cornbot.features.speech"
_DEFAULT_SERVER_VOICE = "alloy"
_DOWNLOAD_SECONDS = 900
_PIPER_SECONDS = 300
_ENCODE_SECONDS = 60
_INSTALL = 'pip install ".[speech]"'
_SERVICE = Service(
    "speech server",
    table="speech",
    seconds=180,
    retries=2,
    if_refused="An operator should check speech.name and speech.voice.",
)


def speech_problem(settings: SpeechSettings) -> str | None:
    """Return why these settings cannot work, or None. It does not use the network."""
    if settings.provider == "local" and not all(map(find_spec, ("piper", "av", "huggingface_hub"))):
        return f"A local voice needs the speech extra: {_INSTALL}."
    return missing_key(settings, "speech")


class Synthesizer:
    """Speaks text. A local voice is loaded anew each time, so it takes no memory in between."""

    def __init__(self) -> None:
        # Piper keeps several cores busy, so it gets one answer at a time.
        self._piper_lock = asyncio.Lock()

    async def speak(
        self, settings: SpeechSettings, text: str, voice: str | None, max_bytes: int
    ) -> Recording:
        """Synthesise `text` as an Ogg Opus recording. Raises ServiceError."""
        if problem := speech_problem(settings):
            raise ServiceError(problem)
        try:
            if settings.provider == "local":
                async with self._piper_lock:
                    sound = await _run_piper(voice or settings.name, text)
            else:
                sound = await _ask_server(settings, text, voice, max_bytes)
            return await _to_recording(sound)
        except TimeLimitError:
            raise ServiceError("It took too long. Try again later.") from None
        except UnreadableError as error:
            raise ServiceError(str(error)) from None


async def _run_piper(voice: str, text: str) -> bytes:
    model = await run_in_child(
        f"{_PACKAGE}.piper_voice_download",
        b"",
        voice,
        seconds=_DOWNLOAD_SECONDS,
        environment=download_environment(),
    )
    return await run_in_child(
        f"{_PACKAGE}.piper_runner",
        text.encode(errors="replace"),
        model.decode(),
        seconds=_PIPER_SECONDS,
    )


async def _ask_server(settings: SpeechSettings, text: str, voice: str | None, limit: int) -> bytes:
    async with (
        openai_client(settings, _SERVICE) as client,
        client.audio.speech.with_streaming_response.create(
            model=settings.name,
            input=text,
            voice=voice or _DEFAULT_SERVER_VOICE,
            response_format="opus",
        ) as response,
    ):
        return await read_body(response.iter_bytes(), limit, _SERVICE)


async def _to_recording(sound: bytes) -> Recording:
    """Convert the sound to Ogg Opus if needed. Piper and some servers give another format."""
    if recording := await asyncio.to_thread(parse_recording, sound):
        return recording
    if extension := audio_extension(sound):
        if not find_spec("av"):
            raise ServiceError(
                f"The speech server sent {extension.upper()} that is not Opus. "
                f"An operator can have me convert it: {_INSTALL}."
            )
        sound = await run_in_child(f"{_PACKAGE}.opus_encoder", sound, seconds=_ENCODE_SECONDS)
        if recording := parse_recording(sound):
            return recording
    raise ServiceError("The speech server sent no sound. An operator should check speech.base_url.")
