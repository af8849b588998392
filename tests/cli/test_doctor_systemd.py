"""`cornbot doctor` sees what the system unit's user and walls keep from the service."""

import os
import re
from pathlib import Path

import pytest

from cornbot.cli.diagnostics.systemd import check_unit
from cornbot.config import load_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def faults(tmp_path):
    def faults(drop_in, vault="/srv/cornbot/vault-of-a-test", mode=0o644):
        config, environ = tmp_path / "config.toml", {"SYSTEMD_UNIT_PATH": str(tmp_path)}
        example = (ROOT / "config.example.toml").read_text()
        config.write_text(f'{example}[storage]\nvault = "{vault}"')
        config.chmod(mode)
        unit = (ROOT / "systemd/cornbot.service").read_text().replace("/etc/cornbot", str(tmp_path))
        (tmp_path / "cornbot.service").write_text(f"{unit}[Service]\nUser=\n{drop_in}")
        findings = list(check_unit(config, load_settings(config, environ=environ), environ))
        assert findings
        return "\n".join(finding.text for finding in findings if finding.failed)

    return faults


def test_a_home_folder_is_hidden_until_it_is_bound(faults):
    vault = "/home/kim/vault"
    assert f"BindPaths={vault}" in faults(f"ReadWritePaths={vault}", vault)
    assert faults(f"ProtectHome=tmpfs\nBindPaths={vault}", vault) == ""


def test_the_service_s_user_must_exist_and_reach_its_files(faults, tmp_path):
    assert "systemd-sysusers" in faults("User=no-such-user")
    another = f"User={os.getuid() + 1}"
    assert faults(another) == ""
    assert re.search(r"cannot read .*config\.toml\. Run: chown", faults(another, mode=0o600))
    (vault := tmp_path / "vault").mkdir(mode=0o755)
    opened = f"{another}\nProtectHome=no\nReadWritePaths={vault}"
    assert f"cannot write to {vault}. Run: chown" in faults(opened, vault)


def test_the_folder_for_workspaces_must_be_made_first(tmp_path):
    config, top = tmp_path / "config.toml", tmp_path / "srv"
    example = (ROOT / "config.example.toml").read_text()
    config.write_text(f'{example}[workspaces.notes]\npath = "{top}/notes"')
    (tmp_path / "cornbot.service").write_text(f"ExecStart=run {config}\nReadWritePaths=-{top}")
    environ = {"SYSTEMD_UNIT_PATH": str(tmp_path)}
    settings = load_settings(config, environ=environ)
    [finding] = check_unit(config, settings, environ)
    assert finding.failed and f"install -d -o root -m700 {top}" in finding.text
    top.mkdir()
    assert not any(finding.failed for finding in check_unit(config, settings, environ))
