"""Read, validate and explain the configuration file."""

from cornbot.config.loading import find_config, load_settings

__all__ = ["find_config", "load_settings"]
