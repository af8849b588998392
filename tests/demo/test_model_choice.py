"""Finding the running Ollama."""

import pytest

from cornbot.core.errors import ConfigError
from cornbot.demo.model_choice import ollama_url


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        ("gpu:1234", "http://gpu:1234"),
        ("[::1]", "http://[::1]:11434"),
        ("https://example.org/ollama/", "https://example.org/ollama"),
    ],
)
def test_ollama_host_is_read_as_people_write_it(host, url):
    assert ollama_url(host) == url


def test_a_malformed_ollama_host_is_named():
    with pytest.raises(ConfigError, match="OLLAMA_HOST=gpu:port"):
        ollama_url("gpu:port")
