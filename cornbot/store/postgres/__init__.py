"""The database on PostgreSQL, which several processes share."""

from cornbot.core.errors import ConfigError

try:
    from cornbot.store.postgres.database import PostgresDatabase
except ImportError as error:
    if not (error.name or "psycopg").startswith("psycopg"):
        raise
    raise ConfigError(
        "storage.database_url needs PostgreSQL's driver. "
        'Install cornbot with its postgres extra: pip install ".[postgres]"'
    ) from error

__all__ = ["PostgresDatabase"]
