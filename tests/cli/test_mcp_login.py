"""Where `cornbot mcp-login` keeps its tokens. The workspaces' OAuth tests do the signing in."""

from pathlib import Path

import pytest

from cornbot.cli.mcp_login import _host_settings

UNIT = Path(__file__).parents[2] / "systemd/cornbot-worker@.service"
CONFIG = """
matrix.user_id = "@bot:x"
access.operators = ["@kim:x"]
models.default = { provider = "ollama", name = "small" }
workspaces.notes = { path = "notes", rooms = ["*"], worker = "one" }
storage.database_url = "postgresql://127.0.0.1:1/unused"
"""


@pytest.mark.parametrize(
    ("extra", "folder"),
    [("", "/var/lib/cornbot-worker-one"), ('storage.dir = "/srv/state"', "/srv/state")],
)
def test_tokens_go_to_the_state_folder_of_the_hosting_worker(tmp_path, monkeypatch, extra, folder):
    (config := tmp_path / "worker.toml").write_text(CONFIG + extra)
    (tmp_path / "notes").mkdir()
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/etc/cornbot", str(tmp_path)))
    monkeypatch.setenv("SYSTEMD_UNIT_PATH", str(tmp_path))
    assert _host_settings(config, "notes").storage.dir == Path(folder)
