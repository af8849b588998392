"""Where requests to Ollama go."""

import pytest

from cornbot.core.errors import ConfigError
from cornbot.providers.ollama import ollama_url


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("gpu:1234", "http://gpu:1234"),
        ("gpu/ollama/", "http://gpu:11434/ollama"),
        ("[::1]", "http://[::1]:11434"),
        ("https://example.org/ollama/", "https://example.org/ollama"),
    ],
)
def test_ollama_host_is_read_as_people_write_it(host, url):
    assert ollama_url(host) == url


def test_a_malformed_ollama_host_is_named():
    with pytest.raises(ConfigError, match="OLLAMA_HOST=gpu:port"):
        ollama_url("gpu:port")


@pytest.mark.parametrize("provider", ["ollama"])
async def test_without_settings_the_address_and_key_come_from_the_environment(
    driver, model, monkeypatch
):
    monkeypatch.setenv("OLLAMA_HOST", f":{model.port}")
    monkeypatch.setenv("OLLAMA_API_KEY", "dummy-key\n")
    driver.configure(base_url=None)
    await driver.ask("Hello")
    assert model.last_request.headers["authorization"] == "Bearer dummy-key"


@pytest.mark.parametrize("provider", ["ollama"])
async def test_a_password_in_the_address_is_sent_in_place_of_the_key(driver, model):
    driver.configure(base_url=model.url.replace("//", "//bot:dummy@"), api_key="dummy-key")
    await driver.ask("Hello")
    assert model.last_request.headers["authorization"] == "Basic Ym90OmR1bW15"
