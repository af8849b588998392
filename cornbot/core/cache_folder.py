"""Find the folder for downloads that outlive the process, such as models."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return the cache folder that systemd gave the service, or else the user's."""
    if service_cache := os.environ.get("CACHE_DIRECTORY"):
        return Path(service_cache.split(":")[0])
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cornbot"


def download_environment() -> dict[str, str]:
    """Return the variables for a child that downloads a model, proxy settings included."""
    defaults = {"HF_HOME": str(cache_folder() / "huggingface")}
    return {**(defaults if os.environ.get("CACHE_DIRECTORY") else {}), **os.environ}
