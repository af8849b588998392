"""Derive the settings in force from the configuration file.

Room aliases are replaced with room ids, and then each feature may extend the settings. The resolved
aliases are stored in the database, so that a worker, or a gateway whose homeserver is down, has
them too.
"""

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.db import key_value
from cornbot.db.interface import Database, Tx
from cornbot.feature_set import FeatureSet
from cornbot.matrix import room_aliases_in_config
from cornbot.matrix.client import Client

ALIASES = "aliases"


class EffectiveSettings:
    """Holds the settings as written in the file (`written`) and as they are in force (`live`)."""

    def __init__(self, settings: Settings, db: Database, features: FeatureSet) -> None:
        self._features = features
        self._db = db
        self._known: dict[str, str] = {}
        self.written = settings
        self.live = LiveSettings(settings)

    def room_id(self, room: str) -> str:
        """Return the id of an alias that the configuration names, or else `room` itself."""
        return self._known.get(room, room)

    def apply(self) -> None:
        """Recompute `live` from the written settings, the known aliases and the features."""
        settings = room_aliases_in_config.with_rooms(self.written, self.room_id)
        self.live.current = self._features.extend_settings(settings)

    async def load(self) -> None:
        """Load the aliases that were last resolved from the database, and apply them."""
        self._known = await self._db.read(lambda tx: key_value.get(tx, ALIASES)) or {}
        self.apply()

    async def resolve(self, client: Client, settings: Settings | None = None) -> None:
        """Look the aliases up, and then put `settings` in force if any are given."""
        named = room_aliases_in_config.aliases_in(settings or self.written)
        found = await room_aliases_in_config.resolve(client, named, self._known)
        changed, self._known = found != self._known, found
        if changed or settings:
            self.written = settings or self.written
            self.apply()
        if changed:
            await self._db.write(lambda tx: _publish(tx, found))


def _publish(tx: Tx, known: dict[str, str]) -> None:
    key_value.put(tx, ALIASES, known)
    tx.signal(ALIASES)
