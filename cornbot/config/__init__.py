"""The typed settings."""

from cornbot.config.loading import find_config, load_settings

__all__ = ["find_config", "load_settings"]
