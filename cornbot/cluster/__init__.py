"""A gateway and its workers, joined by PostgreSQL."""

# Before Procrastinate is imported, so that a missing extra is explained.
import cornbot.db.postgres  # noqa: F401
