"""Search by meaning, against a server that imitates Ollama's and OpenAI's embedding routes."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from cornbot.features.memory import text_embedding
from cornbot.features.memory.index_types import EmbeddingError
from tests.features.memory.harness import ANN, HOME

SUBJECTS = [("puppy", "dog"), ("bicycle", "bike"), ("cashew", "nut")]


class Embedder:
    """A text's vector says which of the subjects it names."""

    def __init__(self):
        self.texts, self.fault, self.url = [], None, ""

    def vector(self, text):
        named = [float(any(word in text for word in words)) for words in SUBJECTS]
        return [*named, float(not any(named)), *[0.0] * (self.fault == "dimension")]

    async def handle(self, request):
        texts = (await request.json())["input"]
        self.texts += texts
        if self.fault == "slow":
            await asyncio.Event().wait()
        if self.fault == "down" or any("poison" in text for text in texts):
            return web.Response(status=503 if self.fault else 400)
        rows = [] if self.fault == "nonsense" else list(map(self.vector, texts))
        if request.path == "/api/embed":
            return web.json_response({"embeddings": rows})
        data = [{"index": index, "embedding": row} for index, row in enumerate(rows)]
        return web.json_response({"data": data[::-1]})

    def table(self, provider="ollama", **more):
        url = self.url + "/v1" * (provider == "openai")
        table = {"provider": provider, "name": "one", "base_url": url, **more}
        return {"default": "on", "embeddings": table}


@pytest.fixture
async def embedder():
    embedder, app = Embedder(), web.Application()
    app.add_routes(web.post(path, embedder.handle) for path in ("/api/embed", "/v1/embeddings"))
    async with TestServer(app) as server:
        embedder.url = str(server.make_url("")).rstrip("/")
        yield embedder


async def reindex(harness):
    await harness.memory.reindex({}, lambda _: None)


@pytest.mark.parametrize("provider", ["ollama", "openai"])
async def test_meaning_finds_other_words_and_another_model_embeds_anew(harness, embedder, provider):
    harness.configure(memory=embedder.table(provider))
    for number, text in enumerate(["poison", "Our puppy is Rex", "My bicycle is green"]):
        await harness.say(text, thread=f"$t{number}")
    await reindex(harness)
    record = await harness.given("Name of the dog?")
    assert "Rex" in record and "green" not in record
    assert await harness.given("Capital of Peru?") == ""
    for name, times in (("one", 0), ("two", 1)):
        embedder.texts.clear()
        harness.configure(memory=embedder.table(provider, name=name))
        await reindex(harness)
        assert ("ann: Our puppy is Rex" in embedder.texts) == bool(times)
        assert "Rex" in await harness.given("Name of the dog?")


@pytest.mark.parametrize("fault", ["down", "slow", "dimension", "nonsense"])
async def test_a_faulty_embedder_costs_only_search_by_meaning(
    harness, embedder, fault, monkeypatch
):
    monkeypatch.setattr(text_embedding, "_PAUSE_S", 0)
    harness.configure(memory=embedder.table())
    await harness.say("Our puppy is Rex")
    await reindex(harness)
    embedder.fault = fault
    assert "Rex" in await harness.given("Name of the puppy?")
    assert await harness.given("Name of the dog?") == ""
    if fault in ("down", "nonsense"):
        await harness.say("My bicycle is green")
        with pytest.raises(EmbeddingError, match=r"memory\.embeddings"):
            await reindex(harness)
    embedder.fault = None
    await reindex(harness)
    assert "Rex" in await harness.given("Name of the dog?")


async def test_the_embedder_gets_nothing_from_rooms_that_are_closed_to_it(harness, embedder):
    harness.configure(memory=embedder.table(rooms=[HOME, "!off:x"]))
    for room in ("!off:x", "!unlisted:x"):
        await harness.add_room(room, ANN)
        await harness.say("A private puppy", room=room)
        await harness.clear(room)
    await harness.set_mode("off", "!off:x")
    await harness.say("Our puppy is Rex")
    await reindex(harness)
    await harness.given("A private question", room="!unlisted:x")
    await harness.recalled("A private search", room="!off:x")
    assert "ann: Our puppy is Rex" in embedder.texts
    assert not [text for text in embedder.texts if "private" in text]


async def test_an_erased_messages_vector_is_in_no_file(harness, embedder):
    embedder.vector = lambda text: [127, *b"VECTOR"] if "puppy" in text else [1, *[0] * 6]
    harness.configure(memory=embedder.table())
    event = await harness.say("Our puppy is Rex")
    await reindex(harness)
    assert await harness.files_holding("\x7fVECTOR") == ["search.db"]
    await harness.redact(event)
    assert await harness.files_holding("\x7fVECTOR") == []
