"""A private Synapse on loopback, for the demo, the tests and the benchmarks."""

import base64
import hmac
import json
import secrets
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aiohttp

from cornbot.demo.child_process import LaunchError, Process, free_port, responds

SERVER_NAME = "localhost"
UNLIMITED = {"per_second": 10_000, "burst_count": 10_000}


@dataclass(frozen=True)
class Account:
    user_id: str
    password: str
    access_token: str
    device_id: str


class Synapse:
    """A Synapse process with its data in `folder`. `settings` override its configuration.

    Rate limits are off, except the one on messages, which `register` lifts for each user.
    """

    def __init__(
        self, folder: Path, cache: Path, settings: Mapping[str, Any] | None = None
    ) -> None:
        self.folder, self._cache, self._settings = folder, cache, settings or {}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process: Process | None = None
        self.shared_secret = secrets.token_hex()
        self._signing_key = base64.b64encode(secrets.token_bytes(32)).decode().rstrip("=")
        self._admin_token = ""

    async def start(self) -> Process:
        """Start the server, or start it again with the same port and data."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = self.folder / "homeserver.db"
        if not database.exists():
            shutil.copyfile(await self._empty_database(), database)
        self.process = Process(
            "Synapse",
            [sys.executable, "-m", "synapse.app.homeserver", "-c", self._write_config(self.folder)],
            self.folder / "synapse.log",
            cwd=self.folder,
        )
        await self.process.until(lambda: responds(f"{self.url}/_matrix/client/versions"))
        if not self._admin_token:
            self._admin_token = (await self._create("admin", admin=True)).access_token
        return self.process

    async def stop(self) -> None:
        if self.process:
            await self.process.stop(grace=10)

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    async def register(self, name: str, *, rate_limited: bool = False) -> Account:
        account = await self._create(name, admin=False)
        if not rate_limited:
            await self.rate_limit(account.user_id, on=False)
        return account

    async def rate_limit(self, user_id: str, *, on: bool = True) -> None:
        """Apply or lift Synapse's default limit: ten events at once, then one in 5 s."""
        await self.admin(
            "DELETE" if on else "POST",
            f"v1/users/{user_id}/override_ratelimit",
            {"messages_per_second": 0, "burst_count": 0},
        )

    async def admin(self, method: str, path: str, body: object = None) -> Any:
        """Call Synapse's admin API."""
        url = f"{self.url}/_synapse/admin/{path}"
        headers = {"Authorization": f"Bearer {self._admin_token}"} if self._admin_token else {}
        async with aiohttp.request(method, url, json=body, headers=headers) as response:
            if not response.ok:
                raise LaunchError(f"Synapse refused {method} {path}: {await response.text()}")
            return await response.json()

    async def _create(self, name: str, *, admin: bool) -> Account:
        password = secrets.token_urlsafe(12)
        nonce = (await self.admin("GET", "v1/register"))["nonce"]
        signed = "\0".join([nonce, name, password, "admin" if admin else "notadmin"])
        mac = hmac.new(self.shared_secret.encode(), signed.encode(), "sha1").hexdigest()
        made = await self.admin(
            "POST",
            "v1/register",
            {"nonce": nonce, "username": name, "password": password, "admin": admin, "mac": mac},
        )
        return Account(made["user_id"], password, made["access_token"], made["device_id"])

    async def _empty_database(self) -> Path:
        """Return the path of an empty Synapse database that already has its tables.

        Creating the tables takes several times as long as starting Synapse, so the file is cached
        for each version of Synapse.
        """
        cached = self._cache / f"synapse-{version('matrix-synapse')}.db"
        if not cached.exists():
            self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._cache) as name:
                folder = Path(name)
                command = [sys.executable, "-m", "synapse._scripts.update_synapse_database"]
                command += ["--database-config", str(self._write_config(folder))]
                command += ["--run-background-updates"]
                await Process("Synapse's migration", command, self.folder / "synapse.log").finish()
                (folder / "homeserver.db").replace(cached)
        return cached

    def _write_config(self, folder: Path) -> Path:
        # The files are written as JSON, which is valid YAML, so no YAML writer is needed.
        logging = {
            "version": 1,
            "handlers": {"out": {"class": "logging.StreamHandler"}},
            "root": {"level": "WARNING", "handlers": ["out"]},
        }
        (folder / "logging.yaml").write_text(json.dumps(logging))
        listener = {"port": self.port, "bind_addresses": ["127.0.0.1"], "type": "http"}
        config = {
            "server_name": SERVER_NAME,
            "public_baseurl": self.url,
            "listeners": [{**listener, "resources": [{"names": ["client"]}]}],
            "database": {"name": "sqlite3", "args": {"database": str(folder / "homeserver.db")}},
            "media_store_path": str(folder / "media"),
            "log_config": str(folder / "logging.yaml"),
            "signing_key": f"ed25519 a_demo {self._signing_key}",
            "macaroon_secret_key": self.shared_secret,
            "registration_shared_secret": self.shared_secret,
            "report_stats": False,
            "trusted_key_servers": [],
            "federation_domain_whitelist": [],
            "presence": {"enabled": False},
            "push": {"enabled": False},
            "bcrypt_rounds": 4,
            "rc_login": dict.fromkeys(["address", "account", "failed_attempts"], UNLIMITED),
            "rc_joins": dict.fromkeys(["local", "remote"], UNLIMITED),
            "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], UNLIMITED),
            "rc_joins_per_room": UNLIMITED,
            "rc_room_creation": UNLIMITED,
            **self._settings,
        }
        path = folder / "homeserver.yaml"
        path.write_text(json.dumps(config))
        return path
