"""The OpenAI provider against llama.cpp's real server, with a real model."""

import json

import pytest

from cornbot.core.cache_folder import cache_folder
from cornbot.core.executor_types import Image, Message, Tool, ToolResult
from cornbot.demo import conda
from cornbot.demo.child_process import Process, free_port, responds
from cornbot.demo.ollama import Ollama
from tests.demo.test_demo import TINY_MODEL
from tests.media.samples import picture
from tests.providers.conftest import Driver, settings_with


async def llama_server():
    prefix = cache_folder() / "llama.cpp"
    if not conda.is_installed(prefix):
        await conda.install("llama.cpp >=9000 cpu*", prefix, cache_folder())
    return prefix / "bin/llama-server"


async def gguf_file(folder):
    """The demo's Ollama converts the model to GGUF, which is llama.cpp's format too."""
    ollama = Ollama(folder, cache_folder(), print)
    try:
        await ollama.start()
        name = await ollama.provide(TINY_MODEL)
    finally:
        await ollama.stop()
    models = cache_folder() / "models"
    [manifest] = models.glob(f"manifests/*/{name.replace(':', '/')}")
    layers = json.loads(manifest.read_text())["layers"]
    [digest] = [layer["digest"] for layer in layers if layer["mediaType"].endswith(".model")]
    return models / "blobs" / digest.replace(":", "-")


@pytest.fixture
async def llama(tmp_path, model, cleanup, model_cache):
    port = free_port()
    command = [await llama_server(), "--model", await gguf_file(tmp_path), "--port", str(port)]
    command += ["--ctx-size", "512", "--parallel", "1", "--threads", "1", "--no-warmup"]
    server = Process("llama-server", command, tmp_path / "llama.log")
    cleanup.push_async_callback(server.stop, 5)
    await server.until(lambda: responds(f"http://127.0.0.1:{port}/health"))
    driver = Driver(model, "openai")
    cleanup.push_async_callback(driver.registry.close)
    table = {"provider": "openai", "name": "tiny", "base_url": f"http://127.0.0.1:{port}/v1"}
    table |= {"max_output_tokens": 24, "options": {"temperature": 0}}
    driver.live.current = settings_with({"default": table})
    return driver


async def current_time(call):
    return ToolResult("12:00")


@pytest.mark.timeout(900)
async def test_llama_cpp_answers_with_tools_offered_a_picture_and_too_long_a_history(llama):
    question = "What is the capital of France?"
    schema = {"type": "object", "properties": {"zones": {"type": "array"}, "any": True}}
    first = await llama.ask(question, tools=[Tool("time", "The time", schema, current_time)])
    assert "Paris" in first.text and first.streamed.strip() == first.text.strip()
    assert first.of("model.step")[-1].usage["prompt_tokens"] > 10

    # The server has no vision model, and says so with an error.
    with_picture = Message("m", "user", question, (Image("image/png", picture()),))
    second = await llama.ask(with_picture)
    assert second.text and any("picture" in notice for notice in second.notices)

    # It refuses what is over its context, where Ollama cuts it silently.
    third = await llama.ask("Rome is old. " * 200, first.stored, question)
    assert "Paris" in third.text
