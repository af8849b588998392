"""A child process that finds a Piper voice, and downloads it the first time."""

import re
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from cornbot.media.child_process import child_main
from cornbot.media.errors import UnreadableError

_REPOSITORY = "rhasspy/piper-voices"
_VOICE_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")


def convert(_: bytes, voice: str) -> bytes:
    """Return the path of the voice's model file. Its configuration file is in the same folder."""
    if Path(voice).is_file() and Path(f"{voice}.json").is_file():
        return voice.encode()
    if not (parts := _VOICE_NAME.fullmatch(voice)):
        raise UnreadableError(
            f'"{voice}" is not a Piper voice. An operator should set a name such as '
            "en_US-ljspeech-medium, or the path of an .onnx file that has its .onnx.json beside it."
        )
    locale, language, speaker, quality = parts.groups()
    name = f"{language}/{locale}/{speaker}/{quality}/{voice}.onnx"
    # A voice that is here already must work without the network.
    paths = [try_to_load_from_cache(_REPOSITORY, file) for file in (name, f"{name}.json")]
    if all(isinstance(path, str) for path in paths):
        return str(paths[0]).encode()
    try:
        hf_hub_download(_REPOSITORY, f"{name}.json")
        return str(hf_hub_download(_REPOSITORY, name)).encode()
    except Exception:  # The hub's client lets its HTTP library's errors through.
        raise UnreadableError(
            f"The voice {voice} could not be downloaded. "
            "An operator should check its name and the network."
        ) from None


if __name__ == "__main__":
    child_main(convert)
