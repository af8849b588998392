"""Someone whose client is matrix-js-sdk with its Rust crypto, as in Element."""

import asyncio
import contextlib
import fcntl
import json
import subprocess
from pathlib import Path

import pytest

from tests.support.timeline import shown
from tests.support.waiting import DEADLINE, eventually

FOLDER = Path(__file__).parent


class Element:
    def __init__(self, process, account):
        self._process, self._turn = process, asyncio.Lock()
        self.user_id, self.device_id = account.user_id, account.device_id

    async def call(self, command, **parameters):
        """Run one of the commands in client.js."""
        async with self._turn, asyncio.timeout(DEADLINE):
            line = json.dumps({"command": command, **parameters}) + "\n"
            self._process.stdin.write(line.encode())
            answer = json.loads(await self._process.stdout.readline() or '{"error": "Node ended"}')
        assert "error" not in answer, answer["error"]
        return answer["result"]

    async def meet(self, room, *others):
        """Wait until this client knows that the room is encrypted, and who is in it."""

        async def knows():
            return {o.user_id for o in others} <= set(await self.call("members", roomId=room.id))

        await eventually(knows)

    async def say(self, room, text, *, root=None, msgtype="m.text"):
        content = {"msgtype": msgtype, "body": text}
        return await self.call("say", roomId=room.id, root=root, content=content)

    async def events(self, room):
        """Oldest first. One that it cannot decrypt has a "failure"."""
        return await self.call("events", roomId=room.id)

    async def messages(self, room):
        return shown(await self.events(room))

    async def wait_for(self, room, matches):
        async def found():
            events = await self.events(room)
            message = next(filter(matches, shown(events)), None)
            assert message, ([m.text for m in shown(events)], [e.get("failure") for e in events])
            return message

        return await eventually(found)

    async def ask(self, room, text, *, root=None):
        asked = await self.say(room, text, root=root)
        return await self.wait_for(room, lambda message: message.answers(asked))

    async def close(self):
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()


@pytest.fixture(scope="session")
def node(program):
    """Node, with the locked packages installed beside client.js."""
    path = program("node")
    with (FOLDER / "package-lock.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (FOLDER / "node_modules" / ".package-lock.json").exists():
            install = [program("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(install, cwd=FOLDER, check=True)
    return path


@pytest.fixture
def new_element(node, synapse, cleanup):
    """`await new_element(account)` starts the client on that account's device."""

    async def make(account, *, signed_only=False):
        process = await asyncio.create_subprocess_exec(
            node,
            # Optimising the WebAssembly costs more time than a test could win back.
            "--liftoff-only",
            FOLDER / "client.js",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            limit=2**26,
        )
        element = Element(process, account)
        cleanup.push_async_callback(element.close)
        await element.call(
            "start",
            baseUrl=synapse.url,
            userId=account.user_id,
            deviceId=account.device_id,
            accessToken=account.access_token,
            signedOnly=signed_only,
        )
        return element

    return make
