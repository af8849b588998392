"""Two Synapses that federate over links that can be cut."""

import asyncio
import contextlib
from dataclasses import dataclass

from cornbot.demo.child_process import free_port
from tests.conftest import THRIFTY
from tests.support.federation import FederatingSynapse

SETTINGS = THRIFTY | {"caches": {"global_factor": 10}, "event_cache_size": "50K"}


class Link:
    """Passes TCP connections on to a server's federation port, unless it is down."""

    def __init__(self):
        self.port, self.target_port = free_port(), None
        self.refusals = 0
        self._is_up, self._writers = True, set()

    async def start(self):
        self._listener = await asyncio.start_server(self._connect, "127.0.0.1", self.port)

    def stop(self):
        self._listener.close()
        self.cut()

    def cut(self):
        self._is_up = False
        for writer in self._writers:
            writer.transport.abort()

    def mend(self):
        self._is_up = True

    async def _connect(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if not self._is_up:
                self.refusals += 1
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while (data := await reader.read(2**16)) and self._is_up:
                writer.write(data)
                await writer.drain()
        self._writers.remove(writer)


@dataclass
class Servers:
    home: FederatingSynapse
    """The bot's."""
    far: FederatingSynapse
    links: list[Link]


async def start_servers(folder, stack):
    links, pair = [Link(), Link()], []
    for name, link in zip(["home", "far"], links, strict=True):
        (folder / name).mkdir()
        server = FederatingSynapse(folder / name, SETTINGS, public_port=link.port)
        link.target_port = server.federation_port
        await link.start()
        stack.callback(link.stop)
        stack.push_async_callback(server.stop)
        pair.append(server)
    home, far = pair
    home.federate_with(far)
    far.federate_with(home)
    await asyncio.gather(home.start(), far.start())
    return Servers(home, far, links)
