from pathlib import Path

from cornbot.core.cache_folder import cache_folder


def test_downloads_go_to_systemds_cache_folder_if_there_is_one(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/home/kim/cache")
    monkeypatch.delenv("CACHE_DIRECTORY", raising=False)
    assert cache_folder() == Path("/home/kim/cache/cornbot")
    monkeypatch.setenv("CACHE_DIRECTORY", "/var/cache/cornbot:/var/cache/other")
    assert cache_folder() == Path("/var/cache/cornbot")
