"""The `[web]` table, and `[web.search]` inside it."""

import pytest

from cornbot.config import load_settings
from cornbot.core.errors import ConfigError

BASE = """\
matrix = {user_id = "@cornbot:example.org", password = "hunter2"}
access = {operators = "@me:example.org"}
models.default = {provider = "ollama", name = "llama3.2"}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **environ):
        (tmp_path / "config.toml").write_text(BASE + text)
        return load_settings(tmp_path / "config.toml", environ={"HOME": "/h", **environ}).web

    return load


def test_private_hosts_may_be_typed_loosely(load):
    typed = '["Wiki.LAN", "http://nas.lan:5000/x", "10.1.2.3/8", "10.0.0.7:80", "[fd00::1]"]'
    meant = ("wiki.lan", "nas.lan", "10.0.0.0/8", "10.0.0.7/32", "fd00::1/128")
    assert load(f"[web]\nallow_private = {typed}").allow_private == meant


def test_the_search_key_may_come_from_the_environment(load):
    web = load('[web.search]\nprovider = "Brave"\napi_key_env = "KEY"', KEY="dummy")
    assert (web.search.provider, web.search.api_key.get_secret_value()) == ("brave", "dummy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[web]\nallow_private = "10.0.0.0/99"', "web.allow_private must list hosts"),
        ('[web]\nallow_private = "*.lan"', "web.allow_private must list hosts"),
        ('[web.search]\nprovder = "brave"', r':5: web.search.provder .* mean "provider"'),
        ('[web]\nprovider = "brave"', r"Move it under .*\[web.search\]"),
        ('[web.search]\nprovider = "brave"', "web.search.api_key is missing"),
        ('[web.search]\nprovider = "searxng"', "web.search.base_url is missing"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)
