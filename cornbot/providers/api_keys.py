"""Which API key a model is called with."""

import os

from cornbot.config.value_types import is_openai_itself
from cornbot.core.executor_types import Model


def key_variable(model: Model) -> str | None:
    """Return the environment variable for the model's key, or None if no key is required."""
    if model.provider == "anthropic":
        return "ANTHROPIC_API_KEY"
    if model.provider == "openai" and is_openai_itself(model.base_url):
        return "OPENAI_API_KEY"
    return None


def api_key(model: Model) -> str | None:
    # Ollama needs a key only for its hosted service.
    variable = "OLLAMA_API_KEY" if model.provider == "ollama" else key_variable(model)
    key = model.api_key or (os.environ.get(variable) if variable else None)
    return (key or "").strip() or None
