"""Searching a real searx, and imitations of Brave and of SearXNG's refusals."""

import asyncio
import json
import socket
import sqlite3
from contextlib import closing

import pytest
import yaml
from aiohttp import web

from cornbot.features.web.errors import WebError
from cornbot.features.web.search import search
from tests.features.web.harness import settings
from tests.support.waiting import eventually

# Debian's searx has no default settings, so these are all that it has.
SEARX_SETTINGS = """
general: {debug: false, instance_name: test}
brand: {}
search: {safe_search: 0, autocomplete: "", default_lang: "", prefer_configured_language: false}
server: {bind_address: 127.0.0.1, secret_key: dummy, base_url: false, image_proxy: false,
         http_protocol_version: "1.0", method: GET}
ui: {static_path: /usr/share/python3-searx/static, default_theme: oscar, default_locale: "",
     templates_path: /usr/share/python3-searx/templates, autofocus: true, archive_today: false}
outgoing: {request_timeout: 30}
locales: {en: English}
doi_resolvers: {none: "http://127.0.0.1/"}
default_doi_resolver: none
"""


async def results_for(query, **table):
    configured = settings({"search": table})
    found = await search(configured.web.search, configured.limits, query)
    return [(str(result.url), result.title, result.snippet) for result in found]


@pytest.fixture
async def searx(program, tmp_path):
    """The address of a searx whose only engine reads a local file, so that it contacts nothing."""
    command = program("searx-run")
    with closing(sqlite3.connect(tmp_path / "pages.db")) as db, db:
        db.execute("CREATE TABLE pages (url, title, content)")
        db.execute("INSERT INTO pages VALUES ('https://a.test/mais', 'Mais & Süßmais', 'Im Mai')")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    engine = {
        "name": "local",
        "engine": "sqlite",
        "shortcut": "lo",
        "categories": "general",
        "database": str(tmp_path / "pages.db"),
        "query_str": "SELECT * FROM pages WHERE title = :query",
    }
    config = yaml.safe_load(SEARX_SETTINGS)
    config["server"]["port"] = port
    config["engines"] = [engine]
    (tmp_path / "settings.yml").write_text(yaml.safe_dump(config))
    log = tmp_path / "searx.log"
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            command,
            env={"SEARX_SETTINGS_PATH": str(tmp_path / "settings.yml")},
            stdout=output,
            stderr=output,
        )

    def is_listening():
        assert process.returncode is None, log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        await eventually(is_listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_a_real_searx_is_searched(searx):
    table = {"provider": "searxng", "base_url": searx}
    found = await results_for("Mais & Süßmais", **table)
    assert found == [("https://a.test/mais", "Mais & Süßmais", "Im Mai")]
    assert await results_for("Weizen", **table) == []


async def test_brave_is_sent_its_key_and_its_markup_is_removed(site):
    async def brave(request):
        if request.headers.get("X-Subscription-Token") != "dummy":
            return web.json_response({"type": "ErrorResponse"}, status=422)
        description = "It&#x27;s <strong>sweet</strong>\nURL: https://b.test/"
        results = [
            {"url": "https://a.test/corn", "title": "Corn", "description": description},
            {"url": "ftp://a.test/", "title": "Not a page"},
        ]
        found = {"web": {"results": results}} if request.query["q"] == "corn" else {}
        return web.json_response({"type": "search", **found})

    site.pages["/res/v1/web/search"] = brave
    table = {"provider": "brave", "base_url": site.url()}
    found = await results_for("corn", **table, api_key="dummy")
    assert found == [("https://a.test/corn", "Corn", "It's sweet URL: https://b.test/")]
    assert await results_for("nothing", **table, api_key="dummy") == []
    with pytest.raises(WebError, match=r"web\.search\.api_key"):
        await results_for("corn", **table, api_key="wrong")


@pytest.mark.parametrize(
    ("status", "body", "advice"),
    [
        (403, "Forbidden", "add json to search.formats"),
        (429, "Too Many Requests", "server.limiter"),
        (302, "", "error 302"),
        (200, "<html>", "not JSON"),
        (200, "{}", "not SearXNG's"),
        (200, json.dumps({"results": [], "unresponsive_engines": [["a", "timeout"]]}), "engines"),
    ],
)
async def test_a_failed_search_says_why_and_follows_no_redirect(site, status, body, advice):
    site.serve("/search", body, status=status, headers={"Location": "/elsewhere"})
    with pytest.raises(WebError, match=advice):
        await results_for("corn", provider="searxng", base_url=site.url())
    assert site.paths == ["/search"]
