"""Every release reads the first form of the encryption store. Never make the sample anew."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from cornbot.config.settings import MatrixSettings
from cornbot.core.clock import Clock
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import Crypto


async def test_its_account_sessions_and_room_keys_still_work(tmp_path):
    sample = json.loads(Path(__file__).with_name("first_store.json").read_text())
    (tmp_path / "crypto").mkdir()
    with closing(sqlite3.connect(tmp_path / "crypto" / "cornbot.db")) as db:
        db.executescript("\n".join(sample["sql"]))
    client = Client("http://127.0.0.1:1", Clock())
    client.user_id, client.device_id = "@bot:example.org", "BOT"
    settings = MatrixSettings(user_id=client.user_id, password="unused")

    crypto = await Crypto.open(client, settings, tmp_path, client.clock)
    try:
        await crypto.receive({"to_device": {"events": [sample["to_device"]]}})
        clear = [await crypto.decrypt("!room", event) for event in sample["events"]]
    finally:
        await crypto.close()
    assert [event["content"]["body"] for event in clear] == ["old", "new"]
