"""Hold the current settings, which a reload replaces."""

from cornbot.config.settings import Settings


class LiveSettings:
    """Holds the settings in `current`. Read it at each use, because a reload replaces it.

    Room aliases in the settings have been resolved to room ids where possible.
    """

    def __init__(self, settings: Settings) -> None:
        self.current = settings
