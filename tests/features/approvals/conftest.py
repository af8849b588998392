from tests.db.conftest import db, open_db
from tests.features.workspaces.conftest import harness

__all__ = ["db", "harness", "open_db"]
