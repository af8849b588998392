"""Find and apply numbered schema changes. Each is committed together with its number."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cornbot.core.errors import ConfigError
from cornbot.db.interface import Tx


@dataclass(frozen=True, slots=True)
class Migration:
    number: int
    sql: str
    """May use the placeholders `{serial}` and `{blob}` for column types that vary by database."""

    def apply(self, tx: Tx, types: Mapping[str, str]) -> None:
        for statement in re.sub(r"--.*", "", self.sql).split(";"):
            if statement.strip():
                tx.execute(re.sub(r"\{(\w+)\}", lambda found: types[found[1]], statement))
        tx.execute("INSERT INTO migrations VALUES (?, ?)", self.number, tx.now)


def known_migrations() -> list[Migration]:
    """Return the core's and the features' migrations, which share one sequence of numbers."""
    package = Path(__file__).parents[1]
    files = [*package.glob("db/schema/*.sql"), *package.glob("features/*/schema/*.sql")]
    found = [Migration(int(file.name[:4]), file.read_text("utf-8")) for file in files]
    return sorted(found, key=lambda migration: migration.number)


def pending_migrations(tx: Tx, known: Sequence[Migration], where: str) -> list[Migration]:
    """Return the migrations not yet applied. Raises ConfigError for a newer schema."""
    tx.execute(
        "CREATE TABLE IF NOT EXISTS migrations"
        " (number BIGINT PRIMARY KEY, applied_at DOUBLE PRECISION NOT NULL)"
    )
    applied = {number for (number,) in tx.all("SELECT number FROM migrations")}
    if applied and max(applied) > known[-1].number:
        raise ConfigError(
            f"{where} has schema version {max(applied)}, but this cornbot knows only versions up "
            f"to {known[-1].number}. Upgrade cornbot, or restore a backup made by this version."
        )
    return [migration for migration in known if migration.number not in applied]
