"""Which executor, key and limits a configured model gets."""

import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import cornbot
from cornbot.config.settings import ModelSettings
from cornbot.core.errors import ModelError
from cornbot.providers.settings_check import provider_problem
from tests.support.plugins import install_executors

ollama_only = pytest.mark.parametrize("provider", ["ollama"])

PLUGINS = """
async def function(turn):
    yield {"type": "assistant", "content": turn.history[-1].text}

class Agent:
    __call__ = staticmethod(function)

number = 3
"""


def problem(provider, **fields):
    return provider_problem("big", ModelSettings(provider=provider, name="x", **fields))


def test_a_model_that_cannot_work_is_refused_by_name(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert "models.big.api_key is missing" in problem("anthropic")
    assert "OPENAI_API_KEY" in problem("openai")
    assert "character" in problem("anthropic", api_key="dummy\u200bkey")
    assert 'Did you mean "ollama"?' in problem("Olama")
    assert "Install the package" in problem("langgraph")
    assert "options.max_tokens must be" in problem("anthropic", options={"max_tokens": "4096"})
    assert problem("ollama") is None
    assert problem("openai", base_url="http://127.0.0.1:8080/v1") is None
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert problem("anthropic") is None


@pytest.mark.parametrize("provider", ["openai"])
async def test_the_environments_openai_key_goes_to_no_other_server(driver, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-for-openai")
    driver.configure(api_key=None)
    await driver.ask("Hi")
    assert "dummy-for-openai" not in str(model.last_request.headers)


@ollama_only
async def test_ollama_is_told_the_context_size_and_never_to_cut(driver, model):
    await driver.ask("Hi")
    await driver.ask("Hi")
    body = model.last_request.body
    assert (body["options"], body["truncate"], model.shows) == ({"num_ctx": 16384}, False, 1)

    model.context_length, model.capabilities = 2048, ["completion", "thinking"]
    driver.configure(max_output_tokens=99, keep_alive="1h", options={"think": False, "top_k": 5})
    await driver.ask("Hi")
    body = model.last_request.body
    assert body["options"] == {"num_ctx": 2048, "num_predict": 99, "top_k": 5}
    assert (body["think"], body["keep_alive"]) == (False, "1h")
    ready = await driver.registry.ready("default")
    assert (ready.context_tokens, ready.output_tokens, ready.model.vision) == (2048, 99, False)


@ollama_only
async def test_an_ollama_that_is_down_or_lacks_the_model_is_asked_again_later(driver, model):
    await model.stop()
    await driver.registry.warm()
    await model.start()
    model.unknown_models = {"scripted"}
    with pytest.raises(ModelError, match="ollama pull scripted"):
        await driver.ask("Hi")
    model.unknown_models = set()
    assert (await driver.ask("Hi")).text == "You said: Hi"


async def test_a_base_url_that_serves_something_else_is_named_as_the_cause(driver):
    async def page(request):
        return web.Response(text="<html>\ndata: welcome\n\n</html>", content_type="text/html")

    app = web.Application()
    app.router.add_post("/{path:.*}", page)
    async with TestServer(app) as server:
        driver.configure(base_url=str(server.make_url("/v1")))
        with pytest.raises(ModelError, match="base_url"):
            await driver.ask("Hi")


@ollama_only
async def test_another_package_adds_an_executor(driver, tmp_path, monkeypatch):
    targets = {"plain": "function", "classy": "Agent", "wrong": "number", "lost": "missing"}
    monkeypatch.syspath_prepend(install_executors(tmp_path, PLUGINS, **targets))
    for name in ("plain", "classy"):
        driver.configure(name)
        assert (await driver.ask("Hi")).messages == [{"type": "assistant", "content": "Hi"}]
        assert not (await driver.registry.ready("default")).commits_at_once
    for name, words in (("wrong", "async generator"), ("lost", "could not be loaded")):
        driver.configure(name)
        with pytest.raises(ModelError, match=words):
            await driver.ask("Hi")


def test_every_public_name_exists_and_nothing_heavy_is_imported_early():
    assert all(hasattr(cornbot, name) for name in cornbot.__all__)
    assert not hasattr(cornbot, "Registry")
    code = (
        "import sys, cornbot; assert 'cornbot.core' not in sys.modules;"
        "import cornbot.providers.registry, cornbot.route_types;"
        "assert not {'anthropic', 'openai', 'ollama', 'aiohttp.web'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
