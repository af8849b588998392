import os

import pytest

from cornbot.config.settings import StorageSettings
from cornbot.core.errors import StorageError
from cornbot.db.cli_connection import has_database


def test_a_state_folder_that_cannot_be_read_is_not_taken_for_an_empty_one(tmp_path, monkeypatch):
    storage = StorageSettings(dir=tmp_path, vault=tmp_path / "vault")
    assert not has_database(storage)
    # Root may read every folder, so the refusal is imitated.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(StorageError, match="Run this as cornbot's user"):
        has_database(storage)
