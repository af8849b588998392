"""Where local speech models are downloaded to and kept."""

import os
from pathlib import Path

from cornbot.core.cache_folder import cache_folder


def folder() -> Path:
    """Return systemd's cache folder if it is set, or else the user's cache folder.

    A systemd service cannot write to its home folder.
    """
    service_cache = os.environ.get("CACHE_DIRECTORY")
    return Path(service_cache.split(":")[0]) if service_cache else cache_folder()


def download_environment() -> dict[str, str]:
    """Return the variables for a child that downloads a model, proxy settings included."""
    defaults = {"HF_HOME": str(folder() / "huggingface")}
    return {**(defaults if os.environ.get("CACHE_DIRECTORY") else {}), **os.environ}
