"""Synapses that federate with each other on loopback."""

import json
import secrets
import shutil
import time
from pathlib import Path

from cornbot.core.cache_folder import cache_folder
from cornbot.demo.child_process import free_port
from cornbot.demo.synapse import Synapse
from tests.support.certificate import write_certificate
from tests.support.person import Person


class FederatingSynapse(Synapse):
    """Its server name is the address of its federation listener, so it needs no DNS."""

    def __init__(self, folder, settings, public_port=None):
        """With `public_port`, it is named after a relay that the caller runs on that port."""
        self.federation_port = free_port()
        self.name = f"127.0.0.1:{public_port or self.federation_port}"
        super().__init__(folder, cache_folder())
        # Synapse runs in its folder, and so finds the module there.
        shutil.copy(Path(__file__).with_name("join_race.py"), folder)
        self._service_token = secrets.token_hex()
        certificate = write_certificate(folder / "tls.pem")
        listener = {"bind_addresses": ["127.0.0.1"], "type": "http"}
        self._settings = {
            **settings,
            "server_name": self.name,
            "listeners": [
                {**listener, "port": self.port, "resources": [{"names": ["client"]}]},
                {
                    **listener,
                    "port": self.federation_port,
                    "tls": True,
                    "resources": [{"names": ["federation"]}],
                },
            ],
            "tls_certificate_path": certificate,
            "tls_private_key_path": certificate,
            "federation_verify_certificates": False,
            "ip_range_blacklist": [],
            "app_service_config_files": [self._write_registration()],
            "modules": [{"module": "join_race.JoinRace", "config": {"folder": str(folder)}}],
            "rc_federation": {"sleep_limit": 10_000, "reject_limit": 10_000, "concurrent": 100},
            "federation": {
                "destination_min_retry_interval": "1s",
                "destination_max_retry_interval": "1s",
                "max_long_retries": 0,
                "max_short_retries": 0,
            },
        }

    def federate_with(self, other):
        """From its next start, talk to that server and to no other."""
        self._settings["federation_domain_whitelist"] = [self.name, other.name]

    async def person(self, name, cleanup):
        person = Person(self.url, await self.register(f"{name}-{secrets.token_hex(4)}"))
        cleanup.push_async_callback(person.close)
        return person

    async def say_in_the_past(self, room, text, seconds):
        """Send a message as the room's person, dated so many seconds ago."""
        query = {"user_id": room.person.user_id, "ts": str(int((time.time() - seconds) * 1000))}
        sent = await room.request(
            *("PUT", "send", "m.room.message", secrets.token_hex(8)),
            body={"msgtype": "m.text", "body": text},
            query=query,
            headers={"Authorization": f"Bearer {self._service_token}"},
        )
        return sent["event_id"]

    def _write_registration(self):
        """Only an application service may choose an event's timestamp."""
        registration = {
            "id": "backdating",
            "url": None,
            "as_token": self._service_token,
            "hs_token": secrets.token_hex(),
            "sender_localpart": "backdating",
            "namespaces": {"users": [{"regex": "@.*", "exclusive": False}]},
        }
        (path := self.folder / "backdating.yaml").write_text(json.dumps(registration))
        return str(path)
