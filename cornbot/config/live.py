"""The settings in force, which a reload replaces."""

from cornbot.config.settings import Settings


class LiveSettings:
    """Read `current` at each use. In it, every room alias that resolves is a room id."""

    def __init__(self, settings: Settings) -> None:
        self.current = settings
