"""A web server on loopback, with good pages and bad ones."""

import asyncio
import gzip
from contextlib import suppress

from aiohttp import web

ARTICLE = """<!doctype html><html><head><title>Sports day</title><script>track()</script></head>
<body><nav><a href="/login">Log in</a> <a href="/shop">Shop</a></nav>
<main><article><h1>Sports day</h1>
<p>Sports day is on the ninth of June, on the lower field. The races begin at ten in the morning,
and parents are welcome to watch from the bank beside the track for as long as they like.</p>
<p>Every child needs a hat, a bottle of water and a packed lunch. If it rains, we move the whole
day to the following week, as <a href="rain (plan)">the plan for rain</a> explains in detail.</p>
</article></main><footer>Accept our cookies</footer></body></html>"""


class Website:
    """`pages` maps a path to a handler. `requests` holds what was asked for."""

    def __init__(self, tls=None):
        self._tls = tls
        self.requests = []
        self.pages = {"/endless": _endless, "/slow": self._slow, "/cut": _cut}
        self._stopping = asyncio.Event()

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        bomb = gzip.compress(bytes(2**20)) * 1000
        self.serve("/bomb", bomb, headers={"Content-Encoding": "gzip"})
        self.serve("/not-gzip", b"plain words", headers={"Content-Encoding": "gzip"})
        return self

    async def __aexit__(self, *_):
        self._stopping.set()
        await self._runner.cleanup()

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def url(self, path="", host="127.0.0.1"):
        return f"{'https' if self._tls else 'http'}://{host}:{self.port}{path}"

    def serve(self, path, body, media_type="text/plain", status=200, headers=None):
        async def handler(_):
            data = body.encode() if isinstance(body, str) else body
            all_headers = {"Content-Type": media_type, **(headers or {})}
            return web.Response(body=data, status=status, headers=all_headers)

        self.pages[path] = handler
        return self.url(path)

    def redirect(self, path, target):
        return self.serve(path, "", status=302, headers={"Location": target})

    async def _handle(self, request):
        self.requests.append(request)
        handler = self.pages.get(request.path)
        return await handler(request) if handler else web.Response(status=404)

    async def _slow(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"The start")
        await self._stopping.wait()
        return response


async def _endless(request):
    response = web.StreamResponse()
    await response.prepare(request)
    with suppress(ConnectionError):
        while True:
            await response.write(b"more " * 10_000)
            await asyncio.sleep(0)
    return response


async def _cut(request):
    response = web.StreamResponse(headers={"Content-Length": "1000"})
    await response.prepare(request)
    await response.write(b"The start")
    request.transport.close()
    return response
