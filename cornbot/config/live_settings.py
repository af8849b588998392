"""Hold the current settings, which a reload replaces."""

from cornbot.config.settings import Settings


class LiveSettings:
    """Read `current` at each use. Room aliases in it have been resolved to ids where possible."""

    def __init__(self, settings: Settings) -> None:
        self.current = settings
