"""A client of the HTTP API."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from cornbot.demo.child_process import free_port
from tests.support.waiting import DEADLINE

TOKEN = "a-token-for-these-tests-only"


@dataclass
class Event:
    id: int | None
    name: str
    data: dict


async def events(response):
    """The server-sent events of a response, as they come."""
    fields = {}
    async for line in response.content:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = value
        elif fields:
            index = int(fields["id"]) if "id" in fields else None
            yield Event(index, fields["event"], json.loads(fields["data"]))
            fields = {}


class Api:
    """Give `table` to the daemon as [http]. Paths without a leading slash are under /api/v2."""

    def __init__(self):
        self.table = {"listen": f"127.0.0.1:{free_port()}", "token": TOKEN}
        self.url = f"http://{self.table['listen']}"
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(DEADLINE),
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.session.close()

    def request(self, method, path, token=TOKEN, headers=None, **how):
        url = self.url + (path if path.startswith("/") else f"/api/v2/{path}")
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        return self.session.request(method, url, headers=headers, **how)

    async def call(self, method, path, **how):
        """The status and the JSON body."""
        async with self.request(method, path, **how) as response:
            return response.status, await response.json()

    async def get(self, path):
        status, body = await self.call("GET", path)
        assert status == 200, body
        return body

    async def post(self, path, **fields):
        status, body = await self.call("POST", path, json=fields)
        assert status == 200, body
        return body

    async def thread(self, **fields):
        return (await self.post("threads", **fields))["id"]

    async def ask(self, thread, text, **fields):
        return await self.post("runs/wait", thread_id=thread, input=text, **fields)

    @asynccontextmanager
    async def following(self, path, body=None, **how):
        async with self.request("POST" if body else "GET", path, json=body, **how) as response:
            assert (response.status, response.content_type) == (200, "text/event-stream")
            yield events(response)

    async def stream(self, path, body=None, **how):
        """Every event, once the stream has ended."""
        async with self.following(path, body, **how) as stream:
            return [event async for event in stream]
