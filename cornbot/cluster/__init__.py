"""A gateway and its workers, joined by PostgreSQL."""
