"""A server that speaks and draws. It imitates the routes that OpenAI documents for both."""

import asyncio
import base64
import io
import math
import struct
import wave
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache

from aiohttp import web
from nio.crypto import decrypt_attachment

from tests.media.samples import picture


@cache
def tone(file_format="opus"):
    """One second of sound, then one of silence."""
    samples = [int(9000 * math.sin(n * n / 40_000)) for n in range(24_000)] + [0] * 24_000
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, 24_000, 0, "NONE", ""))
        file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
    if file_format == "wav":
        return buffer.getvalue()
    from cornbot.features.speech.opus_encoder import convert

    return convert(buffer.getvalue())


@dataclass
class MediaServer:
    url: str = ""
    spoken: list[dict] = field(default_factory=list)
    drawn: list[dict] = field(default_factory=list)
    """Each request's fields. An edit has the original's bytes under "image"."""
    response: dict | None = None
    """If set, the arguments of the `web.Response` that every request gets."""
    may_draw: asyncio.Event | None = None
    """If set, a picture is held back until this event is."""

    def table(self, name, **settings):
        return dict(provider="openai", name=name, base_url=self.url, api_key="dummy", **settings)

    async def speak(self, request):
        self.spoken.append(fields := await request.json())
        if self.response:
            return web.Response(**self.response)
        if not (fields.get("model") and fields.get("voice") and 0 < len(fields["input"]) <= 4096):
            raise web.HTTPBadRequest
        return web.Response(body=tone(fields["response_format"]), content_type="audio/ogg")

    async def draw(self, request):
        if request.path.endswith("edits"):
            fields = dict(await request.post())
            with fields["image"].file as original:
                fields["image"] = original.read()
        else:
            fields = await request.json()
        self.drawn.append(fields)
        if self.may_draw:
            await self.may_draw.wait()
        if self.response:
            return web.Response(**self.response)
        if not fields["prompt"] or ("gpt-image" in fields["model"] and "response_format" in fields):
            raise web.HTTPBadRequest
        # Each picture is ten pixels wider than the last, so that tests can tell them apart.
        data = base64.b64encode(picture((10 * len(self.drawn), 10))).decode()
        usage = {"input_tokens": 10, "output_tokens": 4000, "total_tokens": 4010}
        return web.json_response({"created": 1, "data": [{"b64_json": data}], "usage": usage})


@asynccontextmanager
async def open_media_server():
    server, app = MediaServer(), web.Application()
    app.router.add_post("/v1/audio/speech", server.speak)
    app.router.add_post("/v1/images/generations", server.draw)
    app.router.add_post("/v1/images/edits", server.draw)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        yield server
    finally:
        await runner.cleanup()


async def download(person, message):
    """The file of a message in an encrypted room, fetched and decrypted as a client does it."""
    file = message.content["file"]
    url = f"{person.url}/_matrix/client/v1/media/download/{file['url'].removeprefix('mxc://')}"
    async with person.http.get(url, raise_for_status=True) as response:
        data = await response.read()
    return decrypt_attachment(data, file["key"]["k"], file["hashes"]["sha256"], file["iv"])
