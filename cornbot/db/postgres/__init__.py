"""The PostgreSQL driver, through which a gateway and its workers share one database."""

from importlib.util import find_spec

from cornbot.core.errors import ConfigError

if not (find_spec("psycopg") and find_spec("procrastinate")):
    raise ConfigError(
        "storage.database_url needs the postgres extra. In cornbot's source folder, run: "
        'pip install ".[postgres]"'
    )

from cornbot.db.postgres.database import PostgresDatabase

__all__ = ["PostgresDatabase"]
