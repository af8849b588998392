"""One process to a state folder."""

import subprocess
import sys
from pathlib import Path

import pytest

from cornbot.core.errors import StorageError
from cornbot.db.state_lock import FolderInUse, state_lock

HOLD = """
import pathlib, sys
from cornbot.db.state_lock import state_lock
with state_lock(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def test_a_folder_is_refused_while_its_holder_lives_and_free_once_it_is_killed(tmp_path):
    folder = tmp_path / "state"
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(FolderInUse, match=f"process {holder.pid}"), state_lock(folder):
            pass
        holder.kill()
    with state_lock(folder):
        assert folder.stat().st_mode & 0o777 == 0o700


def test_a_folder_that_cannot_be_made_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"storage\.dir"), state_lock(tmp_path / "file" / "x"):
        pass
