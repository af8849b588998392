"""Backups are whole or refused, and a restore destroys nothing."""

import io
import os
import tarfile

import pytest

from cornbot.cli.diagnostics.storage import check_storage
from cornbot.config import load_settings
from cornbot.core.clock import Clock
from cornbot.db import key_value
from cornbot.db.postgres.database import PostgresDatabase
from cornbot.db.postgres.sqlite_import import RETIRED_NAME
from cornbot.db.sqlite import SqliteDatabase
from cornbot.db.state_lock import state_lock
from cornbot.demo.launch_daemon import write_config
from tests.cli.running import cli


def configure(folder, user_id="@bot:localhost", **storage):
    folder.mkdir(exist_ok=True)
    config = {
        "matrix": {"user_id": user_id, "password_env": "NOT_SET_HERE"},
        "access": {"operators": ["@me:localhost"]},
        "models": {"default": {"provider": "ollama", "name": "m"}},
        "storage": {"dir": "state", **storage},
    }
    write_config(folder / "config.toml", config)
    return folder / "config.toml"


async def stored(folder):
    db = await SqliteDatabase.open(folder / "state", Clock())
    try:
        return await db.read(lambda tx: key_value.get(tx, "token"))
    finally:
        await db.close()


@pytest.fixture
async def backup(tmp_path):
    """Taken of a database that is open, with its last write still in the log."""
    old = tmp_path / "old"
    config = configure(old, vault="notes")
    db = await SqliteDatabase.open(old / "state", Clock())
    await db.write(lambda tx: key_value.put(tx, "token", "s42"))
    (old / "state/login.json").write_text("{}")
    (old / "state" / RETIRED_NAME).touch()
    (old / "notes/room").mkdir(parents=True)
    (old / "notes/room/Grüße.md").write_text("archived")
    (old / "notes/link").symlink_to(config)
    assert (await cli("backup", "--config", config, tmp_path)).status == 0
    await db.close()
    [path] = tmp_path.glob("cornbot-*.tar.gz")
    return path


async def test_everything_comes_back_for_the_owner_alone(tmp_path, backup):
    new = tmp_path / "new"
    assert (await cli("restore", "--config", configure(new), backup)).status == 0
    assert await stored(new) == "s42"
    assert (new / "state/vault/room/Grüße.md").read_text() == "archived"
    assert (new / "state/login.json").exists()
    assert not (new / "state/vault/link").exists()
    assert not (new / "state" / RETIRED_NAME).exists()
    assert not [p for p in (backup, *(new / "state").rglob("*")) if p.stat().st_mode & 0o077]


async def test_state_is_replaced_only_when_asked_and_is_kept(tmp_path, backup):
    old = tmp_path / "old"
    (old / "state/cornbot.db").write_text("corrupt")
    (old / "notes/room/Grüße.md").write_text("edited since")
    restore = ("restore", "--config", old / "config.toml", backup)

    refused = await cli(*restore)
    assert (refused.status, "--replace" in refused.text) == (2, True)
    with state_lock(old / "state"):
        assert "Another cornbot" in (await cli(*restore, "--replace")).text
    assert (await cli(*restore, "--replace")).status == 0

    assert await stored(old) == "s42"
    assert [p.read_text() for p in old.glob("state/before-restore-*/cornbot.db")] == ["corrupt"]
    assert (old / "notes/room/Grüße.md").read_text() == "edited since"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("theirs", ["state", "config.toml", "."])
async def test_what_root_restores_belongs_to_the_service_s_user(tmp_path, backup, theirs):
    new = tmp_path / "new"
    config = configure(new, vault="srv/deep/vault")
    if theirs == "state":
        (new / "state").mkdir(mode=0o700)
    os.chown(new / theirs, 4242, 4243)
    assert (await cli("restore", "--config", config, backup)).status == 0
    made = [path for path in new.rglob("*") if path != config]
    assert new / "srv/deep/vault/room/Grüße.md" in made
    assert {(path.stat().st_uid, path.stat().st_gid) for path in made} == {(4242, 4243)}

    os.chown(new / "state/login.json", 0, 0)
    findings = check_storage(load_settings(config, storage_only=True).storage)
    [fault] = [finding.text for finding in findings if finding.failed]
    assert "login.json belongs to another user. Run: chown -R 4242:4243" in fault


async def test_a_folder_that_is_yet_to_be_made_gets_a_dated_file(tmp_path, backup):
    assert (await cli("backup", "-c", tmp_path / "old/config.toml", f"{tmp_path}/all/")).status == 0
    assert len(list(tmp_path.glob("all/cornbot-*.tar.gz"))) == 1


def with_a_member_leading_out(data):
    out = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(data)) as old, tarfile.open(None, "w:gz", out) as new:
        for member in old:
            new.addfile(member, old.extractfile(member))
        new.addfile(tarfile.TarInfo("state/../../../escaped"))
    return out.getvalue()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-8] + bytes(8),
        lambda data: b"not a backup",
        lambda data: b"",
        with_a_member_leading_out,
    ],
)
async def test_a_damaged_backup_changes_nothing(tmp_path, backup, spoil):
    backup.write_bytes(spoil(backup.read_bytes()))
    done = await cli("restore", "--config", configure(tmp_path / "new"), backup)
    assert (done.status, "is damaged" in done.text) == (2, True)
    assert {p.name for p in (tmp_path / "new").rglob("*")} == {"config.toml", "state", "lock"}


async def test_another_accounts_backup_is_refused(tmp_path, backup):
    done = await cli("restore", "--config", configure(tmp_path / "new", "@other:localhost"), backup)
    assert (done.status, "@bot:localhost" in done.text) == (2, True)


async def test_a_good_backup_is_never_replaced_by_a_bad_one(tmp_path, backup):
    config, good = tmp_path / "old/config.toml", backup.read_bytes()
    assert "not a cornbot backup" in (await cli("backup", "--config", config, config)).text
    assert (
        "nothing to back up" in (await cli("backup", "-c", configure(tmp_path / "x"), backup)).text
    )
    (tmp_path / "old/state/cornbot.db").write_text("corrupt" * 100)
    assert "is corrupt" in (await cli("backup", "--config", config, backup)).text
    assert backup.read_bytes() == good


async def test_postgresql_goes_into_the_same_file(tmp_path, postgres, program):
    program("pg_dump")
    first, second, out = postgres.create(), postgres.create(), tmp_path / "backup"
    db = await PostgresDatabase.open(first, Clock())
    await db.write(lambda tx: key_value.put(tx, "token", "s42"))
    assert (
        await cli("backup", "-c", configure(tmp_path / "a", database_url=first), out)
    ).status == 0
    await db.close()

    restore = ("restore", "-c", configure(tmp_path / "b", database_url=second), out)
    assert "holds nothing" in (await cli("sessions", *restore[1:3])).text
    assert (await cli(*restore)).status == 0
    db = await PostgresDatabase.open(second, Clock())
    assert await db.read(lambda tx: key_value.get(tx, "token")) == "s42"
    await db.close()
    assert "an empty database" in (await cli(*restore, "--replace")).text
