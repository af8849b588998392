from tests.db.conftest import db, open_db

__all__ = ["db", "open_db"]
