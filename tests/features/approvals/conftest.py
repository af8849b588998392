from tests.db.conftest import db, open_db
from tests.features.workspaces.conftest import rig

__all__ = ["db", "open_db", "rig"]
