"""The SQLite and PostgreSQL drivers, migrations, backups, and queries on the core's tables."""
